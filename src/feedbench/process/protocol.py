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
    """A request to a fork server. The reply is the new worker's process id, or the exit status of `end_pid`."""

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
    """The decoder for each parameter, and for `return`."""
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
    """The iterator teardown delay within `seconds`. None if it could not be measured."""


@dataclass(frozen=True)
class Usage:
    metrics: Mapping[str, float]
    """Values by metric name. A case gets the median of each over its processes."""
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
    """The batches in an epoch, if known."""
    batch_s: float


class Job(ABC):
    module: ClassVar[str]
    """The module in `feedbench.worker` that holds the subclass."""

    @abstractmethod
    def __post_init__(self) -> None:
        """Prepares the job in the worker, from its fields."""


@dataclass
class DescribeJob(Job):
    module = "describe"
    device_count: int

    @abstractmethod
    def describe(self) -> EnvironmentInfo:
        """Describes the environment. Also runs an op, to check that a forked worker can start."""


@dataclass
class InputScanJob(Job):
    """Reads the input without training, to find its length, size, placement and checksum."""

    module = "input_scan"
    pipeline: Pipeline

    @abstractmethod
    def length_is_known(self) -> bool: ...

    @abstractmethod
    def read(self, endless: bool = False) -> InputPass:
        """Reads one more pass. `endless` is the result of an earlier pass."""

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
        """Times one epoch, or as many in a row as fill `at_least_s`."""

    @abstractmethod
    def build_floor(self, batch_file: str, steps: int, second_model: bool) -> bool:
        """Prepares the model-only loop. Returns False if the pipeline cannot build a second model."""

    @abstractmethod
    def floors(self, count: int) -> tuple[float, ...]: ...

    @abstractmethod
    def usage(self) -> Usage: ...

    @abstractmethod
    def warnings(self) -> tuple[str, ...]: ...


@dataclass
class CountingJob(Job):
    """Counts transfers in untimed epochs, with the profiler or the executor log."""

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
        """Trains one epoch, after the set-up if needed. A profiled job writes its profile to `folder`, if given."""

    @abstractmethod
    def send_known_tensors(self) -> None:
        """Transfers a tensor of known size by each route, as a check: the log is not a public interface."""


@dataclass
class InspectionJob(Job):
    """Each method is one check, and stops after about `seconds`. Checks after `passes` need the caches it fills."""

    module = "inspection"
    pipeline: Pipeline

    @abstractmethod
    def structure(self) -> Inspection: ...

    @abstractmethod
    def size_up(self, seconds: float, to_fill_s: float) -> InputSize | None:
        """Estimates the input's length and speed. Returns None for a single batch or an unusable input.

        A cache gets `to_fill_s` to fill, and then the next pass is measured.
        """

    @abstractmethod
    def step_s(self, steps: int, enough_s: float) -> float | None:
        """Estimates the step time, and stops refining it below `enough_s`. None if `fit` fails."""

    @abstractmethod
    def passes(self, seconds: float) -> tuple[Passes, tuple[RetraceCount, ...], str | None]:
        """Compares two passes. Also returns the retracing in the first, or why that could not be counted."""

    @abstractmethod
    def batches(self, seconds: float) -> Batches: ...

    @abstractmethod
    def alone(self, seconds: float, endless: bool) -> float:
        """Seconds per batch without training. Includes creating the iterator, unless the input is `endless`."""

    @abstractmethod
    def profile(self, seconds: float, folder: str, one_pass: bool, endless: bool) -> None:
        """Profiles the input. For `endless` input, the one-time fill of the shuffle buffer is excluded."""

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
        """The model-only time per step, with the loop inside one graph."""

    @abstractmethod
    def training_traces(self, steps: int, endless: bool) -> tuple[RetraceCount, ...]: ...

    @abstractmethod
    def growth(self, seconds: float, whole: bool) -> tuple[Growth, ...] | None:
        """Measures memory growth over `whole` passes, or over the first batch of each rebuild. None on timeout."""


@dataclass
class KnownWorkJob(Job):
    """Work of known size, for `feedbench doctor`."""

    module = "known_work"
    device_count: int

    @abstractmethod
    def prepare(self) -> int:
        """Finds a matrix size that keeps the devices busy. Returns the matrix's bytes on each device."""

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
