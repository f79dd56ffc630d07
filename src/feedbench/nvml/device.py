"""Single NVML queries. Each returns its value or the reason for failure, independently of the others."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pynvml

from feedbench.model.reading import Unavailable

T = TypeVar("T")

NO_DRIVER = Unavailable("no NVIDIA driver")

_EXPLANATIONS = {
    pynvml.NVML_ERROR_NOT_SUPPORTED: (
        "NVML reports no {what} for this GPU",
        "MIG, WSL and older GPUs lack some metrics",
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: (
        "NVML denies this user the GPU's {what}",
        "check access to /dev/nvidia*, and MIG",
    ),
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: ("the NVIDIA driver is too old to report {what}", "upgrade it"),
    pynvml.NVML_ERROR_GPU_IS_LOST: ("the GPU was lost", "look for Xid errors in the kernel log"),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: ("NVML and the loaded NVIDIA driver differ in version", "reboot"),
}

# NVML's clock event bits. Idle (0x1) and the display clock (0x100) slow no work down. The clocks that an administrator
# has set (0x2) and the power cap (0x4) are a GPU's normal limits, which any well fed GPU reaches.
_THROTTLE_REASONS = {
    0x08: "hardware-slowdown",
    0x10: "sync-boost",
    0x20 | 0x40: "thermal",
    0x80: "power-brake",
}


@dataclass(frozen=True)
class Gpu:
    """A whole physical GPU: every figure includes the work of other processes on it."""

    name: str
    bus_id: str
    """The id as given to `open_gpus`. NVML formats it differently."""
    handle: Any = field(repr=False, compare=False)

    def memory_used_bytes(self) -> int | Unavailable:
        """Only the second version of the query leaves out what the driver reserves for itself."""
        return ask(
            "memory",
            lambda: int(pynvml.nvmlDeviceGetMemoryInfo(self.handle, pynvml.nvmlMemory_v2).used),
            lambda: int(pynvml.nvmlDeviceGetMemoryInfo(self.handle).used),
        )

    def util_percent(self) -> int | Unavailable:
        """The share of the driver's last sample period in which any kernel ran."""
        return ask("utilisation", lambda: int(pynvml.nvmlDeviceGetUtilizationRates(self.handle).gpu))

    def energy_mj(self) -> int | Unavailable:
        """Millijoules since the driver was loaded."""
        return ask("energy", lambda: int(pynvml.nvmlDeviceGetTotalEnergyConsumption(self.handle)))

    def throttled(self) -> tuple[str, ...] | Unavailable:
        """The reasons why the clocks are throttled now."""
        mask = ask(
            "throttling",
            lambda: int(pynvml.nvmlDeviceGetCurrentClocksEventReasons(self.handle)),
            lambda: int(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self.handle)),
        )
        if isinstance(mask, Unavailable):
            return mask
        return tuple(reason for bits, reason in _THROTTLE_REASONS.items() if mask & bits)

    def other_processes(self, own_count: int) -> int | Unavailable:
        """The number of other compute processes. PIDs cannot be matched: in a container, NVML gives the host's."""
        # On an old driver, the unversioned query raises an error that is not an NVMLError.
        count = ask(
            "process list",
            lambda: len(pynvml.nvmlDeviceGetComputeRunningProcesses_v3(self.handle)),
            lambda: len(pynvml.nvmlDeviceGetComputeRunningProcesses_v2(self.handle)),
        )
        if isinstance(count, Unavailable):
            return count
        if count < own_count:
            return Unavailable(f"NVML lists {count} processes where we alone run {own_count}, so it hides some")
        return count - own_count


def open_gpus(bus_ids: Sequence[str]) -> list[Gpu] | Unavailable:
    """Opens GPUs by PCI bus id, such as "0000:01:00.0". NVML's indices ignore CUDA_VISIBLE_DEVICES and CUDA's order."""
    if failure := start():
        return failure
    if not all(bus_ids):
        return Unavailable.because("this TensorFlow does not tell the PCI bus ids of its GPUs", "upgrade feedbench")
    gpus = []
    for bus_id in bus_ids:
        try:
            handle = pynvml.nvmlDeviceGetHandleByPciBusId(bus_id)
        except (pynvml.NVMLError_NotFound, pynvml.NVMLError_InvalidArgument):
            return Unavailable.because(f"NVML has no GPU at PCI bus id {bus_id}", "compare with what nvidia-smi lists")
        except pynvml.NVMLError as error:
            return _explain("handle", error)
        name = ask("name", functools.partial(pynvml.nvmlDeviceGetName, handle))
        gpus.append(Gpu(name if isinstance(name, str) else f"GPU at {bus_id}", bus_id, handle))
    return gpus


def all_gpus() -> list[Gpu] | Unavailable:
    """In NVML's order. Each has its UUID in place of a bus id."""

    def opened(index: int) -> Gpu:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        return Gpu(str(pynvml.nvmlDeviceGetName(handle)), str(pynvml.nvmlDeviceGetUUID(handle)), handle)

    return start() or ask("list", lambda: list(map(opened, range(pynvml.nvmlDeviceGetCount()))))


def driver_version() -> str | Unavailable:
    return start() or ask("driver version", lambda: str(pynvml.nvmlSystemGetDriverVersion()))


def library_version() -> str | Unavailable:
    return start() or ask("own version", lambda: str(pynvml.nvmlSystemGetNVMLVersion()))


@functools.cache
def start() -> Unavailable | None:
    """Starts NVML for the life of the process, since a shutdown invalidates every handle. Returns any failure."""
    try:
        pynvml.nvmlInit()
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return NO_DRIVER
    except pynvml.NVMLError as error:
        return _explain("state", error)
    return None


def ask(what: str, query: Callable[[], T], older_query: Callable[[], T] | None = None) -> T | Unavailable:
    """Runs a query, or its older form where the driver or pynvml lacks the newer."""
    try:
        return query()
    except (pynvml.NVMLError_FunctionNotFound, AttributeError):
        if older_query:
            return ask(what, older_query)
        return _explain(what, pynvml.NVMLError_FunctionNotFound())
    except pynvml.NVMLError as error:
        return _explain(what, error)
    except UnicodeDecodeError:
        return Unavailable.because(f"NVML gave a {what} that is not text", "upgrade the NVIDIA driver")


def _explain(what: str, error: Any) -> Unavailable:
    if error.value in _EXPLANATIONS:
        cause, next_step = _EXPLANATIONS[error.value]
        return Unavailable.because(cause.format(what=what), next_step)
    return Unavailable.because(f"NVML failed to read the GPU's {what} ({error})", "check that nvidia-smi works")
