"""Measures work whose answer is known, with the same code that a run uses."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from feedbench import nvml
from feedbench.doctor import expectations
from feedbench.doctor.expectations import Checkup, SelfCheck
from feedbench.measure.gpu_watch import why_no_gpu
from feedbench.measure.prepared import prepare
from feedbench.measure.runner import INSTALL_DALI
from feedbench.measure.transfers.gpu_copies import read_activity
from feedbench.model.pipeline import Pipeline, Target
from feedbench.model.reading import Measured, Unavailable
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool
from feedbench.process.protocol import KnownWorkJob
from feedbench.process.results import EnvironmentInfo
from feedbench.process.worker_handle import Worker, WorkerError

BATCHES, BATCH_BYTES = 4, 2**20
"""The data sent to each device."""

_PERIODS = "busy and idle periods"
_GET_CUDA = 'pip install "tensorflow[and-cuda]"'


def examine(pool: WorkerPool, side: Side) -> Checkup:
    pool.warm_up(side)
    description = pool.describe(side)
    checks = [*_gpu_is_seen(description), *_copies(pool, side, description)]
    loaded_cupti = None
    if description.gpus:
        try:
            with pool.job(side, KnownWorkJob, pool.devices) as worker:
                checks += _periods(worker, description, pool.scratch)
                loaded_cupti = worker.job.cupti()
        except WorkerError as error:
            checks.append(SelfCheck(_PERIODS, "wrong", error.summary, f"check nvidia-smi, and reinstall: {_GET_CUDA}"))
    else:
        checks.append(SelfCheck(_PERIODS, "not-checked", "they need a GPU"))
    checks.append(_dali(pool, side, description))
    return Checkup(_components(description, pool.devices, loaded_cupti), tuple(checks))


def _components(description: EnvironmentInfo, devices: int, loaded_cupti: str | None) -> dict[str, str | Unavailable]:
    versions = description.environment
    build = "CUDA build" if description.cuda_build else "CPU build"
    gpus = [f"{name} at {bus_id}" for name, bus_id in zip(description.gpus, description.bus_ids, strict=True)]
    packages = [f"{name} {version}" for name, version in description.packages.items() if "cuda-cupti" in name]
    no_cupti = "the profiler did not load it" if gpus else "not installed, and not needed without a GPU"
    return {
        "tensorflow": f"{versions['tensorflow']} ({build}), Keras {versions['keras']}, Python {versions['python']}",
        "device": ", ".join(gpus) or f"{devices} logical CPU(s) in place of a GPU ({why_no_gpu(description).reason})",
        "driver": nvml.driver_version(),
        "cupti": loaded_cupti or ", ".join(packages) or Unavailable(no_cupti),
        "nvml": nvml.library_version(),
        "dali": versions.get("dali") or Unavailable(f"`{INSTALL_DALI}` installs it"),
        "workers": "forked" if description.forks else "spawned, so each imports TensorFlow again",
    }


def _gpu_is_seen(description: EnvironmentInfo) -> list[SelfCheck]:
    """Fails if the driver has a GPU that TensorFlow does not see. A machine without a GPU passes."""
    if description.gpus or not (count := len(nvml.visible_gpus())):
        return []
    cause = "it cannot load the CUDA libraries, or the driver is too old for them"
    detail = f"the driver has {count}, and TensorFlow sees none: {cause if description.cuda_build else 'its CPU build'}"
    return [
        SelfCheck(
            "GPU", "wrong", detail, _GET_CUDA if description.cuda_build else f"remove tensorflow-cpu; {_GET_CUDA}"
        )
    ]


def _copies(pool: WorkerPool, side: Side, description: EnvironmentInfo) -> list[SelfCheck]:
    name = f"H2D bytes ({'CUPTI' if description.gpus else 'logical device'})"
    params = {"batches": BATCHES * pool.devices, "batch_bytes": BATCH_BYTES}
    pipeline = Pipeline(
        Target("feedbench.worker.jobs.known_work", "known_input"),
        loop="step",
        params=params,
        replicas=True,
        access=None,
    )
    try:
        copies = prepare(pool, side, pipeline, seeded=True).count_copies()
    except WorkerError as error:
        return [expectations.absent(name, Unavailable(error.summary))]
    observed = copies.readings["h2d_bytes"]
    if not isinstance(observed, Measured):
        return [expectations.absent(name, observed)]
    by_device = {f"{device} {name}": value for device, value in observed.per_device} or {name: observed.value}
    return [expectations.check_bytes(each, value, BATCHES * BATCH_BYTES) for each, value in by_device.items()]


def _periods(worker: Worker[KnownWorkJob], description: EnvironmentInfo, scratch: Path) -> list[SelfCheck]:
    devices = [f"/GPU:{index}" for index in range(len(description.gpus))]
    opened = nvml.open_gpus(description.bus_ids)
    gpus = [] if isinstance(opened, Unavailable) else opened
    held_bytes = worker.job.prepare()
    folder = Path(tempfile.mkdtemp(dir=scratch), "busy")
    worker.job.start_capture(folder=str(folder))
    with nvml.GpuSampler(gpus, nvml.WINDOW_S) as busy:
        busy_s = worker.job.keep_busy(seconds=nvml.WINDOW_S)
    worker.job.stop_capture()
    with nvml.GpuSampler(gpus, nvml.WINDOW_S) as idle:
        worker.job.rest(seconds=nvml.WINDOW_S)

    activity = read_activity(folder, devices)
    checks = [expectations.absent("NVML", opened)] if isinstance(opened, Unavailable) else []
    for index, device in enumerate(devices):
        prefix = f"{device} " if len(devices) > 1 else ""
        percent = activity if isinstance(activity, Unavailable) else 100 * activity[device].kernel_busy_s / busy_s
        checks.append(expectations.check_busy(f"{prefix}busy period (CUPTI)", percent))
        if gpus:
            checks += _nvml_checks(prefix, busy.windows()[index], idle.windows()[index], held_bytes)
    return checks


def _nvml_checks(prefix: str, busy: nvml.GpuWindow, idle: nvml.GpuWindow, held_bytes: int) -> Sequence[SelfCheck]:
    def watts(window: nvml.GpuWindow) -> float | Unavailable:
        return window.energy_j if isinstance(window.energy_j, Unavailable) else window.energy_j / window.duration_s

    return (
        expectations.check_busy(f"{prefix}busy period (NVML)", busy.util_percent),
        expectations.check_idle(f"{prefix}idle period (NVML)", idle.util_percent),
        expectations.check_memory(f"{prefix}memory (NVML)", busy.peak_memory_bytes, held_bytes),
        expectations.check_power(f"{prefix}energy (NVML)", watts(busy), watts(idle)),
    )


def _dali(pool: WorkerPool, side: Side, description: EnvironmentInfo) -> SelfCheck:
    if "dali" not in description.environment:
        return SelfCheck("DALI", "not-checked", "it is not installed")
    fix = f"its plugin must be built for this TensorFlow: {INSTALL_DALI}"
    fix += "; to decode on a GPU, DALI also needs the CUDA 12 toolkit" if description.gpus else ""
    try:
        with pool.job(side, KnownWorkJob, pool.devices) as worker:
            device = worker.job.dali()
    except WorkerError as error:
        return SelfCheck("DALI", "wrong", error.summary, fix)
    if description.gpus and "GPU" not in device:
        return SelfCheck("DALI", "wrong", f"a batch for the GPU arrived on {device}", fix)
    return SelfCheck("DALI", "right", f"a known JPEG was decoded, and arrived on {device}")
