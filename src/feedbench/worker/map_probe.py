"""Runs a map's function on a sample elements, to find whether it is random and whether it accepts a whole batch."""

import numpy as np
import tensorflow as tf

from feedbench.model.inspection import BATCHING, MapProbe, kinds_after
from feedbench.worker import tf_compat
from feedbench.worker.dataset_graph import DatasetGraph, outputs_from_input
from feedbench.worker.fingerprints import hash_of, leaves_of
from feedbench.worker.tally import size_of

_ELEMENTS = 3
_TRIES = 8
"""With three elements, the chance of missing a 50% random flip is one in two million."""
_SMALL_BYTES = 64 * 1024
"""On larger examples the work outweighs the call, and mapping by batch gains little."""
_KEEP_ELEMENTS = {"map", "shuffle", "repeat", "take", "skip", "prefetch", "options", "shard"}


def probe_map(graph: DatasetGraph, index: int) -> MapProbe | None:
    """Returns None if the map is stateless and cannot be moved after the batch stage."""
    node, dataset = graph.nodes[index], graph.datasets[index]
    after = kinds_after(graph.nodes, index)
    reaches_batch = next((kind for kind in after if kind not in _KEEP_ELEMENTS), None) in BATCHING - {"padded_batch"}
    per_element = reaches_batch and "cache" not in after and not node.python
    if not node.stateful and not per_element:
        return None
    sample = tf_compat.inputs_of(dataset)[0].take(_ELEMENTS).cache()
    elements = list(sample)
    function, traced = tf_compat.map_function(dataset)
    with tf_compat.reusing_traces(dataset):
        results = list(sample.repeat(_TRIES if node.stateful else 1).map(function))
    hashes = [[hash_of(leaf) for leaf in leaves_of(result)] for result in results]
    varied = [
        any(column[row] != column[row % len(elements)] for row in range(len(column)))
        for column in zip(*hashes, strict=True)
    ]
    if any(varied):
        from_input = outputs_from_input(traced)
        return MapProbe(index, True, any(a and b for a, b in zip(varied, from_input, strict=False)), False)
    small = bool(results) and sum(map(size_of, leaves_of((elements[0], results[0])))) <= _SMALL_BYTES
    return MapProbe(index, False, False, per_element and small and _same_by_batch(sample, function))


def _same_by_batch(sample: tf.data.Dataset, function: object) -> bool:
    try:
        singly, together = (
            tf.nest.flatten(next(iter(dataset)), expand_composites=True)
            for dataset in (sample.map(function).batch(_ELEMENTS), sample.batch(_ELEMENTS).map(function))
        )
        return all(
            a.shape == b.shape and (np.allclose(a, b, equal_nan=True) if a.dtype.is_floating else np.array_equal(a, b))
            for a, b in zip(singly, together, strict=True)
        )
    except Exception:  # A function written for one example may fail in any way on a batch.
        return False
