"""Counts copies on a GPU, from CUPTI profiles of the first epoch and of an epoch after warm-up."""

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from feedbench.measure.input_scan import InputScan
from feedbench.measure.transfers.copies import Copies, weighted_total
from feedbench.measure.transfers.counted_parts import CountedParts, chunked_for_counting, count_parts
from feedbench.model.errors import FeedbenchError
from feedbench.model.pipeline import Pipeline
from feedbench.model.reading import Measured, Reading, Unavailable
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool
from feedbench.process.protocol import CountingJob
from feedbench.process.worker_handle import WorkerError
from feedbench.profiler.activity import PS_PER_S, DeviceActivity, read_capture
from feedbench.profiler.end_mark import END_MARK_BYTES
from feedbench.profiler.timeline import timeline, write_chrome_trace
from feedbench.profiler.xplane import MAX_BYTES, find

METHOD = "cupti"

_SUMS = ("h2d_bytes", "d2h_bytes", "h2d_count", "h2d_pinned_bytes", "h2d_pageable_bytes", "kernel_busy_s")
_SHORTEN = "use less data, as with --feedbench-scale"
_IF_ONLY_PROFILED = 'if the timed epochs run, install CUPTI (pip install "tensorflow[and-cuda]")'
_TOO_LONG = Unavailable.because("the epoch is too long for the profiler, so its totals would be too low", _SHORTEN)
_CUT_SHORT = Unavailable.because("the profile stops before the epoch does", f"run `feedbench doctor`, or {_SHORTEN}")

Activity = Mapping[str, DeviceActivity] | Unavailable


def capture_copies(pool: WorkerPool, side: Side, pipeline: Pipeline, scan: InputScan, keep_as: Path | None) -> Copies:
    """Profiles two epochs, or parts of them. The last profile and its Chrome trace are saved at `keep_as` + suffix."""
    with tempfile.TemporaryDirectory(dir=pool.scratch) as folder:
        try:
            parts = pool.with_room(lambda: _profile(pool, side, pipeline, scan, lambda name: str(Path(folder, name))))
        except WorkerError as error:
            # A broken pipeline also fails its timed epochs. If only the profiler is broken, the times are still useful.
            failed = Unavailable.because(f"the profiled epoch failed: {error.summary.rstrip('.')}", _IF_ONLY_PROFILED)
            absent = dict.fromkeys((*_SUMS, "h2d_bytes_per_s", "overlap_fraction", "first_epoch_h2d_bytes"), failed)
            return Copies(absent, distributed=False, notes=(failed.reason,))
        trained = parts.last
        used = trained.devices if trained.distributed or pipeline.replicas else trained.devices[:1]
        copies = read_copies(Path(folder), parts, used)
        return replace(copies, notes=(*_keep(Path(folder, "steady"), keep_as), *copies.notes)) if keep_as else copies


def read_copies(folder: Path, parts: CountedParts, used: Sequence[str]) -> Copies:
    """`folder` has one profile for each part, in a folder of the part's name."""
    by_part = {name: read_activity(folder / name, used) for name in {*parts.first_epoch, *parts.epoch}}
    activity = by_part["steady"]
    readings = {name: _sum(by_part, parts.epoch, name, parts.margin) for name in _SUMS}
    readings["first_epoch_h2d_bytes"] = _sum(by_part, parts.first_epoch, "h2d_bytes", parts.margin)
    readings["overlap_fraction"] = _per_copy_time(activity, "h2d_overlap_kernel_ps", 1)
    readings["h2d_bytes_per_s"] = _per_copy_time(activity, "h2d_bytes", PS_PER_S)
    if isinstance(activity, Unavailable):
        return Copies(readings, parts.last.distributed, notes=(f"no copy was counted: {activity.reason}",))
    rows = timeline(folder / "steady", _plane(used[0]))
    drawn = {row: tuple((start, duration) for start, duration in spans) for row, spans in rows.items()}
    return Copies(readings, parts.last.distributed, drawn)


def keep_host_capture(
    pool: WorkerPool, side: Side, pipeline: Pipeline, scan: InputScan, keep_as: Path
) -> tuple[str, ...]:
    """Saves a profile of the host's threads when there is no GPU. Returns warnings if that fails."""
    with tempfile.TemporaryDirectory(dir=pool.scratch) as folder:
        try:
            _profile(pool, side, pipeline, scan, lambda name: folder if name == "steady" else "")
        except WorkerError as error:
            return (f"the profile could not be kept: {error.summary}",)
        return _keep(Path(folder), keep_as)


def _profile(
    pool: WorkerPool, side: Side, pipeline: Pipeline, scan: InputScan, folder_of: Callable[[str], str]
) -> CountedParts:
    with pool.job(side, CountingJob, pipeline, scan.endless, chunked_for_counting(scan), profiled=True) as worker:
        return count_parts(worker.job, scan, folder_of)


def _plane(device: str) -> str:
    return f"/device:{device[1:]}"


def read_activity(folder: Path, devices: Sequence[str]) -> Activity:
    """Each device's activity in a profile, if the profile is complete."""
    try:
        if find(folder).stat().st_size > MAX_BYTES:
            return _TOO_LONG
        capture = read_capture(folder)
    except FeedbenchError as error:
        return Unavailable(f"the profile cannot be read: {error}")
    if capture.overflowed:
        return _TOO_LONG
    by_device = {}
    for device in devices:
        on_device = capture.activity(_plane(device))
        if isinstance(on_device, Unavailable):
            return on_device
        if not on_device.has_end_mark:
            return _CUT_SHORT
        by_device[device] = replace(
            on_device, d2h_count=on_device.d2h_count - 1, d2h_bytes=on_device.d2h_bytes - END_MARK_BYTES
        )
    return by_device


def _sum(by_part: Mapping[str, Activity], weights: Mapping[str, float], name: str, margin: float | None) -> Reading:
    counts = {}
    for part in weights:
        if isinstance(activity := by_part[part], Unavailable):
            return activity
        counts[part] = {device: getattr(on_device, name) for device, on_device in activity.items()}
        if absent := next((value for value in counts[part].values() if isinstance(value, Unavailable)), None):
            return absent
    return weighted_total(counts, weights, list(counts[part]), METHOD, margin)


def _per_copy_time(activity: Activity, name: str, factor: int) -> Reading:
    if isinstance(activity, Unavailable):
        return activity
    copying_ps = sum(on_device.h2d_busy_ps for on_device in activity.values())
    if not copying_ps:
        return Unavailable("nothing was copied to the device")
    return Measured(factor * sum(getattr(on_device, name) for on_device in activity.values()) / copying_ps, METHOD)


def _keep(folder: Path, keep_as: Path) -> tuple[str, ...]:
    try:
        keep_as.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(find(folder), f"{keep_as}.xplane.pb")
        write_chrome_trace(folder, Path(f"{keep_as}.trace.json"))
    except (FeedbenchError, OSError) as error:
        return (f"the profile could not be kept: {error}",)
    return ()
