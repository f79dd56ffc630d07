"""Keras 3 turns XLA on by itself where there is a GPU, but only `fit` uses that setting."""

import inspect
from typing import Any

import tensorflow as tf

from feedbench.worker import patching


def turn_off() -> None:
    """For the rest of the process, `jit_compile` is true only for a model whose code asks for XLA."""
    signature = inspect.signature(tf.keras.Model.compile)

    def as_asked(compile_model: Any, *arguments: Any, **keywords: Any) -> Any:
        call = signature.bind(*arguments, **keywords)
        call.apply_defaults()
        if call.arguments["jit_compile"] == "auto":
            call.arguments["jit_compile"] = False
        return compile_model(*call.args, **call.kwargs)

    patching.wrap(tf.keras.Model, "compile", as_asked)
