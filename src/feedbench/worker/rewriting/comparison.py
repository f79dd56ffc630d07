"""Compares the batches of a rewritten pipeline with those of the original."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.model.rewrites import TOLERANCE, Proof
from feedbench.worker.inputs.batch_layout import names_of
from feedbench.worker.inputs.fingerprints import leaves_of
from feedbench.worker.inputs.tally import eager_rows

Pass = Sequence[Any]

_STANDARD_ERRORS = 5.0
_FEWEST_RANDOM_EXAMPLES = 16


def proof_of(old: Sequence[Pass], new: Sequence[Pass], whole: bool) -> Proof:
    """`old` and `new` each hold two passes over the same examples in the same order."""
    random = random_columns(old[0], old[1])
    problem = difference(old[0], new[0], random) or difference(old[1], new[1], random)
    for place in random:
        problem = problem or randomness_difference(old, new, place)
    return Proof(sum(map(eager_rows, old[0])), whole, bool(random), problem)


def difference(old: Pass, new: Pass, leave_out: Collection[int] = ()) -> str | None:
    """Describes the first difference, outside the columns in `leave_out`."""
    if list(map(eager_rows, old)) != list(map(eager_rows, new)):
        return "it gives other batch sizes"
    for before, now in zip(old, new, strict=True):
        if names_of(before) != names_of(now):
            return "it gives other columns"
        for place, (first, second) in enumerate(zip(leaves_of(before), leaves_of(now), strict=True)):
            if place not in leave_out and not _same(first, second):
                return f"it changes the values of {names_of(before)[place]}"
    return None


def random_columns(first: Pass, second: Pass) -> set[int]:
    pairs = (zip(leaves_of(a), leaves_of(b), strict=True) for a, b in zip(first, second, strict=False))
    return {place for pair in pairs for place, (a, b) in enumerate(pair) if not _same(a, b)}


def randomness_difference(old: Sequence[Pass], new: Sequence[Pass], place: int) -> str | None:
    """Each argument holds two passes over the same examples in the same order.

    An example must be as far from itself in the next pass as before, and no farther from the original's.
    """
    name = names_of(old[0][0])[place]
    usual = _distances(old[0], old[1], place)
    if len(usual) < _FEWEST_RANDOM_EXAMPLES:
        return f"there are too few examples to compare the random values of {name}"
    between_passes, to_the_original = _distances(new[0], new[1], place), _distances(old[0], new[0], place)
    if not between_passes.any():
        return f"it gives {name} the same random values in each epoch"
    for distances in (between_passes, to_the_original):
        change = distances - usual
        if abs(change.mean()) > _STANDARD_ERRORS * change.std() / np.sqrt(len(change)) + TOLERANCE * usual.mean():
            return f"it changes how the random values of {name} are distributed"
    return None


def _same(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    parts = (map(np.asarray, tf.nest.flatten(each, expand_composites=True)) for each in (first, second))
    return all(map(_same_array, *parts))


def _same_array(first: Any, second: Any) -> bool:
    narrowed = (first.dtype, second.dtype) == (np.float64, np.float32)
    if first.shape != second.shape or not (narrowed or first.dtype == second.dtype):
        return False
    if first.dtype.kind not in "fc":
        return np.array_equal(first, second)
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=TOLERANCE * largest, equal_nan=True)


def _distances(first: Pass, second: Pass, place: int) -> Any:
    """For each example: the mean difference of its numbers, or whether it differs in another way."""
    distances: list[float] = []
    for batches in zip(first, second, strict=True):
        a, b = (as_dense(leaves_of(batch)[place]) for batch in batches)
        if a.shape != b.shape:
            distances += [1.0] * len(a)
            continue
        apart = (a != b) if a.dtype.kind not in "iuf" else np.abs(a.astype("float64") - b)
        distances += np.nan_to_num(apart.reshape(len(a), -1).mean(axis=1)).tolist()
    return np.array(distances)


def as_dense(leaf: Any) -> Any:
    if isinstance(leaf, tf.SparseTensor):
        leaf = tf.sparse.to_dense(tf.sparse.reorder(leaf))
    return np.atleast_1d(np.asarray(leaf.to_tensor() if isinstance(leaf, tf.RaggedTensor) else leaf))
