"""The hooks for each framework. Each is set when the job imports that framework."""

from __future__ import annotations

import functools

from ..imports import after_import
from ..listener import Observer
from . import keras_hooks, other_hooks, tensorflow_hooks


def install(observer: Observer) -> None:
    installers = {
        "tensorflow": tensorflow_hooks.install,
        "keras": keras_hooks.install,
        "tf_keras": keras_hooks.install,
        **other_hooks.INSTALLERS,
    }
    after_import({name: functools.partial(observer.run, each, observer) for name, each in installers.items()})
