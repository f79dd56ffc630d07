"""GPUs as NVML sees them. NVML opens no CUDA context, so the parent process can watch its workers' GPUs.

`nvml_device` asks one GPU one question, `nvml_sampler` asks over time, `nvml_visible` follows CUDA_VISIBLE_DEVICES.
"""

from feedbench.nvml.device import Gpu, driver_version, library_version, open_gpus
from feedbench.nvml.polling import WINDOW_S, GpuSampler, GpuWindow
from feedbench.nvml.visible import visible_gpus

__all__ = [
    "WINDOW_S",
    "Gpu",
    "GpuSampler",
    "GpuWindow",
    "driver_version",
    "library_version",
    "open_gpus",
    "visible_gpus",
]
