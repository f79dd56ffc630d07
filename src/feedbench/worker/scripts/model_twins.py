"""Lends a script's one model to several loops, each of which changes the step of the model that it gets."""

import types
from typing import Any

import tensorflow as tf

from feedbench.model.pipeline import KERAS_LOOPS
from feedbench.worker import tf_compat
from feedbench.worker.training.keras_steps import STEP_NAMES

_TRACED = ("train_function", "test_function", "predict_function")
_REPLACED = (*STEP_NAMES, *STEP_NAMES.values())

_lent: dict[int, tuple[Any, dict[str, Any]]] = {}
"""Each model with the methods that its script has replaced, by the model's id."""


def lend(model: Any, loop: str) -> Any:
    """The model itself, and from then on twins of it. Each has untraced steps."""
    is_new = id(model) not in _lent
    _, own = _lent.setdefault(
        id(model), (model, {name: vars(model)[name] for name in _REPLACED if name in vars(model)})
    )
    # A twin cannot build the layers for its original. A model such as a GAN trains without ever being built.
    has_run = any(getattr(model, name, None) for name in _TRACED)
    lent = model if is_new or not (model.built or has_run) else tf_compat.twin_of(model)
    for name in _REPLACED:
        vars(lent).pop(name, None)
    vars(lent).update(own, **dict.fromkeys(_TRACED))
    # The script has already run a subclass's own method, up to its call of Keras's.
    if loop in KERAS_LOOPS and getattr(type(lent), loop) is not getattr(tf.keras.Model, loop):
        vars(lent)[loop] = types.MethodType(getattr(tf.keras.Model, loop), lent)
    return lent
