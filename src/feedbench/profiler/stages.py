"""The tf.data stages in a profiler capture, each with its own time."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from feedbench.model.inspection import Stage
from feedbench.profiler.spans import length, union

StagePath = tuple[str, ...]
Span = tuple[int, int]

_PREFIX = "Iterator::"
_BRANCH = re.compile(r"\[\d+\]")
_SEVERAL_INPUTS = ("Zip", "Concatenate", "DirectedInterleave")
_PLUMBING = {"Root", "Model", "MaxIntraOpParallelism", "PrivateThreadPool", "Options"}


def read_stages(space: Any) -> tuple[Stage, ...]:
    """Depth first, from the last stage to the sources.

    A stage's own time is that during which it had a call open and no stage before it had, on any thread. So a prefetch
    is not charged for its producer, a parallel map is charged for the wait on its function, and the times add up.
    """
    spans: dict[StagePath, list[Span]] = defaultdict(list)
    for plane in space.planes:
        paths = {key: _path(meta.name) for key, meta in plane.event_metadata.items() if meta.name.startswith(_PREFIX)}
        for line in plane.lines:
            origin = line.timestamp_ns * 1000
            for event in line.events:
                if path := paths.get(event.metadata_id):
                    start = origin + event.offset_ps
                    spans[path].append((start, start + event.duration_ps))
    children: dict[StagePath, list[StagePath]] = defaultdict(list)
    for path in sorted(spans):
        children[next((path[:end] for end in range(len(path) - 1, 0, -1) if path[:end] in spans), ())].append(path)
    copy = _join_devices(children, spans)

    def below(path: StagePath) -> Iterator[Span]:
        for child in children[path]:
            yield from spans[child]
            yield from below(child)

    def walk(path: StagePath, depth: int) -> Iterator[Stage]:
        before = list(below(path))
        own_ps = length(union([*spans[path], *before])) - length(union(before))
        name = "CopyToDevice" if path == copy else re.sub(r"^\d+:|V\d$", "", path[-1])
        yield Stage(name, depth, own_ps / 1e12, len(spans[path]))
        for child in children[path]:
            yield from walk(child, depth + 1)

    return tuple(stage for root in children[()] for stage in walk(root, 0))


def ran_before_a_cache(stages: tuple[Stage, ...]) -> bool:
    pairs = zip(stages, stages[1:], strict=False)  # noqa: RUF007
    return any(stage.name.endswith("Cache") and following.depth > stage.depth for stage, following in pairs)


def _path(name: str) -> StagePath:
    """The branches of an interleave count as one, and those of a zip do not. A cache's two iterators count as one."""
    parts: list[str] = []
    branch = ""
    for part in name.partition("#")[0].removeprefix(_PREFIX).split("::"):
        bare = _BRANCH.sub("", part).removesuffix("Impl")
        if bare not in _PLUMBING:
            parts.append(branch + bare)
        index = re.search(r"\[(\d+)\]", part)
        branch = f"{index[1]}:" if index and bare in _SEVERAL_INPUTS else ""
    return tuple(parts)


def _join_devices(children: dict[StagePath, list[StagePath]], spans: dict[StagePath, list[Span]]) -> StagePath | None:
    """`copy_to_device` is a generator that pulls from an iterator of its own, whose names begin at the root again."""
    generators = [path for path in spans if path[-1] == "Generator" and not any("FlatMap" in part for part in path)]
    if len(generators) != 1:
        return None
    (copy,) = generators
    for parent in (copy[:end] for end in range(len(copy))):
        for child in [child for child in children[parent] if copy[: len(child)] != child]:
            children[parent].remove(child)
            children[copy].append(child)
    return copy if children[copy] else None
