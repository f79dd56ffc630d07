"""Chooses the devices under test, before TensorFlow's runtime starts."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.worker import tf_compat

HOST = "/CPU:0"
"""Outside this device's scope, TensorFlow copies an array to the GPU when it makes a tensor of it."""


def rows_on_host(arrays: Any) -> Any:
    """Outside the host's scope, TensorFlow would copy the arrays to a GPU, copy them back, and keep both copies."""
    with tf.device(HOST):
        return tf.data.Dataset.from_tensor_slices(arrays)


@dataclass(frozen=True)
class Devices:
    names: tuple[str, ...]
    gpu: bool

    @property
    def first(self) -> str:
        return self.names[0]

    @property
    def logical(self) -> bool:
        """Whether the devices are logical CPUs, which TensorFlow uses only when told to."""
        return not self.gpu and self.first != "/CPU:0"

    def name_of(self, full_name: str) -> str | None:
        """`/GPU:0` for `/job:localhost/replica:0/task:0/device:GPU:0`, if that is a device under test."""
        name = "/" + full_name.rpartition("device:")[2]
        return name if name in self.names else None

    def default_for_variables(self) -> AbstractContextManager[Any]:
        """Puts each new variable on the first device, unless it holds text or its code has chosen a device."""

        def create(next_creator: Callable[..., Any], **keywords: Any) -> Any:
            dtype = keywords.get("dtype") or getattr(keywords.get("initial_value"), "dtype", None)
            if tf_compat.scope_device() or dtype is tf.string:
                return next_creator(**keywords)
            with tf.device(self.first):
                return next_creator(**keywords)

        return tf.variable_creator_scope(create)

    def as_the_job_left_them(self, strategy: Any, uses_tensorflow: bool) -> "Devices":
        """A script chooses its GPUs itself."""
        if not self.gpu:
            self.verify()
            return self
        if not (uses_tensorflow and tf.config.get_visible_devices("GPU")):
            return Devices((HOST,), gpu=False)
        used = (name.rpartition("device:")[2] for name in (strategy.extended.worker_devices if strategy else ()))
        return Devices(tuple(f"/{name}" for name in used if "GPU" in name) or self.names[:1], gpu=True)

    def gpu_numbers(self) -> tuple[int, ...]:
        """As CUDA numbers them. One GPU may be split into several devices."""
        visible = tf.config.get_visible_devices("GPU") if self.gpu else []
        owners = [gpu for gpu in visible for _ in tf.config.get_logical_device_configuration(gpu) or [None]]
        used = (owners[int(name.rpartition(":")[2])] for name in self.names if self.gpu)
        return tuple(dict.fromkeys(int(gpu.name.rpartition(":")[2]) for gpu in used))

    def verify(self) -> None:
        """Checks that the devices are still visible. TensorFlow silently uses the host when a device is absent."""
        present = {self.name_of(device.name) for device in tf.config.list_logical_devices()}
        if absent := [name for name in self.names if name not in present]:
            raise FeedbenchError(
                f"{', '.join(absent)} is hidden from TensorFlow, so it would train on the host. "
                "Leave the choice of devices to feedbench, and use the `device` parameter."
            )
        visible = tf.config.get_visible_devices("GPU")[: len(self.names)]
        if self.gpu and visible != tf.config.list_physical_devices("GPU")[: len(self.names)]:
            raise FeedbenchError(
                "the pipeline calls set_visible_devices, so it would train on one GPU while another is watched. "
                "Choose GPUs with CUDA_VISIBLE_DEVICES."
            )


def configure(count: int, use_logical_device: bool = False, hides_others: bool = True) -> Devices:
    """Sets up `count` devices: GPUs if there are any, and otherwise CPUs.

    `use_logical_device` asks for a device separate from the host even without a GPU, so that transfers can be counted.
    Timed epochs on one CPU do not use it, and run exactly as a script would.
    """
    if gpus := tf.config.list_physical_devices("GPU"):
        if count > len(gpus):
            raise FeedbenchError(
                f"{count} devices were asked for, but TensorFlow sees {len(gpus)} GPU(s). "
                "Ask for fewer, or set CUDA_VISIBLE_DEVICES=-1 to use logical devices."
            )
        for gpu in gpus:
            # Two interleaved workers must share the GPU's memory.
            tf.config.experimental.set_memory_growth(gpu, True)
        # Use the first GPUs, so that TensorFlow's device numbers match those of CUDA and the profiles.
        tf.config.set_visible_devices(gpus[: count if hides_others else None], "GPU")
        return Devices(tuple(f"/GPU:{index}" for index in range(count)), gpu=True)
    if count == 1 and not use_logical_device:
        return Devices(("/CPU:0",), gpu=False)
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * (count + 1))
    return Devices(tuple(f"/CPU:{index + 1}" for index in range(count)), gpu=False)
