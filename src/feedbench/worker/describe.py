"""The job that says what this environment holds. That it can run an op also shows that a forked worker can start."""

import importlib
import platform
import re
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.worker.devices import configure, described_gpus
from feedbench.worker.packages import installed


class Job:
    def describe(self, devices: int) -> dict[str, Any]:
        chosen = configure(devices, apart=False)
        with tf.device(chosen.first):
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
        return {
            "environment": environment,
            "packages": packages,
            "local": local,
            "gpus": gpus() if chosen.gpu else [],
            "cuda_build": bool(tf.test.is_built_with_cuda()),
        }


def gpus() -> list[dict[str, str]]:
    """Only this description gives the PCI bus id, which is how NVML finds the same GPU."""
    described = [found.physical_device_desc for found in described_gpus()]
    return [{"name": _field(text, "name"), "bus_id": _field(text, "pci bus id")} for text in described]


def _field(description: str, name: str) -> str:
    match = re.search(rf"\b{name}: ([^,]*)", description)
    return match[1].strip() if match else ""
