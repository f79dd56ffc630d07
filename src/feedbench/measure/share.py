"""Divides the machine among processes that measure at the same time."""

import os

from feedbench import nvml
from feedbench.model.errors import FeedbenchError
from feedbench.process import machine, system


def take_share(index: int, count: int, devices: int) -> None:
    """Restricts this process and its children to cores and GPUs that no other index gets."""
    if count == 1:
        return
    cores, gpus = system.cores(), nvml.visible_gpus()
    if gpus and count * devices > len(gpus):
        raise FeedbenchError(
            f"-n {count} needs {count * devices} GPUs, {devices} for each worker, and there are {len(gpus)}. "
            "Workers that share one would time each other. Lower -n."
        )
    usable = max(1, int(system.core_share()))
    if count > usable:
        raise FeedbenchError(
            f"-n {count} needs a core for each worker, and there are {usable}. "
            f"Workers that share one would time each other. Use -n {usable} or fewer."
        )
    each = usable // count
    os.sched_setaffinity(0, machine.by_physical_core(cores)[index * each : (index + 1) * each])
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[index * devices : (index + 1) * devices])
