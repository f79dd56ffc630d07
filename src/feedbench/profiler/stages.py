"""The tf.data stages in a profile, each with its self time."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from feedbench.model.inspection import Stage
from feedbench.profiler.spans import Interval, length, union

StagePath = tuple[str, ...]

_PREFIX = "Iterator::"
_BRANCH = re.compile(r"\[\d+\]")
_SEVERAL_INPUTS = ("Zip", "Concatenate", "DirectedInterleave")
_INTERNAL = {"Root", "Model", "MaxIntraOpParallelism", "PrivateThreadPool", "Options"}
_FEWEST_STEPS = 4
_LONGEST_PROFILE_S = 2.0
"""A profile grows by up to a million events a second."""


def profile_s(least_s: float, step_s: float) -> float:
    """How long to profile. A call that began before the profile is missing from it, so it must span several steps."""
    return max(least_s, min(_FEWEST_STEPS * step_s, _LONGEST_PROFILE_S))


def read_stages(space: Any) -> tuple[Stage, ...]:
    """Lists the stages depth first, from the last stage to the sources.

    A stage's self time is the time when it had a call open and no upstream stage had one, on any thread. So a prefetch
    is not charged for its producer, a parallel map is charged for the wait on its function, and the times add up.
    """
    spans: dict[StagePath, list[Interval]] = defaultdict(list)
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

    def below(path: StagePath) -> Iterator[Interval]:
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
    """Parses an iterator name. An interleave's branches are merged, as are a cache's two iterators; a zip's are not."""
    parts: list[str] = []
    branch = ""
    for part in name.partition("#")[0].removeprefix(_PREFIX).split("::"):
        bare = _BRANCH.sub("", part).removesuffix("Impl")
        if bare not in _INTERNAL:
            parts.append(branch + bare)
        index = re.search(r"\[(\d+)\]", part)
        branch = f"{index[1]}:" if index and bare in _SEVERAL_INPUTS else ""
    return tuple(parts)


def _join_devices(
    children: dict[StagePath, list[StagePath]], spans: dict[StagePath, list[Interval]]
) -> StagePath | None:
    """Moves the host's stages under `copy_to_device`, a generator whose own iterator names start at the root again."""
    generators = [path for path in spans if path[-1] == "Generator" and not any("FlatMap" in part for part in path)]
    if len(generators) != 1:
        return None
    (copy,) = generators
    for parent in (copy[:end] for end in range(len(copy))):
        for child in [child for child in children[parent] if copy[: len(child)] != child]:
            children[parent].remove(child)
            children[copy].append(child)
    return copy if children[copy] else None
