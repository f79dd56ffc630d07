"""A profile as events in time: a few for a small chart, or all of them for Perfetto."""

import heapq
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from feedbench.model.errors import FeedbenchError
from feedbench.profiler import xplane
from feedbench.profiler.activity import PS_PER_S
from feedbench.profiler.operations import GPU_PLANE_PREFIX, operations

_ROWS = {"kernels": "kernel", "h2d": "h2d", "d2h": "d2h"}
_PS_PER_US = 10**6


def timeline(path: Path, plane: str, most: int = 300) -> dict[str, list[list[float]]]:
    """`[start_s, duration_s]` of the kernels and copies on one GPU, counted from its first activity.

    All rows stop where the first of them would pass `most` intervals, so a gap in a row always means idle time.
    They are empty if the profile does not hold the plane.
    """
    recorded = [op for each in xplane.load(path).planes if each.name == plane for op in operations(each)]
    origin_ps = min((op.start_ps for op in recorded), default=0)
    leading = {
        row: heapq.nsmallest(most + 1, ((op.start_ps, op.end_ps) for op in recorded if op.kind == kind))
        for row, kind in _ROWS.items()
    }
    cut_ps = min((spans[most][0] for spans in leading.values() if len(spans) > most), default=math.inf)
    return {
        row: [
            [(start - origin_ps) / PS_PER_S, (end - start) / PS_PER_S] for start, end in spans[:most] if start <= cut_ps
        ]
        for row, spans in leading.items()
    }


def write_chrome_trace(path: Path, target: Path) -> None:
    """Writes every host and device event as Chrome trace JSON: a process per plane, a thread per line."""
    source = xplane.find(path)
    if target.exists() and target.samefile(source):
        raise FeedbenchError(f"{target} is the profile itself. Give the Chrome trace another name.")
    space = xplane.load(source)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("w", encoding="utf-8") as file:
            file.write('{"displayTimeUnit":"ns","traceEvents":[')
            for index, event in enumerate(_trace_events(space)):
                file.write((",\n" if index else "\n") + json.dumps(event, separators=(",", ":")))
            file.write("\n]}\n")
    except OSError as error:
        raise FeedbenchError(f"{target} cannot be written: {error.strerror}. Choose another place.") from None


def _trace_events(space: Any) -> Iterator[dict[str, Any]]:
    planes = [plane for plane in space.planes if any(line.events for line in plane.lines)]
    planes.sort(key=lambda plane: not plane.name.startswith(GPU_PLANE_PREFIX))
    # Microseconds since 1970 would lose their nanoseconds in a JSON number.
    origin_ns = min((line.timestamp_ns for plane in planes for line in plane.lines if line.events), default=0)
    thread = len(planes)  # Perfetto wants thread ids to differ across processes, and from the process ids.
    for process, plane in enumerate(planes, start=1):
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": plane.name}}
        names = {key: metadata.display_name or metadata.name for key, metadata in plane.event_metadata.items()}
        stat_names = {key: metadata.name for key, metadata in plane.stat_metadata.items()}
        for line in plane.lines:
            lanes: list[list[int]] = []
            for event in sorted(line.events, key=lambda event: (event.offset_ps, -event.duration_ps)):
                known_lanes = len(lanes)
                duration_ps = max(event.duration_ps, 0)
                place = {"pid": process, "tid": thread + 1 + _lane(lanes, event.offset_ps, duration_ps)}
                if len(lanes) > known_lanes:
                    yield {"ph": "M", "name": "thread_name", **place, "args": {"name": line.display_name or line.name}}
                yield {
                    "ph": "X",
                    "name": names.get(event.metadata_id, ""),
                    **place,
                    "ts": ((line.timestamp_ns - origin_ns) * 1000 + event.offset_ps) / _PS_PER_US,
                    "dur": duration_ps / _PS_PER_US,
                    "args": _arguments(plane, event, stat_names),
                }
            thread += len(lanes)


def _lane(lanes: list[list[int]], start_ps: int, duration_ps: int) -> int:
    """The first lane in which an event nests. Each lane is a stack of the ends of its open events.

    Perfetto drops an event that only partly overlaps another on its thread, so such a line takes several threads.
    """
    end_ps = start_ps + duration_ps
    for index, open_ends in enumerate(lanes):
        while open_ends and open_ends[-1] <= start_ps:
            open_ends.pop()
        if not open_ends or end_ps <= open_ends[-1]:
            open_ends.append(end_ps)
            return index
    lanes.append([end_ps])
    return len(lanes) - 1


def _arguments(plane: Any, event: Any, stat_names: dict[int, str]) -> dict[str, str]:
    """An event's stats, as text, since JSON numbers hold neither 64-bit ids nor NaN."""
    values = ((stat_names.get(stat.metadata_id), xplane.stat_value(plane, stat)) for stat in event.stats)
    return {name: str(value) for name, value in values if name and isinstance(value, str | int | float)}
