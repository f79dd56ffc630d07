"""What a parent can ask of a worker. Each job is an interface here, and has one subclass in `feedbench.worker`.

The parent calls the interface through `Worker.job`, so mypy checks both ends. A job's fields, arguments and results
travel as JSON, and are decoded by their type hints.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, get_type_hints

from feedbench.model.codec import Convert, Decoders
from feedbench.model.inspection import (
    Batches,
    Change,
    Growth,
    Inspection,
    MapProbe,
    ModelProbe,
    Passes,
    Repeats,
    RetraceCount,
)
from feedbench.model.pipeline import Pipeline

FailureKind = Literal["out-of-memory", "missing-module", "other"]


class ServerRequest(NamedTuple):
    """To a fork server. It answers with the new worker's process id, or with the exit status of `end_pid`."""

    fork: bool = True
    folder: str = ""
    end_pid: int | None = None


class Call(NamedTuple):
    """A method of a worker's job. The first call names the job itself."""

    name: str
    arguments: dict[str, Any]


class Reply(NamedTuple):
    result: Any = None
    failure: FailureKind | None = None
    message: str = ""


@functools.cache
def decoders_of(function: Callable[..., Any]) -> dict[str, Convert]:
    """For each parameter, and for `return`."""
    return {name: Decoders({}, {}, {}).of(hint) for name, hint in get_type_hints(function).items()}


@dataclass(frozen=True)
class EnvironmentInfo:
    """The software and the GPUs of a side."""

    environment: Mapping[str, str]
    packages: Mapping[str, str]
    local: tuple[str, ...]
    gpus: tuple[str, ...]
    bus_ids: tuple[str, ...]
    cuda_build: bool
    forks: bool = True
    import_rss_bytes: int = 0


