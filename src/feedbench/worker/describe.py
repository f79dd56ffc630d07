"""The job that says what this environment holds."""

import importlib
import platform
import re

import numpy as np
import tensorflow as tf

from feedbench.core.protocol import DescribeJob, Description
from feedbench.worker.devices import configure, described_gpus
from feedbench.worker.packages import installed


class Describe(DescribeJob):
    def __post_init__(self) -> None:
        self._devices = configure(self.device_count, apart=False)

    def describe(self) -> Description:
        with tf.device(self._devices.first):
            tf.function(lambda x: x @ x, autograph=False)(tf.ones([2, 2])).numpy()
        packages, local = installed()
        keras = tf.keras.Model.__module__.partition(".")[0]
        environment = {
            "tensorflow": tf.__version__,
            "keras": importlib.import_module(keras).__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        }
        if keras == "tf_keras":
            environment["tf_keras"] = environment["keras"]
        dali = next((version for name, version in packages.items() if name.startswith("nvidia-dali-tf-plugin")), None)
        if dali:
            environment["dali"] = dali
        # Only this description gives the PCI bus id, which is how NVML finds the same GPU.
        gpus = [gpu.physical_device_desc for gpu in described_gpus()] if self._devices.gpu else []
        names, bus_ids = (tuple(_field(gpu, field) for gpu in gpus) for field in ("name", "pci bus id"))
        return Description(environment, packages, tuple(local), names, bus_ids, bool(tf.test.is_built_with_cuda()))


def _field(description: str, name: str) -> str:
    match = re.search(rf"\b{name}: ([^,]*)", description)
    return match[1].strip() if match else ""
