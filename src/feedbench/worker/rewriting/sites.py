"""Records where the user's code compiles a model and makes a `PyDataset`."""

import functools
import inspect
from typing import Any

import tensorflow as tf

from feedbench.model.stages import Site
from feedbench.worker import user_code

_compiled: dict[int, Site | None] = {}
_made: dict[int, Site | None] = {}


@functools.cache
def start() -> None:
    compile_model = tf.keras.Model.compile

    @functools.wraps(compile_model)
    def compile(model: Any, *arguments: Any, **keywords: Any) -> Any:
        _compiled[id(model)] = user_code.direct_site(inspect.currentframe())
        return compile_model(model, *arguments, **keywords)

    def new(kind: type, *_: Any, **__: Any) -> Any:
        sequence: Any = object.__new__(kind)
        _made[id(sequence)] = user_code.direct_site(inspect.currentframe())
        return sequence

    tf.keras.Model.compile = compile
    tf.keras.utils.Sequence.__new__ = staticmethod(new)


def compile_site(model: Any) -> Site | None:
    return _compiled.get(id(model))


def sequence_site(sequence: Any) -> Site | None:
    return _made.get(id(sequence))