@dataclass(frozen=True)
class InputPass:
    read_by_workers: bool
    endless: bool
    steps: int
    payload_bytes: int
    on_device_fraction: float
    checksum: tuple[float, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class EpochTiming:
    seconds: float
    steps: int
    examples: int
    idle_s: float = 0.0
    teardown_s: float | None = None
    """The part spent on dropping iterators. None where that could not be timed."""


@dataclass(frozen=True)
class Usage:
    metrics: Mapping[str, float]
    """By their names in the table of metrics. A case gets the median of each over its processes."""
    setup_idle_s: float
    import_idle_s: float
    peak_device_bytes: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelPlacement:
    built_earlier: bool
    weights_on_host: int


@dataclass(frozen=True)
class CountedEpoch:
    devices: tuple[str, ...]
    distributed: bool
    log_connected: bool
    log_defended: bool


@dataclass(frozen=True)
class InputSize:
    ended: bool
    cache_filled: bool
    batches_read: int
    length: int | None
    """Of an epoch, in batches, if that is known."""
    batch_s: float


class Job(ABC):
    module: ClassVar[str]
    """In `feedbench.worker`: the module that holds the subclass."""

    @abstractmethod
    def __post_init__(self) -> None:
        """Prepares the job in the worker, from its fields."""


@dataclass
class DescribeJob(Job):
    module = "describe"
    device_count: int

    @abstractmethod
    def describe(self) -> EnvironmentInfo:
        """It also runs an op, which shows that a forked worker can start."""


@dataclass
class InputScanJob(Job):
    """Reads the input without training."""

    module = "input_scan"
    pipeline: Pipeline

    @abstractmethod
    def length_is_known(self) -> bool: ...

    @abstractmethod
    def read(self, endless: bool = False) -> InputPass:
        """One more pass. `endless` is what an earlier pass found."""

    @abstractmethod
    def save_typical_batch(self, file: str) -> None: ...

    @abstractmethod
    def image_grid(self) -> str:
        """The first eight images as one PNG, in base64."""


@dataclass
class TimingJob(Job):
    """Times epochs, with profiling and logging off."""

    module = "timing"
    pipeline: Pipeline
    endless: bool

    @abstractmethod
    def epochs(self, at_least_s: float = 0.0) -> tuple[EpochTiming, ...]:
        """One epoch, or as many back to back as fill `at_least_s`."""

    @abstractmethod
    def build_floor(self, batch_file: str, steps: int, second_model: bool) -> bool:
        """False if the pipeline has no second model to give."""

    @abstractmethod
    def floors(self, count: int) -> tuple[float, ...]: ...

    @abstractmethod
    def usage(self) -> Usage: ...

    @abstractmethod
    def warnings(self) -> tuple[str, ...]: ...


@dataclass
class CountingJob(Job):
    """Runs epochs that are watched for copies and never timed: under the profiler, or in the executor's log."""

    module = "counting"
    pipeline: Pipeline
    endless: bool
    profiled: bool = False
    default_device: bool = False

    @abstractmethod
    def set_up(self, name: str) -> ModelPlacement:
        """Builds the input and the model in the log's window `name`."""

    @abstractmethod
    def epoch(self, name: str, folder: str = "") -> CountedEpoch:
        """Includes the set-up, unless that is done. A profiled job leaves a profile in `folder`, if one is given."""

    @abstractmethod
    def send_known_tensors(self) -> None:
        """The log is no public interface, so each way of crossing is tried on a tensor of known size."""


@dataclass
class InspectionJob(Job):
    """Each method is one check, and stops after about `seconds`. Those after `passes` count on its filled caches."""

    module = "inspection"
    pipeline: Pipeline

    @abstractmethod
    def structure(self) -> Inspection: ...

    @abstractmethod
    def size_up(self, seconds: float, to_fill_s: float) -> InputSize | None:
        """A cache gets `to_fill_s`, and then the next pass counts. None for one batch, or for unusable input."""

    @abstractmethod
    def step_s(self, steps: int, enough_s: float) -> float | None:
        """A rough time, which is not refined once it is under `enough_s`. None if `fit` cannot tell."""

    @abstractmethod
    def passes(self, seconds: float) -> tuple[Passes, tuple[RetraceCount, ...], str | None]:
        """Two passes, the retracing in the first, and the reason if that could not be counted."""

    @abstractmethod
    def batches(self, seconds: float) -> Batches: ...

    @abstractmethod
    def alone(self, seconds: float, endless: bool) -> float:
        """Seconds per batch with nothing to train. Making the iterator counts, unless the input is `endless`."""

    @abstractmethod
    def profile(self, seconds: float, folder: str, one_pass: bool, endless: bool) -> None:
        """`endless` input fills its shuffle buffer only once, so that is left out."""

    @abstractmethod
    def map(self, index: int) -> MapProbe | None: ...

    @abstractmethod
    def before_cache(self, index: int, seconds: float) -> Change:
        """How the data that fills the cache would have changed from one epoch to the next."""

    @abstractmethod
    def branches(self, index: int, seconds: float) -> Repeats: ...

    @abstractmethod
    def model(self) -> ModelProbe: ...

    @abstractmethod
    def step_compute_s(self, steps: int, batch_file: str) -> float:
        """The floor per step, with the loop inside one graph."""

    @abstractmethod
    def training_traces(self, steps: int, endless: bool) -> tuple[RetraceCount, ...]: ...

    @abstractmethod
    def growth(self, seconds: float, whole: bool) -> tuple[Growth, ...] | None:
        """Unless a `whole` pass is quick, only the first batch of each rebuilt input is read. None if time ran out."""


@dataclass
class KnownWorkJob(Job):
    """Work of known size, for `feedbench doctor`."""

    module = "known_work"
    device_count: int

    @abstractmethod
    def prepare(self) -> int:
        """Finds a size of matrix that keeps these devices busy. Returns the bytes that it takes on each."""

    @abstractmethod
    def keep_busy(self, seconds: float) -> float: ...

    @abstractmethod
    def start_capture(self, folder: str) -> None: ...

    @abstractmethod
    def stop_capture(self) -> None: ...

    @abstractmethod
    def rest(self, seconds: float) -> None: ...

    @abstractmethod
    def cupti(self) -> str | None:
        """The library that the profiler loaded."""

    @abstractmethod
    def dali(self) -> str:
        """Sends known numbers through DALIDataset. Returns the device that they arrived on."""
