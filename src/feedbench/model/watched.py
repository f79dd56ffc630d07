"""A phase of a watched job: one Keras call or one loop, with its validation, callbacks and checkpoints."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

State = Literal["ended", "running", "cut off"]
PARTS = ("input", "step", "validation", "callbacks", "checkpoints", "between")


@dataclass(frozen=True)
class Interval:
    t_s: float
    """Its end, from the start of the process."""
    steps: int
    wait_s: float | None
    """None for a loop that draws no batches."""
    rss_bytes: int
    seconds: float = 0.0
    """The phase's own time in it, with all parts below."""
    validation_s: float = 0.0
    callbacks_s: float = 0.0
    checkpoints_s: float = 0.0
    between_s: float = 0.0
    """Other code between two passes or two calls."""
    children_bytes: int = 0
    traces: int = 0
    gpu_util_percent: float | None = None
    gpu_memory_bytes: int | None = None
    stage_s: Mapping[str, float] = field(default_factory=dict)
    """For each batch. The parallel calls of a stage add up."""
    buffered_bytes: Mapping[str, int] = field(default_factory=dict)
    autotuned: Mapping[str, int] = field(default_factory=dict)
    """The parallel calls, or the buffer size, that AUTOTUNE has chosen."""

    @property
    def stepping_s(self) -> float:
        """Without the parts that come only now and then."""
        return max(0.0, self.seconds - self.validation_s - self.checkpoints_s - self.between_s)


@dataclass(frozen=True)
class WatchedStage:
    label: str
    own_s: float
    """For each batch."""
    parallel_calls: int = 1
    buffered_bytes: int = 0
    """The most that it held."""
    autotuned: int | None = None
    """The last choice."""


@dataclass(frozen=True)
class Phase:
    kind: str
    """`fit`, `evaluate`, `predict` or `loop`."""
    source: str
    state: State = "ended"
    rank: str = ""
    host: str = ""
    seconds: float = 0.0
    first_step_s: float = 0.0
    step_s: Mapping[str, float] = field(default_factory=dict)
    """Each of `PARTS` for one step after the first. `input` is the waiting during which nothing trained."""
    outside_s: float | None = None
    """Of each step, the time in the job's own Python code. None unless the step is a graph or `train_on_batch`."""
    traces: int = 0
    stopped_early: bool = False
    stages: tuple[WatchedStage, ...] = ()
    no_stages: str = ""
    from_loader: bool = False
    """Whether its own loop draws from a PyTorch DataLoader."""
    predicts_at: str = ""
    """The line of the `predict` that takes most of what counts as validation."""

    @property
    def title(self) -> str:
        what = f"{'the loop' if self.kind == 'loop' else self.kind} at {self.source}"
        return f"{what} on {self.rank}" if self.rank else what

    @property
    def trains(self) -> bool:
        return self.kind in ("fit", "loop")

    @property
    def slowest_stage(self) -> WatchedStage | None:
        return max(self.stages, key=lambda stage: stage.own_s / stage.parallel_calls, default=None)
