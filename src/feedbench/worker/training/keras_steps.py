"""Watches the steps of `evaluate` and `predict`, and ends them early."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from feedbench.worker import tf_compat

STEP_NAMES = {"fit": "train_step", "evaluate": "test_step", "predict": "predict_step"}
_ATTRIBUTES = {"evaluate": ("test_function", "stop_evaluating"), "predict": ("predict_function", "stop_predicting")}


class _Enough(Exception):
    """Keras 2 has no other way to leave these two loops."""


def steps_per_call(model: Any) -> int:
    steps = getattr(model, "steps_per_execution", None)  # Keras 2 holds it in a variable, which may be mirrored.
    return 1 if steps is None else int(tf.convert_to_tensor(steps))


@contextlib.contextmanager
def until_enough(model: Any, loop: str, is_enough: Callable[[], bool]) -> Iterator[dict[str, Any]]:
    """Calls `is_enough` after each step. If Keras 2 is stopped, the block ends, and the dict gets the last `logs`."""
    name, stop = _ATTRIBUTES[loop]
    getattr(model, f"make_{name}")()
    step, can_stop = getattr(model, name), tf_compat.keras_major() >= 3
    last: dict[str, Any] = {}

    def watched_step(*arguments: Any) -> Any:
        logs = step(*arguments)
        if is_enough():
            if not can_stop:
                last["logs"] = logs
                raise _Enough
            setattr(model, stop, True)
        return logs

    setattr(model, name, watched_step)
    try:
        with contextlib.suppress(_Enough):
            yield last
    finally:
        setattr(model, name, step)
