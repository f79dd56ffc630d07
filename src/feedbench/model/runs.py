"""A run holds the readings of its cases, and all that is needed to judge them again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from feedbench.model.findings import Finding, Remedy
from feedbench.model.metrics import CALL_TIMES
from feedbench.model.reading import Measured, Reading
from feedbench.model.verdict import COMPARED, Verdict

Status = Literal["measured", "skipped", "failed"]
Size = Literal["smoke", "quick", "full"]


@dataclass(frozen=True)
class Suite:
    """What was asked for. Runs of different suites are never compared."""

    size: Size = "quick"
    scale: float = 1.0
    devices: int = 1
    track: str | None = None


@dataclass(frozen=True)
class Hardware:
    """What a worker had to itself. Times are compared only where all of it is equal."""

    cpu: str
    cores: float
    """Those that the worker may use, after affinity and the container's quota."""
    gpus: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ", ".join((f"{self.cores:g} cores of {self.cpu}", *self.gpus))


@dataclass(frozen=True)
class Software:
    environment: Mapping[str, str] = field(default_factory=dict)
    """The versions that matter most: tensorflow, keras, numpy, python, and tf_keras, dali or driver where in use."""
    packages: Mapping[str, str] = field(default_factory=dict)
    commit: str | None = None
    dirty: bool = False
    local: tuple[str, ...] = ()
    """The packages that came from a folder, file or URL. An index may hold a stranger's under the same name."""


@dataclass(frozen=True)
class Sample:
    """The timings of one fresh process. The tuples run in step: each floor and yardstick was next to its epoch."""

    first_epoch_s: float
    epochs_s: tuple[float, ...]
    floors_s: tuple[float, ...] = ()
    """Empty where there is no floor. In live turns, only the first few epochs have one."""
    yardsticks_s: tuple[float, ...] = ()
    idle_s: tuple[float, ...] = ()
    """How much of each epoch the process at least spent waiting, for a disk say, with no thread ready to run."""
    first_yardstick_s: float | None = None
    first_idle_s: float = 0.0
    yardstick: str = ""
    """Which kind it was. Only those of one kind are compared."""
    load: float = 0.0
    """The share of our cores that other processes and the hypervisor took meanwhile."""
    lingering_s: tuple[float, ...] = ()
    """How much of each epoch went into dropping its iterator, beyond the quickest drop of the process."""
    setup_s: float | None = None
    setup_idle_s: float | None = None
    import_s: float | None = None
    import_idle_s: float | None = None


@dataclass(frozen=True)
class Exhibits:
    """What only the HTML report draws."""

    util_series: Mapping[str, tuple[tuple[float, float], ...]] = field(default_factory=dict)
    """Per device: (seconds, percent)."""
    timeline: Mapping[str, tuple[tuple[float, float], ...]] = field(default_factory=dict)
    """Rows `kernels`, `h2d` and `d2h`: (start, duration) in seconds."""
    images_png: str | None = None
    """A grid of augmented samples, in base64."""


@dataclass(frozen=True)
class Case:
    id: str
    status: Status = "measured"
    reason: str | None = None
    group: str = ""
    """The table that it belongs in: the workload, or the file of a user's test."""
    question: str = ""
    """What the case is there to answer."""
    test: str = ""
    """The node id of its test, relative to the project."""
    arguments: str = ""
    """A digest of what its test asked for, which tells whether two runs asked for the same."""
    side: str | None = None
    readings: Mapping[str, Reading] = field(default_factory=dict)
    samples: tuple[Sample, ...] = ()
    checksum: tuple[float, ...] | None = None
    """Of the data, whatever its order. None where two passes disagreed."""
    unranked: str | None = None
    """Why it is left out of the ranking: it delivers other data than its workload holds."""
    limits: Mapping[str, float] = field(default_factory=dict)
    """Those given in `feed`, as fractions."""
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    cause: str | None = None
    """The verdicts joined into one line."""
    findings: tuple[Finding, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    warnings: tuple[str, ...] = ()
    """A busy machine, readings that disagree, what was done with a file cache."""
    teardown_warning: str | None = None
    """The one of `warnings` that came from the comparison, and that another comparison replaces."""
    exhibits: Exhibits = field(default_factory=Exhibits)
    origin: str | None = None
    """In a baseline: the label of the run that this entry was accepted from."""
    revision: int = 1
    """Of the way that its readings were taken: see `catalogue.REVISION`."""
    kind: Literal["feed", "benchmark"] = "feed"
    """The fixture that measured it."""
    xfailed: bool = False
    """Whether its test was expected to fail, and failed for this case's sake. The case then fails no run."""
    unchecked: Mapping[str, str] = field(default_factory=dict)
    """The codes of the findings that could be neither shown nor ruled out, each with the reason."""

    @property
    def main_time(self) -> str:
        """The reading whose verdict also says that the whole case is new, missing or not measured."""
        return CALL_TIMES["median"] if self.kind == "benchmark" else "epoch_s"

    @property
    def compared(self) -> int:
        return sum(verdict.outcome in COMPARED for verdict in self.verdicts.values())

    def value(self, name: str) -> float | None:
        reading = self.readings.get(name)
        return reading.value if isinstance(reading, Measured) else None

    @property
    def red(self) -> bool:
        return self.status == "failed" or any(verdict.fails for verdict in self.verdicts.values())


@dataclass(frozen=True)
class Run:
    suite: Suite
    hardware: Hardware
    software: Software
    started: str
    """ISO 8601, in UTC."""
    cases: tuple[Case, ...] = ()
    complete: bool = True
    """False if it was interrupted or stopped early."""
    label: str | None = None
    """`0007_nightly`, once it is saved."""
    against: str | None = None
    """What it was judged against, in words. None if it was not judged."""
    differences: tuple[str, ...] = ()
    """Between that and this run: `keras 3.3.3 -> 3.4.0`."""
    notes: tuple[str, ...] = ()
    others: Mapping[str, Software] = field(default_factory=dict)
    """In a baseline: the software of each `Case.origin`. In `versus`: that of each `Case.side`."""
    covers: tuple[str, ...] = ()
    """The tests that it answers for: see `judge.coverage`."""
    shard: tuple[int, int] | None = None
    """Which of how many."""
    failed_tests: tuple[str, ...] = ()
    """Those that failed for more than their verdicts: on an assertion of their own, say."""
    unselected: tuple[str, ...] = ()
    """The ids of the baseline's cases whose tests were not selected."""
    problems: tuple[str, ...] = ()
    """What fails the run apart from its cases and tests, as JUnit names it. `notes` has the messages."""

    @property
    def red(self) -> bool:
        return any(case.red and not case.xfailed for case in self.cases)

    @property
    def has_sides(self) -> bool:
        return any(case.side is not None for case in self.cases)

    @property
    def is_part(self) -> bool:
        """Whether other shards hold the rest of its cases."""
        return self.shard is not None and self.shard[1] > 1

    @property
    def compared(self) -> int:
        return sum(case.compared for case in self.cases)

    def software_of(self, case: Case) -> Software:
        return self.others.get(case.side or case.origin or "", self.software)
