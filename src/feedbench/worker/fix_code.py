"""Runs the code of a fix exactly as it is printed, on the user's input and model."""

import contextlib
import dataclasses
import tempfile
from typing import Any

import tensorflow as tf

from feedbench.model.pipeline import ARRAY_NAMES, Pipeline
from feedbench.worker import loops
from feedbench.worker.inputs import Input
from feedbench.worker.pacer import Loop, Pacer, Scope


def apply_fix(pipeline: Pipeline, source: Input, model: Any, placed: Scope) -> tuple[Input, Loop | None]:
    """Returns the input after the fix, and the fix's own training loop if it has one."""
    names: dict[str, Any] = {"__name__": "pasted", "tf": tf, "model": model}
    names |= (
        dict(zip(ARRAY_NAMES, source.value, strict=False)) if source.kind == "arrays" else {"dataset": source.value}
    )
    # AutoGraph reads a function's source from its file. The file is removed with the worker's folder.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="remedy", suffix=".py", delete=False) as file:
        file.write(pipeline.pasted)
    # A loop's variables belong on the device, as they are by default with a GPU. A dataset's stages do not.
    with placed() if pipeline.pasted_loop else contextlib.nullcontext():
        exec(compile(pipeline.pasted, file.name, "exec"), names)
    if names.get("dataset", source.value) is not source.value:
        source = Input(names["dataset"], dataclasses.replace(pipeline, batch_size=None))

    def train(pacer: Pacer) -> None:
        with placed():
            names["train_epoch"]()

    return source, loops.by_epoch(train) if pipeline.pasted_loop else None
