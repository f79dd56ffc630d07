"""What a parent can ask of a worker. Each job is an interface here, and has one subclass in `feedbench.worker`.

The parent calls the interface through `Worker.job`, so mypy checks both ends. A job's fields, arguments and results
travel as JSON, and are decoded by their type hints.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, get_type_hints

from feedbench.model.codec import Convert, Decoders
from feedbench.model.inspection import (
    Batches,
    Change,
    EmptyEpochs,
    Growth,
    InputKind,
    Inspection,
    MapProbe,
    ModelProbe,
    Passes,
    Repeats,
    RetraceCount,
    ValidationOverrun,
)
from feedbench.model.pipeline import Pipeline, Target
from feedbench.model.rewrites import Chain, Proof, Recipe, ValidationData
from feedbench.model.script_calls import ScriptCalls
from feedbench.model.stages import Node, StageCall
from feedbench.model.whole_run import WholeRun

FailureKind = Literal["out-of-memory", "missing-module", "absent", "exited", "other"]
IMPORT_LATER = "FEEDBENCH_IMPORT_LATER"
"""A server with this variable is to become an isolated worker. The import starts threads, so it comes after that."""


class ServerRequest(NamedTuple):
    """A request to a fork server. The reply is the new worker's process id, or the exit status of `end_pid`."""

    fork: bool = True
    folder: str = ""
    end_pid: int | None = None
    plan: Any = None
    """The worker's `isolation.plan.Plan`, encoded.

    The worker first sends its listener, or why it could not be isolated. After a reply, it says when it is ready.
    """


class Call(NamedTuple):
    """A method of one of a worker's jobs. The first call with each number names the job itself."""

    name: str
    arguments: dict[str, Any]
    job: int = 0
    notes: tuple[str, ...] = ()
    """What the parent has seen of the job, for the job's warnings."""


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
class Found:
    """What a script turned out to hold. The last three fields are those of its measured call."""

    calls: ScriptCalls
    setup_s: float
    loop: str = ""
    steps: int | None = None
    batch_size: int | None = None

    def applied_to(self, pipeline: Pipeline) -> Pipeline:
        """The pipeline that names the measured call by its number, and has that call's settings."""
        if not (pipeline.script and (call := self.calls.measured)):
            return pipeline
        target, script = Target(pipeline.script.file), replace(pipeline.script, call=call.number)
        steps = pipeline.steps or self.steps
        return replace(
            pipeline, input=target, model=target, script=script, loop=self.loop, steps=steps, batch_size=self.batch_size
        )


@dataclass(frozen=True)
class InputPass:
    """The batches of one epoch, or its first batches if reading all would take too long."""

    kind: InputKind
    read_by_workers: bool
    pass_steps: int | None
    """The batches of a whole pass over the input. None if it is endless, or did not end in time."""
    length_declared: bool
    """Whether the input gives its length without being read."""
    whole: bool
    """Whether these are all the batches of an epoch."""
    seconds: float
    first_batch_s: float
    steps: int
    examples: int
    payload_bytes: int
    variation: float
    """How much the batches differ in rows or bytes, as a relative standard deviation."""
    on_device_fraction: float
    host_types: tuple[str, ...]
    """The types that TensorFlow computes with on the host, if they are a large part of the batches."""
    checksum: tuple[float, ...]
    notes: tuple[str, ...]
    works_between_epochs: bool = False
    """Whether validation, callbacks or the code of a loop run at the end of an epoch."""


@dataclass(frozen=True)
class CachePlan:
    """Caches, by the order in which the input function makes them."""

    filling: tuple[int, ...] = ()
    """Those that later epochs read from."""
    shortened: tuple[int, ...] = ()
    """Those of them that would take too long to fill."""
    outlast_epoch: bool = False
    """Whether the first epoch may end before they are full, as with `steps`."""


@dataclass
class Extras:
    """The seconds of a stretch that are not training. Only `step_callbacks` are within the stretch's own time."""

    validations_s: tuple[float, ...] = ()
    """One per epoch. A long validation is estimated from its first steps."""
    validation_cut: bool = False
    validation_endless: bool = False
    epoch_callbacks: dict[str, float] = field(default_factory=dict)
    step_callbacks: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Stretch:
    """Consecutive steps: an epoch, or a window within one. See `worker.pacer.Parts` for the parts of the time."""

    steps: int
    examples: int
    ended: bool
    """Whether it ends where an epoch does."""
    first_s: float
    first_steps: int
    steady_s: float
    steady_steps: int
    boundary_s: float
    slowest_s: float
    extras: Extras = field(default_factory=Extras)
    idle_s: float = 0.0
    delay_s: float | None = None
    """The iterator teardown delay within the time. None if it could not be measured."""

    @property
    def seconds(self) -> float:
        return self.first_s + self.steady_s + self.boundary_s


