"""Takes each reading of work whose answer is known, by the route that a run takes it."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from feedbench.core.checkup import Check, Checkup
from feedbench.core.pipeline import Pipeline
from feedbench.core.protocol import CheckupJob, Description
from feedbench.core.reading import Measured, Unavailable
from feedbench.core.side import Side
from feedbench.gate.needs import INSTALL_DALI
from feedbench.judge import checkup as judge
from feedbench.measure import nvml
from feedbench.measure.gpu_copies import capture_copies, read_activity
from feedbench.measure.gpu_watch import why_no_gpu
from feedbench.measure.lab import Lab
from feedbench.measure.logical_copies import count_crossings
from feedbench.measure.worker import Worker, WorkerError

BATCHES, BATCH_BYTES = 4, 2**20
"""What is sent to each device."""

_SPELLS = "busy and idle spells"
_GET_CUDA = 'pip install "tensorflow[and-cuda]"'


def examine(lab: Lab, side: Side) -> Checkup:
    lab.warm_up(side)
    description = lab.describe(side)
    checks = [*_gpu_is_seen(description), *_copies(lab, side, description)]
    loaded_cupti = None
    if description.gpus:
        try:
            with lab.job(side, CheckupJob, lab.devices) as worker:
                checks += _spells(worker, description, lab.scratch)
                loaded_cupti = worker.job.cupti()
        except WorkerError as error:
            checks.append(Check(_SPELLS, "wrong", error.summary, f"check nvidia-smi, and reinstall: {_GET_CUDA}"))
    else:
        checks.append(Check(_SPELLS, "not-checked", "they need a GPU"))
    checks.append(_dali(lab, side, description))
    return Checkup(_found(description, lab.devices, loaded_cupti), tuple(checks))


def _found(description: Description, devices: int, loaded_cupti: str | None) -> dict[str, str | Unavailable]:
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


def _gpu_is_seen(description: Description) -> list[Check]:
    """Having no GPU is no fault. Having one that TensorFlow does not use is."""
    if description.gpus or not (count := len(nvml.visible_gpus())):
        return []
    cause = "it cannot load the CUDA libraries, or the driver is too old for them"
    detail = f"the driver has {count}, and TensorFlow sees none: {cause if description.cuda_build else 'its CPU build'}"
    return [
        Check("GPU", "wrong", detail, _GET_CUDA if description.cuda_build else f"remove tensorflow-cpu; {_GET_CUDA}")
    ]


def _copies(lab: Lab, side: Side, description: Description) -> list[Check]:
    name = f"H2D bytes ({'CUPTI' if description.gpus else 'logical device'})"
    params = {"batches": BATCHES * lab.devices, "batch_bytes": BATCH_BYTES}
    pipeline = Pipeline("feedbench.worker.checkup:known_input", loop="step", params=params, replicas=True)
    try:
        if description.gpus:
            copies = capture_copies(lab, side, pipeline, endless=False, keep_as=None)
        else:
            copies = count_crossings(lab, side, pipeline, endless=False)
    except WorkerError as error:
        return [judge.absent(name, Unavailable(error.summary))]
    observed = copies.readings["h2d_bytes"]
    if not isinstance(observed, Measured):
        return [judge.absent(name, observed)]
    by_device = {f"{device} {name}": value for device, value in observed.per_device} or {name: observed.value}
    return [judge.check_bytes(each, value, BATCHES * BATCH_BYTES) for each, value in by_device.items()]


def _spells(worker: Worker[CheckupJob], description: Description, scratch: Path) -> list[Check]:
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
    checks = [judge.absent("NVML", opened)] if isinstance(opened, Unavailable) else []
    for index, device in enumerate(devices):
        prefix = f"{device} " if len(devices) > 1 else ""
        percent = activity if isinstance(activity, Unavailable) else 100 * activity[device].kernel_busy_s / busy_s
        checks.append(judge.check_busy(f"{prefix}busy spell (CUPTI)", percent))
        if gpus:
            checks += _nvml_checks(prefix, busy.windows()[index], idle.windows()[index], held_bytes)
    return checks


def _nvml_checks(prefix: str, busy: nvml.GpuWindow, idle: nvml.GpuWindow, held_bytes: int) -> Sequence[Check]:
    def watts(window: nvml.GpuWindow) -> float | Unavailable:
        return window.energy_j if isinstance(window.energy_j, Unavailable) else window.energy_j / window.duration_s

    return (
        judge.check_busy(f"{prefix}busy spell (NVML)", busy.util_percent),
        judge.check_idle(f"{prefix}idle spell (NVML)", idle.util_percent),
        judge.check_memory(f"{prefix}memory (NVML)", busy.peak_memory_bytes, held_bytes),
        judge.check_power(f"{prefix}energy (NVML)", watts(busy), watts(idle)),
    )


def _dali(lab: Lab, side: Side, description: Description) -> Check:
    if "dali" not in description.environment:
        return Check("DALI", "not-checked", "it is not installed")
    fix = f"its plugin must be built for this TensorFlow: {INSTALL_DALI}"
    try:
        with lab.job(side, CheckupJob, lab.devices) as worker:
            device = worker.job.dali()
    except WorkerError as error:
        return Check("DALI", "wrong", error.summary, fix)
    if description.gpus and "GPU" not in device:
        return Check("DALI", "wrong", f"a batch for the GPU arrived on {device}", fix)
    return Check("DALI", "right", f"a known batch arrived on {device}")
