"""Adds up batches: their examples, bytes, placement and checksum."""

import time
import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.worker.devices import Devices
from feedbench.worker.inputs import device_axis

_KEPT_BATCHES = 16
_HOST_TYPES = {tf.string: "text", tf.int32: "int32"}
"""Strings never leave the host, and TensorFlow keeps int32 there too."""
_LARGE_SHARE = 0.5


class Tally:
    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self.last_at = 0.0
        self.steps = self.examples = self.bytes = self.on_device = 0
        self.sums = np.zeros(3)
        self._sizes: list[tuple[int, int]] = []
        """The bytes and the rows of each batch."""
        self._kept: dict[int, Any] = {}

    def add(self, batch: Any) -> None:
        leaves = tf.nest.flatten(batch, expand_composites=True)
        size = 0
        for leaf in leaves:
            values = np.asarray(leaf)
            if leaf.dtype == tf.string:
                texts = [leaf.numpy()] if values.ndim == 0 else values.ravel()
                size += sum(map(len, texts))
                values = np.array([zlib.crc32(text) / 2**32 for text in texts])
            else:
                size += values.nbytes
            self._add_to_checksum(values)
        movable = [leaf for leaf in leaves if leaf.dtype not in _HOST_TYPES] or leaves
        self.on_device += (self._devices.gpu or self._devices.logical) and all(
            self._devices.name_of(leaf.backing_device) for leaf in movable
        )
        self.steps += 1
        self.bytes += size
        rows = eager_rows(batch)
        self.examples += rows
        self._sizes.append((size, rows))
        self.last_at = time.monotonic()
        if len(self._kept) < _KEPT_BATCHES:
            self._kept.setdefault(size, batch)

    def _add_to_checksum(self, values: Any) -> None:
        """Sums in float32, as models use it, so that a cast from float64 does not count as different data."""
        with np.errstate(all="ignore"):
            flat = np.abs(values) if values.dtype.kind == "c" else values
            flat = flat.astype(np.float32, copy=False).ravel()
            sums = _sums(flat)
            self.sums += sums if np.isfinite(sums).all() else _sums(flat[np.abs(flat) < 1e18])

    def variation(self, ended: bool) -> float:
        """The relative standard deviation of the batches' bytes or rows. The input's last batch may be short."""
        sizes = np.array(self._sizes[:-1] if ended else self._sizes, float)
        return float(max(sizes.std(axis=0, ddof=1) / np.maximum(sizes.mean(axis=0), 1))) if len(sizes) > 1 else 0.0

    def host_types(self) -> tuple[str, ...]:
        leaves = tf.nest.flatten(self.typical_batch(), expand_composites=True)
        sizes = [(leaf.dtype, size_of(leaf)) for leaf in leaves]
        large = _LARGE_SHARE * sum(size for _, size in sizes)
        return tuple(
            name for kind, name in _HOST_TYPES.items() if sum(size for dtype, size in sizes if dtype == kind) > large
        )

    def typical_batch(self) -> Any:
        median = np.median([size for size, _ in self._sizes])
        return self._kept[min(self._kept, key=lambda size: abs(size - median))]


def size_of(leaf: Any) -> int:
    parts = tf.nest.flatten(leaf, expand_composites=True)
    return sum(
        sum(map(len, np.asarray(part, object).ravel()))
        if part.dtype == tf.string
        else part.shape.num_elements() * part.dtype.size
        for part in parts
    )


def eager_rows(batch: Any) -> int:
    shape = tf.nest.flatten(batch)[0].shape
    if device_axis.leads(batch):
        return int(shape[0] * shape[1])
    return int(shape[0] or 0) if len(shape) else 1


def rows_of(batch: Any) -> Any:
    leaf = tf.nest.flatten(batch)[0]
    if leaf.shape.rank == 0 or (leaf.shape.rank and leaf.shape[0] is not None):
        return tf.constant(leaf.shape[0] if leaf.shape.rank else 1, tf.int64)
    if isinstance(leaf, tf.RaggedTensor):
        return leaf.nrows(tf.int64)
    return leaf.dense_shape[0] if isinstance(leaf, tf.SparseTensor) else tf.shape(leaf, tf.int64)[0]


def _sums(flat: Any) -> Any:
    return np.array([part.sum(dtype=np.float64) for part in (flat, np.abs(flat), np.square(flat))])
