"""GPU metrics from NVML. NVML opens no CUDA context, so the parent process can monitor its workers' GPUs."""

from feedbench.nvml.device import Gpu, all_gpus, driver_version, library_version, open_gpus
from feedbench.nvml.polling import WINDOW_S, GpuSampler, GpuWindow
from feedbench.nvml.visible import visible_gpus

__all__ = [
    "WINDOW_S",
    "Gpu",
    "GpuSampler",
    "GpuWindow",
    "all_gpus",
    "driver_version",
    "library_version",
    "open_gpus",
    "visible_gpus",
]
