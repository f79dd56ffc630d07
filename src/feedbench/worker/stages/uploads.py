"""Finds the arrays that `from_tensor_slices` and `from_tensors` copy to a GPU, which then holds them unused.

The dataset reads from a second copy on the host. Without a GPU nothing is copied, so the same rule predicts it.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from feedbench.observer import patching
from feedbench.worker import tf_compat


class Uploads:
    def __init__(self) -> None:
        self.total_bytes = 0
        self._kept: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        for name in ("from_tensor_slices", "from_tensors"):
            patching.wrap(tf.data.Dataset, name, self._watched)

    @property
    def kept_bytes(self) -> int:
        """The bytes that belong to datasets that still exist."""
        return sum(self._kept.values())

    def _watched(self, make: Callable[..., Any], tensors: Any, name: str | None = None) -> Any:
        dataset = make(tensors, name)
        with contextlib.suppress(tf_compat.Moved):
            if tf.executing_eagerly():
                self._kept[dataset] = size = _bytes_on_gpu(tensors, on_host="CPU" in tf_compat.scope_device())
                self.total_bytes += size
        return dataset


@functools.cache
def uploads() -> Uploads:
    """The first call replaces both functions, for the life of the process."""
    return Uploads()


def _bytes_on_gpu(value: Any, on_host: bool) -> int:
    """Lists are not counted, nor tensors where there is no GPU. Strings and int32 always stay on the host."""
    if isinstance(value, tuple | dict):
        return sum(_bytes_on_gpu(part, on_host) for part in (value.values() if isinstance(value, dict) else value))
    if tf.is_tensor(value):
        on_gpu = "GPU" in getattr(value, "backing_device", "")
        return value.shape.num_elements() * value.dtype.size if on_gpu else 0
    if on_host or not hasattr(value, "__array__"):
        return 0
    array = value.__array__()
    return array.nbytes if array.dtype.kind in "biufc" and array.dtype != "int32" else 0
