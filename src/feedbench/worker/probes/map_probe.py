"""Finds whether a map's function is random, and whether it draws its random numbers only while it is traced."""

from typing import Any

import tensorflow as tf

from feedbench.model.inspection import MapProbe
from feedbench.worker import tf_compat
from feedbench.worker.inputs.fingerprints import hash_of, leaves_of
from feedbench.worker.rewriting.effects import RandomGenerators, nodes_in
from feedbench.worker.stages import dataset_record
from feedbench.worker.stages.dataset_graph import DatasetGraph, outputs_from_input

_ELEMENTS = 3
_TRIES = 8
"""With three elements, the chance of missing a 50% random flip is one in two million."""
_TRACES = 12


def probe_map(graph: DatasetGraph, index: int) -> MapProbe:
    node, dataset = graph.nodes[index], graph.datasets[index]
    frozen = _draws_when_traced(dataset)
    if not node.stateful:
        return MapProbe(index, False, False, frozen)
    sample = tf_compat.inputs_of(dataset)[0].take(_ELEMENTS).cache()
    elements = list(sample)
    function, traced = tf_compat.map_function(dataset)
    with tf_compat.reusing_traces(dataset):
        results = list(sample.repeat(_TRIES).map(function))
    hashes = [[hash_of(leaf) for leaf in leaves_of(result)] for result in results]
    varied = [
        any(column[row] != column[row % len(elements)] for row in range(len(column)))
        for column in zip(*hashes, strict=True)
    ]
    augments = any(a and b for a, b in zip(varied, outputs_from_input(traced), strict=False))
    return MapProbe(index, any(varied), augments, frozen)


def _draws_when_traced(dataset: Any) -> bool:
    """Whether tracing uses a random generator of Python or NumPy, and the graph then depends on what it gave."""
    call, function = dataset_record.call_of(dataset), tf_compat.map_function(dataset)[0]
    if not (call and call.site):
        return False
    function = getattr(function, "python_function", function)
    source, generators = tf_compat.inputs_of(dataset)[0], RandomGenerators()

    def trace() -> list[tuple[str, bytes]]:
        graph = tf_compat.map_function(source.map(function))[1]
        # An op's name and seed may differ without any effect, and Keras draws the seed of a random layer.
        constants = (node for node in nodes_in(graph) if "seed" not in node.name.lower())
        return [(node.op, node.attr["value"].SerializeToString() if node.op == "Const" else b"") for node in constants]

    try:
        first = trace()
        return generators.have_moved() and any(trace() != first for _ in range(_TRACES))
    except (ValueError, TypeError, NameError, AttributeError, LookupError, tf.errors.OpError):
        return False  # The variables that the function reads have changed since it was first traced.
