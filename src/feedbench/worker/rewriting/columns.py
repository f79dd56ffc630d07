"""Which columns of an element a filter reads, and which a map passes on as they are."""

from typing import Any

import tensorflow as tf

from feedbench.worker import tf_compat


def read_by(graph: Any, spec: Any) -> tuple[str, ...]:
    names, arguments = _names(spec), tf_compat.graph_arguments(graph)
    if len(names) != len(arguments):  # A ragged or sparse column.
        return ("?",)
    return tuple(name for name, argument in zip(names, arguments, strict=True) if argument.consumers())


def passed_on_by(graph: Any, before: Any, after: Any) -> tuple[str, ...]:
    inputs, outputs = tf_compat.graph_arguments(graph), graph.outputs
    if (len(_names(before)), len(_names(after))) != (len(inputs), len(outputs)):
        return ()
    given = dict(zip(_names(before), inputs, strict=True))
    return tuple(
        name for name, output in zip(_names(after), outputs, strict=True) if _origin(output) is given.get(name)
    )


def _origin(tensor: Any) -> Any:
    return _origin(tensor.op.inputs[0]) if tensor.op.type == "Identity" else tensor


def _names(spec: Any) -> list[str]:
    """A name holds the length of each tuple on its way, since a function unpacks those."""
    if not tf.nest.is_nested(spec):
        return [""]
    if isinstance(spec, dict):
        return [f"[{key!r}]{rest}" for key in sorted(spec) for rest in _names(spec[key])]
    return [f"[{index} of {len(spec)}]{rest}" for index, part in enumerate(spec) for rest in _names(part)]
