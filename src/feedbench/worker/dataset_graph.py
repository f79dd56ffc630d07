"""The stages of a `tf.data.Dataset`, read from its objects. TensorFlow has no public way to walk them."""

import re
from typing import Any

import tensorflow as tf

from feedbench.core.inspection import BATCHING, Node, kinds_after

_MOST_NODES = 300
_READERS = {"tfrecord", "text_line", "fixed_length_record", "csv"}
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class DatasetGraph:
    """`nodes[i]` describes `datasets[i]`. The last stage comes first."""

    def __init__(self, dataset: Any) -> None:
        self.datasets: list[Any] = []
        nodes: list[Node] = []
        waiting: list[tuple[Any, int | None]] = [(dataset, None)]
        while waiting:
            current, consumer = waiting.pop()
            if len(nodes) == _MOST_NODES:
                raise ValueError(f"the dataset has more than {_MOST_NODES} stages")
            nodes.append(_describe(current, consumer))
            self.datasets.append(current)
            if nodes[-1].kind not in ("generator", "files"):
                waiting += [(source, len(nodes) - 1) for source in reversed(current._inputs())]
        self.nodes = tuple(nodes)

    def inputs_of(self, index: int) -> list[int]:
        return [other for other, node in enumerate(self.nodes) if node.consumer == index]

    def one_pass(self) -> int:
        """The stage that an endless `repeat` repeats, else the last."""
        index = found = 0
        while len(inputs := self.inputs_of(index)) == 1:
            if self.nodes[index].kind == "repeat" and self.nodes[index].count == -1:
                found = inputs[0]
            index = inputs[0]
        return found

    def gives_batches(self, index: int) -> bool:
        following = (kind for kind in kinds_after(self.nodes, index) if kind in BATCHING or kind == "unbatch")
        return next(following, "unbatch") == "unbatch"


def outputs_from_input(function: Any) -> list[bool]:
    """For each flat output of a stage's function, whether it is computed from the element."""
    graph = function.function.graph
    reached = {tensor.op for tensor in _arguments(graph)}
    waiting = list(reached)
    while waiting:
        following = {user for output in waiting.pop().outputs for user in output.consumers()} - reached
        reached |= following
        waiting += following
    return [output.op in reached for output in graph.outputs]


def _arguments(graph: Any) -> list[Any]:
    return graph.inputs[: len(graph.inputs) - len(graph.internal_captures)]


def _describe(dataset: Any, consumer: int | None) -> Node:
    name = re.sub(r"^_|Parallel|Dataset|V\d$", "", type(dataset).__name__)
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    function = getattr(dataset, "_map_func", None)
    operations = function.function.graph.get_operations() if function else []
    types = {operation.type for operation in operations}
    if kind == "flat_map" and "GeneratorDataset" in types and int(dataset._input_dataset.cardinality()) == 1:
        kind = "generator"
    shuffles = any(name.startswith("Shuffle") and "Dataset" in name for name in types)
    if kind.startswith("shuffle"):
        shuffles = _number(dataset._buffer_size) != 1
    predicate = getattr(dataset, "_predicate", None)
    return Node(
        kind="files" if kind in _READERS else kind,
        consumer=consumer,
        length=int(dataset.cardinality()),
        function=getattr(getattr(function, "_func", None), "__name__", ""),
        count=_number(getattr(dataset, "_count", None)),
        shuffles=shuffles,
        reshuffles=shuffles and getattr(dataset, "_reshuffle_each_iteration", True) is not False,
        stateful=bool(types & _PYTHON_OPS)
        or any(op._is_stateful for op in (predicate.function.graph.get_operations() if predicate else operations)),
        python=bool(types & _PYTHON_OPS) or "GeneratorDataset" in types,
        ignores_input=function is not None
        and not any(each.consumers() for each in _arguments(function.function.graph)),
    )


def _number(value: Any) -> int | None:
    known = None if value is None else tf.get_static_value(value)
    return None if known is None else int(known)
