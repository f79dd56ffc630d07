"""Runs the code of a fix exactly as it is printed, on the user's input and model."""

import contextlib
import copy
import dataclasses
from typing import Any

from feedbench.model.pipeline import ARRAY_NAMES, Pipeline
from feedbench.worker.inputs.kinds import Input
from feedbench.worker.stages.replay import run_code
from feedbench.worker.training import loops
from feedbench.worker.training.pacer import Loop, Pacer, Scope


def apply_fix(pipeline: Pipeline, source: Input, model: Any, placed: Scope) -> tuple[Input, Loop | None]:
    """Returns the input after the fix, and the fix's own training loop if it has one."""
    given = dict(zip(ARRAY_NAMES, source.value, strict=False)) if source.kind == "arrays" else {"dataset": source.value}
    given["validation_data"] = source.keywords.get("validation_data")
    if source.kind == "sequence":  # The trials of a script share its objects, and a fix may set their attributes.
        given["dataset"] = copy.copy(source.value)
    with placed() if pipeline.pasted_on_device else contextlib.nullcontext():
        names = run_code(pipeline.pasted, {"model": model, **given})
    if names["validation_data"] is not None:
        source.keywords["validation_data"] = names["validation_data"]
    if names.get("dataset", source.value) is not source.value:
        source = Input(names["dataset"], dataclasses.replace(pipeline, batch_size=None), source.keywords)

    def train(pacer: Pacer) -> None:
        with placed():
            names["train_epoch"]()

    return source, loops.by_epoch(train) if pipeline.pasted_loop else None