@dataclass(frozen=True)
class Usage:
    metrics: Mapping[str, float]
    """Values by metric name. A case gets the median of each over its processes."""
    setup_idle_s: float
    import_idle_s: float | None
    peak_device_bytes: Mapping[str, float] = field(default_factory=dict)
    xla: bool = False
    loop: str = ""
    """The loop that ran."""


@dataclass(frozen=True)
class ModelPlacement:
    built_earlier: bool
    weights_on_host: int


@dataclass(frozen=True)
class Counted:
    stretch: Stretch
    devices: tuple[str, ...]
    distributed: bool
    log_connected: bool
    log_defended: bool
    uploaded_bytes: int = 0
    """The arrays that datasets have copied to a GPU so far, or would have copied to one."""
    on_other_devices: bool = False
    """Whether a distribution strategy trains on a device that is not under test."""


class Job(ABC):
    module: ClassVar[str]
    """The module in `feedbench.worker` that holds the subclass."""
    can_share_a_worker: ClassVar[bool] = True

    @abstractmethod
    def __post_init__(self) -> None:
        """Prepares the job in the worker, from its fields."""

    def close(self) -> None:  # noqa: B027 - Most jobs hold nothing that outlives them.
        """Ends the job in a worker that goes on with other jobs."""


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
    def found(self) -> Found | None:
        """For a script. None if all that the pipeline names in it are functions, so that it need not run as one."""

    @abstractmethod
    def length_is_known(self) -> bool: ...

    @abstractmethod
    def read(self, longest_s: float, find_end: bool = False, search_s: float | None = None) -> InputPass:
        """Reads one more epoch, for at most `longest_s`.

        With `find_end`, input of unknown length is read for `search_s`, or by default for the read budget.
        """

    @abstractmethod
    def nodes(self) -> tuple[Node, ...]:
        """The stages of a dataset as it was built. Empty for other input."""

    @abstractmethod
    def cache_plan(self, longest_s: float | None) -> CachePlan:
        """Call this after `read`. With `longest_s`, a cache that takes longer to fill is to be shortened."""

    @abstractmethod
    def save_typical_batch(self, file: str) -> None: ...

    @abstractmethod
    def image_grid(self) -> str:
        """The first eight images as one PNG, in base64."""


@dataclass
class TimingJob(Job):
    """Times the stream of steps, with profiling and logging off.

    With `slice_s`, a method returns nothing at the first step after that time, and its next call continues.
    """

    module = "timing"
    pipeline: Pipeline
    endless: bool
    chunked: bool = False
    shortened_caches: tuple[int, ...] = ()

    @abstractmethod
    def fill_caches(self, numbers: tuple[int, ...]) -> float:
        """Returns the seconds that filling them in full takes."""

    @abstractmethod
    def first_epoch(self, longest_s: float | None, steps: int | None, hurried: bool = False) -> Stretch:
        """Times the first epoch, or only its start if its `steps` would take longer than `longest_s`.

        If `hurried`, it does not wait for an iterator teardown delay that follows the timed part.
        """

    @abstractmethod
    def abandon_epoch(self) -> None:
        """Leaves out the rest of the epoch, untimed."""

    @abstractmethod
    def restart(self) -> Stretch:
        """Abandons the epoch. Times its boundary, and the first step of the next epoch."""

    @abstractmethod
    def epochs(self, at_least_s: float = 0.0, slice_s: float | None = None) -> tuple[Stretch, ...]:
        """Times one epoch, or as many in a row as fill `at_least_s`."""

    @abstractmethod
    def untimed_epochs(self, at_least_s: float) -> int:
        """Trains as `epochs` does, but measures nothing between epochs, where a GPU would idle. Returns the steps."""

    @abstractmethod
    def window(self, steps: int, slice_s: float | None = None) -> Stretch | None:
        """Times the next `steps` steady steps."""

    @abstractmethod
    def keep_training(self, seconds: float | None) -> Stretch:
        """Trains for that long, or with None to the end of the epoch."""

    @abstractmethod
    def profile(self, folder: str, seconds: float | None) -> int:
        """Profiles `keep_training`, and returns its steps."""

    @abstractmethod
    def python_calls(self, seconds: float | None) -> float:
        """The Python calls per step of `keep_training`."""

    @abstractmethod
    def build_floor(self, batch_file: str, steps: int, second_model: bool) -> bool:
        """Prepares the model-only loop. Returns False if the pipeline cannot build a second model."""

    @abstractmethod
    def floors(self, count: int) -> tuple[Stretch, ...]: ...

    @abstractmethod
    def usage(self) -> Usage: ...

    @abstractmethod
    def warnings(self) -> tuple[str, ...]: ...


