"""The batch of a loop that draws from no hooked iterator, such as one that slices arrays: what its step is given."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.worker import tf_compat


def arrays_in(values: Iterable[Any]) -> tuple[Any, ...]:
    """Each of them once."""
    found = {id(each): each for value in values for each in _leaves(value) if _is_array(each)}
    return tuple(each if tf.is_tensor(each) else np.asarray(each) for each in found.values())


class EagerInputs:
    """An eager step has no arguments. It gets the arrays that the round has made, and those that it converts."""

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame
        self._before: dict[str, Any] = {}
        self._found: list[Any] = []
        self._watching = contextlib.ExitStack()

    def step_began(self) -> None:
        changed = (value for name, value in self._frame.f_locals.items() if self._before.get(name) is not value)
        self._found = [each for each in arrays_in(changed) if not _may_be_row_numbers(each)]
        self._watching.enter_context(tf_compat.watching_conversions(lambda value, _: self._converted(value)))

    def round_ended(self) -> tuple[Any, ...]:
        self._watching.close()
        found, self._found, self._before = self._found, [], dict(self._frame.f_locals)
        arrays = arrays_in(found)
        # Ops also get axes and shapes as arrays.
        largest = max(arrays, key=lambda each: np.prod([size or 1 for size in each.shape]), default=None)
        return tuple(each for each in arrays if largest is not None and each.shape[0] == largest.shape[0])

    def _converted(self, *values: Any) -> None:
        self._found += [each for each in values if isinstance(each, np.ndarray)]


def _may_be_row_numbers(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype.kind in "iu"


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(part)
    else:
        yield value


def _is_array(value: Any) -> bool:
    is_data = isinstance(value, tf.Tensor | tf.RaggedTensor) or (
        hasattr(value, "__array__") and not tf.is_tensor(value)
    )
    has_rows = is_data and not hasattr(value, "assign_add") and bool(len(getattr(value, "shape", ())))
    return has_rows and not (tf.is_tensor(value) and value.dtype in (tf.resource, tf.variant))
