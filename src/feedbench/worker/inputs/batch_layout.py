"""The columns, types and shapes of the batches that a step gets."""

from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.model.inspection import Batches, Column
from feedbench.model.pipeline import ARRAY_NAMES
from feedbench.worker.inputs.tally import rows_of, size_of


class BatchLayout:
    def __init__(self) -> None:
        self.first: Any = None
        self._rows: list[int] = []
        self._shapes: set[tuple[tuple[int | None, ...], ...]] = set()
        self._bytes: Any = 0

    @property
    def count(self) -> int:
        return len(self._rows)

    def add(self, batch: Any) -> None:
        if not self._rows:
            self.first = batch
        leaves = tf.nest.flatten(batch)
        self._rows.append(int(rows_of(batch)))
        self._shapes.add(tuple(tuple(leaf.shape) for leaf in leaves))
        self._bytes = self._bytes + np.array([size_of(leaf) for leaf in leaves])

    def summary(self, static_rows: bool) -> Batches:
        columns, specs = [], []
        for index, (name, leaf) in enumerate(zip(names_of(self.first), tf.nest.flatten(self.first), strict=True)):
            seen = {shapes[index][1:] for shapes in self._shapes}
            dense = isinstance(leaf, tf.Tensor) and bool(leaf.shape.rank)
            columns.append(Column(name, leaf.dtype.name, int(self._bytes[index]), dense, len(seen) == 1))
            sizes = [axis[0] if len(set(axis)) == 1 else None for axis in zip(*seen, strict=False)]
            specs.append(_Code(f"tf.TensorSpec({[None, *sizes]}, tf.{leaf.dtype.name})"))
        return Batches(
            count=self.count,
            columns=tuple(columns),
            rows=self._rows[0],
            even=len(set(self._rows[:-1])) <= 1 and self._rows[-1] <= self._rows[0],
            static_rows=static_rows,
            shapes=len(self._shapes),
            is_tuple=type(self.first) is tuple,
            parts=len(self.first) if type(self.first) is tuple else 1,
            signature=repr(tf.nest.pack_sequence_as(self.first, specs)),
        )


def names_of(batch: Any) -> list[str]:
    """The Keras name of each leaf, such as `x['age']` or `y`, in the order of `tf.nest.flatten`."""
    parts = batch if isinstance(batch, tuple) and len(batch) <= len(ARRAY_NAMES) else (batch,)
    return [name for label, part in zip(ARRAY_NAMES, parts, strict=False) for name in _names(label, part)]


def _names(label: str, part: Any) -> list[str]:
    if not tf.nest.is_nested(part):
        return [label]
    keys = sorted(part) if isinstance(part, dict) else range(len(part))
    return [name for key in keys for name in _names(f"{label}[{key!r}]", part[key])]


class _Code:
    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text
