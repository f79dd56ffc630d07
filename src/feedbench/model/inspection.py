"""What was observed of a pipeline besides its readings. Whatever is None or empty was not, or could not be, checked."""

from dataclasses import dataclass
from typing import Literal

InputKind = Literal["dataset", "arrays", "sequence", "iterable", "iterator", "in-graph"]
Change = Literal["none", "batch-order", "order", "content", "all"]
"""Between two passes. `content`: some columns changed and others did not, as under augmentation."""
Check = Literal[
    "structure", "passes", "whole_pass", "batches", "alone", "profile", "map", "before_cache", "branches", "model",
    "float64_use", "training_traces", "growth", "step_compute_s",
]  # fmt: skip

BATCHING = frozenset({"batch", "padded_batch", "group_by_window", "dense_to_sparse_batch", "map_and_batch"})
MAP_STAGES = ("Map", "ParallelMap", "MapAndBatch")


@dataclass(frozen=True)
class Node:
    """One stage of a dataset, as it was built."""

    kind: str
    """Named as the method: `map`, `cache`, `copy_to_device`. Also `generator`, and `files` for a reader."""
    consumer: int | None
    """The index of the stage that it feeds."""
    length: int
    """In elements: -1 if endless, -2 if unknown."""
    function: str = ""
    count: int | None = None
    """Of a `take` or `repeat`."""
    shuffles: bool = False
    reshuffles: bool = False
    stateful: bool = False
    python: bool = False
    ignores_input: bool = False


def downstream(nodes: tuple[Node, ...], index: int) -> list[int]:
    """The stages that come after one, nearest first."""
    consumer = nodes[index].consumer
    return [] if consumer is None else [consumer, *downstream(nodes, consumer)]


def upstream(nodes: tuple[Node, ...], index: int) -> list[int]:
    return [other for other in range(len(nodes)) if index in downstream(nodes, other)]


def kinds_after(nodes: tuple[Node, ...], index: int) -> list[str]:
    return [nodes[other].kind for other in downstream(nodes, index)]


@dataclass(frozen=True)
class Repeats:
    """How often the examples of one pass came."""

    examples: int
    distinct: int
    times: int
    """The commonest number of times."""
    share: float
    """Of the distinct examples, those that came so often."""


@dataclass(frozen=True)
class Passes:
    """Two passes over the data: over what an endless pipeline repeats, else over all of it."""

    complete: bool
    change: Change
    repeats: Repeats
    node: int = 0
    """The stage that was read."""


@dataclass(frozen=True)
class Column:
    name: str
    dtype: str
    bytes: int
    dense: bool
    fixed_shape: bool
    """Whether every example had one shape."""


@dataclass(frozen=True)
class Batches:
    """As the training step gets them."""

    count: int
    columns: tuple[Column, ...]
    rows: int
    """Of the first batch."""
    even: bool
    """Whether all but the last had so many."""
    static_rows: bool
    shapes: int
    is_tuple: bool
    parts: int
    """1 for x alone, 2 with y, 3 with sample weights."""
    signature: str
    """Python source for the batch's `tf.TensorSpec`s."""


@dataclass(frozen=True)
class MapProbe:
    """A map's function, tried on a few of its own elements."""

    node: int
    varies: bool
    """It gave different results for one element."""
    augments: bool
    """What varied is computed from the element, and is not merely made up."""
    takes_batches: bool
    """It maps small single examples, and gave the same result for a batch of them."""


@dataclass(frozen=True)
class Stage:
    """One iterator in a profile."""

    name: str
    depth: int
    own_s: float
    """While it was at work or waited on, and no stage before it was."""
    calls: int
    function: str = ""
    """Of a map, where it can be told which of the dataset's maps this is."""

    @property
    def label(self) -> str:
        return f"{self.name}({self.function})" if self.function else self.name


@dataclass(frozen=True)
class ModelProbe:
    jit: bool
    steps_per_execution: int
    distributed: bool
    eager: bool
    keras: int
    """Its major version."""
    narrowed: tuple[str, ...]
    """The float64 columns that the step does nothing with but cast to a narrower type."""
    untraced: bool = False
    """Whether there are float64 columns whose use could not be followed."""


@dataclass(frozen=True)
class RetraceCount:
    """The `tf.function` that was traced most often while batches were delivered."""

    function: str
    count: int
    steps: int
    seconds: float


LEAK_REPEATS = 4


@dataclass(frozen=True)
class Growth:
    """What the process kept, each time."""

    per: Literal["rebuild", "epoch"]
    kept_bytes: tuple[int, ...]
    least_bytes: int
    """A rise below this is not told from noise."""


@dataclass(frozen=True)
class Gap:
    """A check that failed, was cut short, or could not be made."""

    check: Check
    what: str
    cause: str


@dataclass(frozen=True)
class Inspection:
    kind: InputKind | None = None
    nodes: tuple[Node, ...] = ()
    batches: Batches | None = None
    passes: Passes | None = None
    stages: tuple[Stage, ...] = ()
    """Depth first from the last stage, in a pass after the first two."""
    reread: bool | None = None
    """Whether stages before a cache still ran after two whole passes."""
    batch_s: float | None = None
    """The input alone, per batch."""
    maps: tuple[MapProbe, ...] = ()
    before_caches: tuple[tuple[int, Change], ...] = ()
    branches: Repeats | None = None
    """Of an interleave whose function ignores its argument."""
    model: ModelProbe | None = None
    traces: tuple[RetraceCount, ...] = ()
    growth: tuple[Growth, ...] = ()
    step_compute_s: float | None = None
    """The floor per step with the loop inside one `tf.function`, where no Python runs between steps."""
    free_bytes: int | None = None
    free_device_bytes: int | None = None
    gaps: tuple[Gap, ...] = ()

    @property
    def has_plain_model(self) -> bool:
        """Whether there is a model, and it is not distributed."""
        return self.model is not None and not self.model.distributed

    @property
    def unchecked(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(f"not checked: {gap.what} ({gap.cause})" for gap in self.gaps))
