"""Counts copies on a GPU, from CUPTI profiles of the first epoch and of an epoch after warm-up."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from feedbench.measure.copies import Copies, total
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
_SHORTEN = "shorten it with steps= or --feedbench-scale"
_TOO_LONG = Unavailable.because("the epoch is too long for the profiler, so its totals would be too low", _SHORTEN)
_CUT_SHORT = Unavailable.because("the profile stops before the epoch does", f"run `feedbench doctor`, or {_SHORTEN}")

Activity = Mapping[str, DeviceActivity] | Unavailable


def capture_copies(pool: WorkerPool, side: Side, pipeline: Pipeline, endless: bool, keep_as: Path | None) -> Copies:
    """Profiles two epochs. The second's profile and Chrome trace are saved at `keep_as` plus a suffix."""
    with tempfile.TemporaryDirectory(dir=pool.scratch) as folder:
        first, steady = Path(folder, "first"), Path(folder, "steady")
        try:
            with pool.job(side, CountingJob, pipeline, endless=endless, profiled=True) as worker:
                worker.job.epoch(name="first", folder=str(first))
                trained = worker.job.epoch(name="steady", folder=str(steady))
        except WorkerError as error:
            # A broken pipeline also fails its timed epochs. If only the profiler is broken, the times are still useful.
            failed = Unavailable(f"the profiled epoch failed: {error.summary}")
            absent = dict.fromkeys((*_SUMS, "h2d_bytes_per_s", "overlap_fraction", "first_epoch_h2d_bytes"), failed)
            return Copies(absent, distributed=False, notes=(failed.reason,))
        used = trained.devices if trained.distributed or pipeline.replicas else trained.devices[:1]
        activity = read_activity(steady, used)
        readings = {name: _sum(activity, name) for name in _SUMS}
        readings["first_epoch_h2d_bytes"] = _sum(read_activity(first, used), "h2d_bytes")
        readings["overlap_fraction"] = _per_copy_time(activity, "h2d_overlap_kernel_ps", 1)
        readings["h2d_bytes_per_s"] = _per_copy_time(activity, "h2d_bytes", PS_PER_S)
        notes = _keep(steady, keep_as) if keep_as else ()
        if isinstance(activity, Unavailable):
            notes += (f"no copy was counted: {activity.reason}",)
        rows = {} if isinstance(activity, Unavailable) else timeline(steady, _plane(used[0]))
    drawn = {row: tuple((start, duration) for start, duration in spans) for row, spans in rows.items()}
    return Copies(readings, trained.distributed, drawn, notes)


def keep_host_capture(
    pool: WorkerPool, side: Side, pipeline: Pipeline, endless: bool, keep_as: Path
) -> tuple[str, ...]:
    """Saves a profile of the host's threads when there is no GPU. Returns warnings if that fails."""
    with tempfile.TemporaryDirectory(dir=pool.scratch) as folder:
        try:
            with pool.job(side, CountingJob, pipeline, endless=endless, profiled=True) as worker:
                worker.job.epoch(name="first")
                worker.job.epoch(name="steady", folder=folder)
        except WorkerError as error:
            return (f"the profile could not be kept: {error.summary}",)
        return _keep(Path(folder), keep_as)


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


def _sum(activity: Activity, name: str) -> Reading:
    if isinstance(activity, Unavailable):
        return activity
    values = {device: getattr(on_device, name) for device, on_device in activity.items()}
    return next((value for value in values.values() if isinstance(value, Unavailable)), None) or total(values, METHOD)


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
