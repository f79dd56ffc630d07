"""Reads each stage's time, buffer and tuned value from the model that tf.data keeps for AUTOTUNE."""

from __future__ import annotations

import re
import sys
import weakref
from typing import Any, Mapping

MOST_STAGES = 1000
_KEPT = 8
"""A sample holds this many of the slowest stages, as many of the fullest, and as many that AUTOTUNE has tuned."""
_READERS = {"tfrecord", "text_line", "fixed_length_record", "csv"}
_NO_ITERATOR = "TensorFlow shows the stages only of a tf.data iterator that no distribution strategy holds"


def kind_of(dataset: Any) -> str:
    """As the method that made the stage: `map`, `copy_to_device`. A reader is `files`."""
    name = re.sub(r"^_|Parallel|Dataset|V\d$", "", type(dataset).__name__)
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return "files" if kind in _READERS else kind


class Stages:
    """The stages of one activity, over all of its iterators."""

    def __init__(self, has_iterator: bool) -> None:
        self.problem = "each iterator ended before its stages were read" if has_iterator else _NO_ITERATOR
        """Why there are none."""
        self.paths: list[tuple[str, ...]] = []
        """Each stage by the names from the last stage to it. `Map 1` is the second input of the stage before it."""
        self.nodes: list[list[Any]] = []
        """The dataset as it was built: kind, consumer, function and line."""
        self.batches = 0
        """Those during which the stages were read."""
        self._numbers: dict[tuple[str, ...], int] = {}
        self._figures: dict[int, list[float]] = {}
        self._iterator: Any = lambda: None
        self._seen: dict[int, tuple[int, int]] = {}
        self._has_failed = False

    def sample(self) -> list[list[float]]:
        """For the stages that matter: the number, the seconds so far, the buffered bytes, and the parameters."""
        figures = self._figures
        slowest, fullest = (sorted(figures, key=lambda each: -figures[each][place])[:_KEPT] for place in (0, 1))
        tuned = [number for number in figures if figures[number][3]][:_KEPT]
        kept = {*slowest, *tuned, *(number for number in fullest if figures[number][1])}
        return [[number, round(figures[number][0], 6), *figures[number][1:]] for number in sorted(kept)]

    def read(self, iterator: Any, lines: Mapping[Any, str]) -> None:
        if self._has_failed:
            return
        tf = sys.modules["tensorflow"]
        try:
            model = tf.data.experimental.get_model_proto(iterator)
        except (AttributeError, tf.errors.OpError) as error:
            self._has_failed = isinstance(error, AttributeError)
            old = f"TensorFlow {tf.__version__} does not show the stages of a running pipeline"
            self.problem = old if self._has_failed else "tf.data's autotuning is off, or had not begun"
            return
        if not model.nodes:
            return
        if self._iterator() is not iterator:
            self._iterator, self._seen = weakref.ref(iterator), {}
            self.nodes = self.nodes or _nodes_of(iterator._dataset, lines)
        self._add(model)

    def _add(self, model: Any) -> None:
        earlier, self._seen, self.problem = self._seen, {}, ""
        for figures in self._figures.values():
            figures[1] = 0
        root = model.nodes[model.output]
        self.batches += root.num_elements - earlier.get(root.id, (0, 0))[1]
        waiting: list[tuple[Any, tuple[str, ...]]] = [(root, ())]
        while waiting and len(self._seen) < MOST_STAGES:
            node, path = waiting.pop()
            self._seen[node.id] = node.processing_time, node.num_elements
            if path and (path in self._numbers or len(self.paths) < MOST_STAGES):
                figures = self._figures.setdefault(self._number(path), [0.0, 0, 1, 0])
                figures[0] += max(0, node.processing_time - earlier.get(node.id, (0, 0))[0]) / 1e9
                figures[1] += max(0, node.buffered_bytes)
                for each in node.parameters:
                    figures[2] = max(1, int(each.state_value)) if each.name == "parallelism" else figures[2]
                    figures[3] = int(each.state_value) if each.tunable and each.state_value > 0 else figures[3]
            # The branches of an interleave come and go, and count as one.
            is_dynamic = node.name.rstrip("V1234").endswith(("Interleave", "FlatMap", "Repeat"))
            for place, number in reversed(list(enumerate(each for each in node.inputs if each in model.nodes))):
                child, branch = model.nodes[number], min(place, 1) if is_dynamic else place
                waiting.append((child, (*path, f"{child.name} {branch * ('Repeat' not in node.name)}")))

    def _number(self, path: tuple[str, ...]) -> int:
        if path not in self._numbers:
            self._numbers[path] = len(self.paths)
            self.paths.append(path)
        return self._numbers[path]

    def table(self) -> list[list[Any]]:
        """The name of each stage, and the number of the stage that it feeds."""
        return [[path[-1].split()[0], self._numbers.get(path[:-1])] for path in self.paths]


def _nodes_of(dataset: Any, lines: Mapping[Any, str]) -> list[list[Any]]:
    nodes: list[list[Any]] = []
    waiting: list[tuple[Any, int | None]] = [(dataset, None)]
    while waiting and len(nodes) < MOST_STAGES:
        current, consumer = waiting.pop()
        function = getattr(getattr(getattr(current, "_map_func", None), "_func", None), "__name__", "")
        kind = "generator" if function == "flat_map_fn" else kind_of(current)
        nodes.append([kind, consumer, function, lines.get(current, "")])
        if kind not in ("generator", "files"):
            waiting += [(source, len(nodes) - 1) for source in reversed(current._inputs())]
    return nodes
