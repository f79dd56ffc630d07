"""Finds how a map of single examples can take a whole batch, with the same meaning.

A function that reduces over its example gives other results for a batch, and a sample may not show that: every image
may have the maximum 255. So the function's graph must show that the examples of a batch do not meet.
"""

import re
from typing import Any

import tensorflow as tf

from feedbench.model.rewrites import VECTORISED
from feedbench.model.stages import BatchForm, Effect
from feedbench.worker import tf_compat
from feedbench.worker.inputs.fingerprints import hash_of, leaves_of
from feedbench.worker.rewriting.comparison import difference
from feedbench.worker.rewriting.effects import nodes_in, op_types
from feedbench.worker.stages.replay import names_in

_OVER_AN_AXIS = {"Sum", "Mean", "Max", "Min", "Prod", "All", "Any", "ArgMax", "ArgMin", "Cumsum", "Cumprod"}
_OVER_AN_AXIS |= {"EuclideanNorm", "ReduceJoin", "ReverseV2"}
_OVER_THE_LAST_AXIS = {"Softmax", "LogSoftmax", "TopKV2"}
_MIXING = re.compile(
    r"(Stateless)?(If|While|Case)|Unique.*|.*Bincount|.*Segment.*|Where|Roll|L2Loss|Histogram.*|.*Sort.*"
)
_BY_POSITION = {"Slice", "Pad", "PadV2", "MirrorPad", "Tile", "Split", "SplitV", "Transpose"}
"""With the numbers of one run, these may leave a batch as it is, and with those of another act on its first axis."""
_OF_THE_SHAPE = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
_POSITIONS = {"StringSplitV2": (0, 2), "StringSplit": (0, 2), "UnicodeDecode": (0,), "StringNGrams": (1,)}
"""These outputs only say where the values of each example are."""
_DRAWN_FOR_EACH_EXAMPLE = {"RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal"}
_ELEMENTWISE = {"Const", "Identity", "Cast", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "Log1p", "Sqrt"}
_COPIES = 32


def batch_form(sample: Any, mapped: Any, effect: Effect) -> BatchForm | None:
    """`mapped` is the map over `sample`, which has a few different examples in memory."""
    function, graph = tf_compat.map_function(mapped)
    specs = tf.nest.flatten((sample.element_spec, mapped.element_spec))
    if not all(isinstance(spec, tf.TensorSpec) for spec in specs) or effect == "state":
        return None
    if not all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(sample.element_spec)):
        return None
    if not _has_static_shapes(graph):
        return None
    vectorised = names_in([VECTORISED])["vectorised"](function)
    forms: tuple[tuple[BatchForm, Any], ...] = (("as is", function), ("vectorised", vectorised))
    for form, of_batch in forms:
        try:
            if effect == "random":
                if form == "vectorised" and _draws_for_each_example(sample, mapped, graph, of_batch):
                    return _looped(form, sample, of_batch)
                continue
            together = sample.batch(_COPIES).map(of_batch)
            if form == "as is" and (_joins_columns(graph) or _mixes_examples(tf_compat.map_function(together)[1])):
                continue
            # Batches of two sizes, since a size that equals one of an example's axes can hide a wrong broadcast.
            if not any(difference(list(mapped.batch(rows)), list(sample.batch(rows).map(of_batch))) for rows in (7, 2)):
                return _looped(form, sample, of_batch)
        except Exception:  # A function written for one example may fail in any way on a batch.
            continue
    return None


def is_elementwise(graph: Any) -> bool:
    arguments = {tensor.op for tensor in tf_compat.graph_arguments(graph)}
    ranks = {tensor.shape.rank for op in _needed_ops(graph) for tensor in op.outputs if op.type != "Const"}
    # An operand of another rank would be broadcast across the examples.
    return (
        None not in ranks
        and not _joins_columns(graph)
        and all(
            op in arguments or (op.type in _ELEMENTWISE and len(set(map(_rank_of_data, op.inputs)) - {None}) <= 1)
            for op in _needed_ops(graph)
        )
    )


def _rank_of_data(tensor: Any) -> int | None:
    """None for a constant."""
    return tensor.shape.rank if tf.get_static_value(tensor) is None else None