@dataclass
class CountingJob(Job):
    """Counts transfers in untimed steps, with the profiler or the executor log."""

    module = "counting"
    can_share_a_worker = False
    pipeline: Pipeline
    endless: bool
    chunked: bool = False
    profiled: bool = False
    default_device: bool = False

    @abstractmethod
    def set_up(self, name: str) -> ModelPlacement:
        """Builds the input and the model in the log's window `name`."""

    @abstractmethod
    def first_epoch(self, name: str, folder: str, longest_s: float | None, steps: int | None) -> Counted:
        """As in `TimingJob`, after the set-up if needed. A profiled job writes its profile to `folder`, if given."""

    @abstractmethod
    def train(self, name: str, folder: str, steps: int | None = None, restart: bool = False) -> Counted:
        """Trains that many steps, or to the end of the epoch. With `restart`, begins a new epoch first."""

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
    def map(self, index: int) -> MapProbe: ...

    @abstractmethod
    def chain(self, seconds: float) -> Chain:
        """The user's calls that built a dataset. For other input, only the sites and what a `PyDataset` does."""

    @abstractmethod
    def before_cache(self, index: int, seconds: float) -> Change:
        """How the data that fills the cache would have changed from one epoch to the next."""

    @abstractmethod
    def branches(self, index: int, seconds: float) -> Repeats: ...

    @abstractmethod
    def model(self) -> ModelProbe: ...

    @abstractmethod
    def validation(self, seconds: float) -> ValidationOverrun | None:
        """None unless the validation set repeats, and a pass over it is shorter than a validation."""

    @abstractmethod
    def empty_epochs(self, pass_steps: int) -> EmptyEpochs | None: ...

    @abstractmethod
    def step_compute_s(self, steps: int, batch_file: str) -> float:
        """The model-only time per step, with the loop inside one graph."""

    @abstractmethod
    def training_traces(self, steps: int, endless: bool) -> tuple[RetraceCount, ...]: ...

    @abstractmethod
    def growth(self, seconds: float, whole: bool) -> tuple[Growth, ...] | None:
        """Measures memory growth over `whole` passes, or over the first batch of each rebuild. None on timeout."""


@dataclass
class RewriteJob(Job):
    """Tries recipes on the first elements of the data, without a model."""

    module = "rewrite_job"
    pipeline: Pipeline

    @abstractmethod
    def outline(self) -> tuple[StageCall, ...]:
        """The user's calls, with only what their arguments show."""

    @abstractmethod
    def example_s(self, recipe: Recipe) -> float:
        """The seconds per example, after any cache has filled."""

    @abstractmethod
    def cache_bytes(self, recipe: Recipe, elements: int) -> float | None:
        """What a cache after the recipe would hold of that many elements. None if that cannot be bounded."""

    @abstractmethod
    def validation_data(self) -> ValidationData:
        """Raises FeedbenchError with the reason why it must not be cached."""

    @abstractmethod
    def prove(self, recipe: Recipe) -> Proof:
        """Compares the data with the original's. For a `PyDataset`, the recipe reads it with several workers."""


@dataclass
class WholeRunJob(Job):
    """Runs a script to its end. Each `fit` has a few epochs of about `steps`, which is a multiple of `group`."""

    module = "whole_run"
    can_share_a_worker = False
    pipeline: Pipeline
    steps: int
    group: int
    chance: int = 0
    """It is added to each seed of TensorFlow."""
    flipped: str = ""
    """A global constant that gets its opposite value."""

    @abstractmethod
    def run(self) -> WholeRun: ...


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
        """Decodes a known JPEG with DALI, on the GPU if there is one. Returns the device that the image arrived on."""
