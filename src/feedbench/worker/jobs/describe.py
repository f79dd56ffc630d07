"""Implements `DescribeJob`."""

import platform
import re

import numpy as np
import tensorflow as tf

from feedbench.process.protocol import DescribeJob
from feedbench.process.results import EnvironmentInfo
from feedbench.worker import tf_compat
from feedbench.worker.devices import configure
from feedbench.worker.jobs.packages import installed


class Describe(DescribeJob):
    def __post_init__(self) -> None:
        self._devices = configure(self.device_count or len(tf.config.list_physical_devices("GPU")) or 1)

    def describe(self) -> EnvironmentInfo:
        with tf.device(self._devices.first):
            tf.function(lambda x: x @ x, autograph=False)(tf.ones([2, 2])).numpy()
        packages, local = installed()
        keras = tf_compat.keras_package()
        environment = {
            "tensorflow": tf.__version__,
            "keras": keras.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        }
        if keras.__name__ == "tf_keras":
            environment["tf_keras"] = environment["keras"]
        dali = next((version for name, version in packages.items() if name.startswith("nvidia-dali-tf-plugin")), None)
        if dali:
            environment["dali"] = dali
        names, bus_ids = _gpus() if self._devices.gpu else ((), ())
        return EnvironmentInfo(environment, packages, tuple(local), names, bus_ids, bool(tf.test.is_built_with_cuda()))


def _gpus() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The GPUs' names, and the PCI bus ids by which NVML finds them. An unknown id is empty."""
    try:
        gpus = [gpu.physical_device_desc for gpu in tf_compat.local_gpus()]
    except tf_compat.Moved:
        details = list(map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU")))
        return tuple(each.get("device_name", "GPU") for each in details), ("",) * len(details)
    return tuple(_field(gpu, "name") for gpu in gpus), tuple(_field(gpu, "pci bus id") for gpu in gpus)


def _field(description: str, name: str) -> str:
    match = re.search(rf"\b{name}: ([^,]*)", description)
    return match[1].strip() if match else ""
