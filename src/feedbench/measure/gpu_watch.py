"""Samples the GPUs with NVML while a worker trains without a pause."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from feedbench import nvml
from feedbench.model.reading import Measured, Reading, Unavailable
from feedbench.process.results import EnvironmentInfo

METHOD = "nvml"
METRICS = ("gpu_util_percent", "gpu_memory_bytes", "energy_j")


@dataclass(frozen=True)
class GpuUse:
    readings: Mapping[str, Reading]
    series: Mapping[str, tuple[tuple[float, float], ...]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def why_no_gpu(description: EnvironmentInfo) -> Unavailable:
    driver = nvml.driver_version()
    if isinstance(driver, Unavailable):
        return driver
    fix = (
        "run `feedbench doctor`" if description.cuda_build else "uninstall its CPU build, then get tensorflow[and-cuda]"
    )
    return Unavailable.because("TensorFlow sees no GPU", fix)


def watch_gpus(
    train: Callable[[float], float], description: EnvironmentInfo, bus_ids: Sequence[str], own_processes: int = 1
) -> GpuUse:
    """Samples the GPUs that the case trains on. `train` turns seconds into epochs."""
    unused = Unavailable("the job uses no GPU") if description.gpus else why_no_gpu(description)
    gpus = nvml.open_gpus(bus_ids) if bus_ids else unused
    if isinstance(gpus, Unavailable):
        return GpuUse(dict.fromkeys(METRICS, gpus))
    with nvml.GpuSampler(gpus, nvml.WINDOW_S) as sampler:
        epochs = train(nvml.WINDOW_S)
    windows = {f"/GPU:{index}": window for index, window in enumerate(sampler.windows())}
    readings = {
        "gpu_util_percent": _joined({name: window.util_percent for name, window in windows.items()}, fmean),
        "gpu_memory_bytes": _joined({name: window.peak_memory_bytes for name, window in windows.items()}, sum),
        "energy_j": _joined({name: _per_epoch(window.energy_j, epochs) for name, window in windows.items()}, sum),
    }
    series = {name: w.util_series for name, w in windows.items() if not isinstance(w.util_series, Unavailable)}
    warnings = []
    for gpu, (name, window) in zip(gpus, windows.items(), strict=True):
        if not isinstance(window.throttled, Unavailable) and window.throttled:
            warnings.append(f"{name} was throttled ({', '.join(window.throttled)})")
        if not isinstance(others := gpu.other_processes(own_processes), Unavailable) and others:
            warnings.append(f"busy machine: {others} other process(es) on {name}, whose work NVML counts as ours")
    return GpuUse(readings, series, tuple(warnings))


def _per_epoch(amount: float | Unavailable, epochs: float) -> float | Unavailable:
    return amount if isinstance(amount, Unavailable) else amount / epochs


def _joined(by_device: Mapping[str, float | Unavailable], join: Callable[[Sequence[float]], float]) -> Reading:
    values = {}
    for device, value in by_device.items():
        if isinstance(value, Unavailable):
            return value
        values[device] = value
    return Measured(join(list(values.values())), METHOD, per_device=tuple(values.items()) if len(values) > 1 else ())
