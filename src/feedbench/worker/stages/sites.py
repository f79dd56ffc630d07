"""Records where the user's code compiles a model and makes a `PyDataset`."""

import inspect
from typing import Any

import tensorflow as tf

from feedbench.model.stages import Site
from feedbench.observer import patching
from feedbench.worker import user_code

_compiled: dict[int, Site | None] = {}
_made: dict[int, Site | None] = {}


def start() -> None:
    def compile(compile_model: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        _compiled[id(model)] = user_code.direct_site(inspect.currentframe())
        return compile_model(model, *arguments, **keywords)

    def new(allocate: Any, kind: type, *_: Any, **__: Any) -> Any:
        sequence = allocate(kind)
        _made[id(sequence)] = user_code.direct_site(inspect.currentframe())
        return sequence

    patching.wrap(tf.keras.Model, "compile", compile)
    patching.wrap(tf.keras.utils.Sequence, "__new__", new)


def compile_site(model: Any) -> Site | None:
    return _compiled.get(id(model))


def sequence_site(sequence: Any) -> Site | None:
    return _made.get(id(sequence))