def _has_static_shapes(graph: Any) -> bool:
    """Otherwise an example beyond the sample may have a shape that its batch cannot hold, as an image may."""

    def is_pinned(tensor: Any) -> bool:
        """Whether the original fails on an example of any other shape."""
        users = [op for op in tensor.consumers() if op.type not in ("Shape", "Size")]
        return tensor.shape.is_fully_defined() or all(
            op.type in ("EnsureShape", *["Reshape"] * (tensor.shape.rank == 1))
            and op.outputs[0].shape.is_fully_defined()
            if op.type not in ("Cast", "Identity")
            else is_pinned(op.outputs[0])
            for op in users
        )

    return all(is_pinned(tensor) for op in _needed_ops(graph) for tensor in op.outputs)


def _looped(form: BatchForm, sample: Any, of_batch: Any) -> BatchForm:
    graph = tf_compat.map_function(sample.batch(_COPIES).map(of_batch))[1] if form == "vectorised" else None
    return "partly vectorised" if graph and op_types(graph) & {"While", "StatelessWhile"} else form


def _draws_for_each_example(sample: Any, mapped: Any, graph: Any, of_batch: Any) -> bool:
    drawing = {name for name in op_types(graph) if re.search("Random|Rng|Normal|Multinomial|Sample", name)}
    if not drawing <= _DRAWN_FOR_EACH_EXAMPLE:
        return False
    copies = sample.take(1).repeat(_COPIES)
    with tf_compat.reusing_traces(mapped):
        singly = copies.map(tf_compat.map_function(mapped)[0]).batch(_COPIES)
    together = copies.batch(_COPIES).map(of_batch)
    return _varying_columns(singly) == _varying_columns(together)


def _varying_columns(batches: Any) -> list[bool]:
    return [len({hash_of(row) for row in column}) > 1 for column in leaves_of(next(iter(batches)))]


def _joins_columns(graph: Any) -> bool:
    """In another run, the columns may have other ranks, and one would then be broadcast across the examples."""
    columns = {tensor.op: {tensor.ref()} for tensor in tf_compat.graph_arguments(graph)}
    for op in graph.get_operations():
        columns.setdefault(op, set()).update(*(columns.get(tensor.op, ()) for tensor in op.inputs))
    return any(len(columns[op]) > 1 and op.type != "IdentityN" for op in _needed_ops(graph))


def _mixes_examples(graph: Any) -> bool:
    of_examples = {tensor.ref() for tensor in tf_compat.graph_arguments(graph)}
    needed = _needed_ops(graph)
    for op in graph.get_operations():
        if op.type in _OF_THE_SHAPE or not any(tensor.ref() in of_examples for tensor in op.inputs):
            continue
        if op in needed and _op_mixes(op, graph):
            return True
        of_examples |= {each.ref() for place, each in enumerate(op.outputs) if place not in _POSITIONS.get(op.type, ())}
    return False


def _op_mixes(op: Any, graph: Any) -> bool:
    rank = op.inputs[0].shape.rank
    if op.type in _OVER_AN_AXIS:
        axes = tf.get_static_value(op.inputs[1])
        return axes is None or not rank or any(axis % rank == 0 for axis in axes.ravel())
    if op.type in _OVER_THE_LAST_AXIS:
        return (rank or 0) < 2
    if op.type == "StridedSlice":
        whole = op.get_attr("begin_mask") & op.get_attr("end_mask") & ~op.get_attr("shrink_axis_mask")
        strides = tf.get_static_value(op.inputs[3])
        return not (op.get_attr("ellipsis_mask") & 1 or (whole & 1 and strides is not None and strides[0] == 1))
    if op.type in _BY_POSITION:
        return True
    if op.type.endswith("PartitionedCall"):
        inner = {node.op for node in nodes_in(graph)}
        return any(name in _OVER_AN_AXIS | _OVER_THE_LAST_AXIS or _MIXING.fullmatch(name) for name in inner)
    return bool(_MIXING.fullmatch(op.type))


def _needed_ops(graph: Any) -> set[Any]:
    """Those that the results are computed from, which leaves out assertions."""
    needed: set[Any] = set()
    waiting = [tensor.op for tensor in graph.outputs]
    while waiting:
        if (op := waiting.pop()) not in needed:
            needed.add(op)
            waiting += [tensor.op for tensor in op.inputs]
    return needed
