"""Picks the batch out of the variables of a loop, which also hold counters, models and losses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.worker.devices import Devices

ITERATORS = (tf.data.Iterator, tf.distribute.DistributedIterator)


def rows_in(value: Any) -> int | None:
    """The rows of the first array. None if there is no array."""
    if isinstance(value, tuple | list | Mapping):
        parts = value.values() if isinstance(value, Mapping) else value
        return next((rows for part in parts if (rows := rows_in(part)) is not None), None)
    if _is_per_replica(value):
        return sum(rows_in(part) or 0 for part in value.values) or None
    return int(value.shape[0]) if _is_array(value) else None


def batch_in(value: Any, seen: set[int] | None = None) -> Any:
    """Only the arrays, each of them once. None if there is none."""
    seen = set() if seen is None else seen
    if isinstance(value, Mapping):
        return {key: batch for key, part in value.items() if (batch := batch_in(part, seen)) is not None} or None
    if isinstance(value, tuple | list):
        parts = tuple(batch for part in value if (batch := batch_in(part, seen)) is not None)
        return parts[0] if len(parts) == 1 else parts or None
    if id(value) in seen or rows_in(value) is None:
        return None
    seen.add(id(value))
    return tf.concat(value.values, 0) if _is_per_replica(value) else value if tf.is_tensor(value) else np.asarray(value)


def on_device(value: Any, devices: Devices) -> Any:
    """`value` with its arrays on the device. The parts of a distributed batch are there already."""

    def move(leaf: Any) -> Any:
        numeric = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"
        if not (devices.gpu and _is_array(leaf) and (numeric or (tf.is_tensor(leaf) and leaf.dtype != tf.string))):
            return leaf
        with tf.device(devices.first):
            return tf.identity(leaf)

    return tf.nest.map_structure(move, value)


def counted_on(item: Any, steps: int) -> Any:
    """The item that a loop would get that many steps later, if its batch stayed the same."""
    if type(item) is tuple:
        return tuple(counted_on(part, steps) for part in item)
    is_counter = type(item) is int or (isinstance(item, tf.Tensor) and item.shape.rank == 0 and item.dtype.is_integer)
    return item + steps if is_counter else item


class SameBatch:
    """Stands for an iterator that a step gets as an argument."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch

    def __iter__(self) -> "SameBatch":
        return self

    def __next__(self) -> Any:
        return self._batch

    get_next = __next__


def _is_array(value: Any) -> bool:
    is_data = tf.is_tensor(value) or hasattr(value, "__array__")
    return is_data and not hasattr(value, "assign_add") and bool(getattr(value, "shape", None) and len(value.shape))


def _is_per_replica(value: Any) -> bool:
    return isinstance(value, tf.distribute.DistributedValues) and not hasattr(value, "assign_add")
