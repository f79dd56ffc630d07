"""Finds a validation that reads its repeating data set more than once."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.model.inspection import ValidationOverrun
from feedbench.worker.inputs.bounded_read import BoundedRead
from feedbench.worker.inputs.tally import eager_rows
from feedbench.worker.stages.dataset_graph import DatasetGraph


def validation_overrun(keywords: Mapping[str, Any], seconds: float) -> ValidationOverrun | None:
    dataset, steps = keywords.get("validation_data"), keywords.get("validation_steps")
    if not (steps and isinstance(dataset, tf.data.Dataset)):
        return None
    graph = DatasetGraph(dataset)
    if not (index := graph.one_pass()):
        return None
    rows = 1 if graph.gives_batches(index) else eager_rows(next(iter(dataset)))
    length = graph.nodes[index].length
    if length < 0:
        reading = BoundedRead(seconds)
        length = sum(1 for _ in reading.of(graph.datasets[index].take(steps * rows)))
        if not reading.ended:
            raise FeedbenchError(f"a pass over the validation set takes over {seconds:g} s")
    return ValidationOverrun(steps, length / rows) if 0 < length < steps * rows else None
