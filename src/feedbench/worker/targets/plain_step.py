"""A function that is one training step, in place of a Keras model."""

import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from feedbench.observer import patching


def is_step(function: Callable[..., Any], loop: str) -> bool:
    """Whether the target is the step itself, and not a function that returns a model or a step."""
    looks_like_one = "step" in getattr(function, "__name__", "") or hasattr(function, "python_function")
    return bool(_required(function)) and (looks_like_one or loop == "step")


class PlainStep:
    run_eagerly = True
    """The function is called as it is: only its own `tf.function` compiles it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._unpacks = len(_required(function)) != 1

    def train_step(self, batch: Any) -> None:
        if self._unpacks and isinstance(batch, tuple):
            self._function(*batch)
        else:
            self._function(batch)

    def takes_eager_gradients(self, batch: Any) -> bool:
        eager = []

        def watched(gradient: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            eager.append(tf.executing_eagerly())
            return gradient(*arguments, **keywords)

        with patching.wrapped(tf.GradientTape, "gradient", watched):
            self.train_step(batch)
        return any(eager)


def _required(function: Callable[..., Any]) -> list[str]:
    return [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        and name not in ("device", "devices")
    ]
