"""Synthetic profiler captures, laid out as the profiler does it. Times are in microseconds.

write(tmp_path / "a.xplane.pb", [h2d(0, 10, 4096), kernel(5, 100)], [kernel(0, 50)])  # two GPUs
"""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from feedbench.profiler.end_mark import END_MARK_BYTES
from feedbench.profiler.xplane_schema import XSpace

GPU_0 = "/device:GPU:0"
DROPPED = "Detected GPU events dropped on host: Profiler has collected 2097152 driver events and 2097152 device events."
NO_PERMISSION = "host: Insufficient privilege to run libcupti (you need root permission)."

_PS_PER_US = 10**6
_EPOCH_NS = 1_700_000_000 * 10**9


@dataclass(frozen=True)
class Event:
    name: str
    start_us: float
    duration_us: float
    stream: int
    stat: str | None = None
    details: str = ""


def kernel(start_us, duration_us, stream=1, name="matmul"):
    return Event(name, start_us, duration_us, stream, "kernel_details", "regs:32 grid:1,1,1 block:128,1,1")


def copy(name, start_us, duration_us, size, source, stream):
    """Without a `source`, the details have the layout of 2020."""
    kinds = f"kind_src:{source} kind_dst:device " if source else ""
    return Event(name, start_us, duration_us, stream, "memcpy_details", f"{kinds}size:{size} dest:0 async:1")


def h2d(start_us, duration_us, size, source="pinned", stream=2):
    return copy("MemcpyH2D", start_us, duration_us, size, source, stream)


def d2h(start_us, duration_us, size, stream=3):
    return copy("MemcpyD2H", start_us, duration_us, size, "device", stream)


def training(steps, batch_bytes, step_us=1000, copy_us=100, overlapped=False):
    """A copy and a kernel per step. The copy runs either under the kernel, or before it while the GPU waits."""
    wait_us = 0 if overlapped else copy_us
    starts_us = (step * (wait_us + step_us) for step in range(steps))
    return [event for at in starts_us for event in (h2d(at, copy_us, batch_bytes), kernel(at + wait_us, step_us))]


def ended(events):
    """With the copy that a worker ends its capture with."""
    return [*events, d2h(max((event.start_us + event.duration_us for event in events), default=0), 1, END_MARK_BYTES)]


def build(*gpus, errors=(), warnings=(), by_reference=True):
    """An XSpace with a plane for each list of events. The host's plane repeats every copy, as a driver call."""
    space = XSpace(errors=errors, warnings=warnings)
    calls = [event for events in gpus for event in events if event.stat == "memcpy_details"]
    _fill(space.planes.add(name="/host:CPU"), calls, by_reference)
    for index, events in enumerate(gpus):
        _fill(space.planes.add(name=f"/device:GPU:{index}"), events, by_reference)
    return space


def write(path, *gpus, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(build(*gpus, **options).SerializeToString(deterministic=True))
    return path


def recorded(name):
    """A file from the folder of third-party recordings. Skips the test where that folder is absent."""
    beside_checkout = Path(__file__).parents[3] / "shared" / "traces"
    folder = Path(os.environ.get("FEEDBENCH_TEST_TRACES", beside_checkout))
    if not (folder / "expected.json").is_file():
        pytest.skip("the third-party recordings are absent; set FEEDBENCH_TEST_TRACES to their folder")
    return folder / name


def _fill(plane, events, by_reference):
    lines, event_ids, stat_ids = {}, {}, {}
    for event in events:
        if event.stream not in lines:
            # Each line has its own origin, so a reader that ignores it gets overlaps wrong.
            origin_ns = _EPOCH_NS - 1000 * event.stream
            lines[event.stream] = plane.lines.add(name=f"Stream #{event.stream}", timestamp_ns=origin_ns)
        entry = lines[event.stream].events.add(
            metadata_id=_intern(plane.event_metadata, event_ids, event.name),
            offset_ps=round((event.start_us + event.stream) * _PS_PER_US),
            duration_ps=round(event.duration_us * _PS_PER_US),
        )
        if event.stat:
            stat = entry.stats.add(metadata_id=_intern(plane.stat_metadata, stat_ids, event.stat))
            if by_reference:
                stat.ref_value = _intern(plane.stat_metadata, stat_ids, event.details)
            else:
                stat.str_value = event.details


def _intern(table, ids, name):
    if name not in ids:
        ids[name] = key = len(ids) + 1
        table[key].id, table[key].name = key, name
    return ids[name]
