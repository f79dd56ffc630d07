"""Chooses the devices under test, before TensorFlow's runtime starts."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.worker import tf_compat


@dataclass(frozen=True)
class Devices:
    names: tuple[str, ...]
    gpu: bool

    @property
    def first(self) -> str:
        return self.names[0]

    @property
    def logical(self) -> bool:
        """Whether logical CPUs play the devices. TensorFlow then has to be told to compute there."""
        return not self.gpu and self.first != "/CPU:0"

    def name_of(self, full_name: str) -> str | None:
        """`/GPU:0` for `/job:localhost/replica:0/task:0/device:GPU:0`, if that is one of ours."""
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

    def verify(self) -> None:
        """TensorFlow falls back to the host without a word when a device is absent."""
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


def configure(count: int, apart: bool) -> Devices:
    """`apart` asks for a device that differs from the host even without a GPU, so that crossings can be seen.

    Timed epochs on one CPU do without, and run exactly as a script would.
    """
    if gpus := tf.config.list_physical_devices("GPU"):
        if count > len(gpus):
            raise FeedbenchError(
                f"{count} devices were asked for, but TensorFlow sees {len(gpus)} GPU(s). "
                "Ask for fewer, or set CUDA_VISIBLE_DEVICES=-1 to use logical devices."
            )
        # A leading part of the list, so that TensorFlow's numbers stay those of CUDA and its captures.
        tf.config.set_visible_devices(gpus[:count], "GPU")
        for gpu in gpus[:count]:
            # Two workers that take turns must share the memory.
            tf.config.experimental.set_memory_growth(gpu, True)
        return Devices(tuple(f"/GPU:{index}" for index in range(count)), gpu=True)
    if count == 1 and not apart:
        return Devices(("/CPU:0",), gpu=False)
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * (count + 1))
    return Devices(tuple(f"/CPU:{index + 1}" for index in range(count)), gpu=False)
