"""Describes the data that a call receives, in numbers that rounding hardly changes."""

import functools
import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.model.whole_run import Pass, Received
from feedbench.worker.inputs.fingerprints import leaves_of
from feedbench.worker.rewriting.comparison import as_dense

_MOST_EXAMPLES = 20_000


def received(dataset: Any, batches: int) -> Received:
    """One iterator reads both passes, since a global seed makes each new one repeat its random numbers."""
    passes: list[list[list[Any]]] = []
    for index, batch in dataset.take(batches + 1).enumerate().repeat(2):
        if int(index) == 0:
            passes.append([])
        passes[-1].append([_numbers(leaf) for leaf in leaves_of(batch)])
    first, second = (*passes, [], [])[:2]
    sizes = tuple(len(batch[0]) for batch in first)
    is_complete = len(first) <= batches and sum(sizes) <= _MOST_EXAMPLES
    layout = str(tf.nest.map_structure(_layout_of, dataset.element_spec))
    return Received(layout, int(dataset.cardinality()), sizes, is_complete, _columns(first), _columns(second))


def _layout_of(spec: Any) -> str:
    return f"{getattr(getattr(spec, 'dtype', None), 'name', '')}{getattr(getattr(spec, 'shape', None), 'rank', '')}"


def _columns(batches: list[list[Any]]) -> Pass:
    return tuple(tuple(np.concatenate(column)[:_MOST_EXAMPLES].tolist()) for column in zip(*batches, strict=True))


def _numbers(leaf: Any) -> Any:
    """A weighted sum for each row, to which padding adds nothing."""
    values = as_dense(leaf)
    if values.dtype.kind in "OS":
        values = np.array([zlib.crc32(each) / 2**32 for each in values.ravel()]).reshape(values.shape)
    rows = np.nan_to_num(np.real(values).astype("float64"), posinf=1e9, neginf=-1e9).reshape(
        len(values), -1 if values.size else 0
    )
    return rows @ _weights(1 << rows.shape[1].bit_length())[: rows.shape[1]]


@functools.cache
def _weights(count: int) -> Any:
    return np.random.default_rng(0).uniform(0.5, 1.5, count)
