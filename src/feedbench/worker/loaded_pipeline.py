"""Finds and calls the functions that a pipeline names."""

import contextlib
import difflib
import gc
import importlib
import importlib.util
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import tensorflow as tf

from feedbench.model.errors import AbsentTarget, FeedbenchError
from feedbench.model.pipeline import Pipeline
from feedbench.worker import automatic_xla, dataset_record, file_cache, user_code
from feedbench.worker.caches import Caches
from feedbench.worker.devices import Devices, configure
from feedbench.worker.import_redirect import redirect_imports
from feedbench.worker.stopwatch import Stopwatch


class OnlyOneModel(Exception):
    """The model function returns the same model on every call."""


class LoadedPipeline:
    """A pipeline's functions, loaded in this process. Each call runs the user's function again.

    With `default_device`, variables created by the import or the input function go to the device, as on a GPU.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        use_logical_device: bool = False,
        default_device: bool = False,
        shortened_caches: tuple[int, ...] = (),
    ) -> None:
        self.pipeline = pipeline
        os.chdir(pipeline.cwd)
        sys.path[:0] = pipeline.import_paths
        if pipeline.relocated:
            redirect_imports(*pipeline.relocated)
        user_code.name_files_from(pipeline)
        file_cache.protect()
        dataset_record.start()
        self.caches = Caches(shortened_caches)
        self.devices = configure(pipeline.devices, use_logical_device)
        if self.devices.gpu and pipeline.loop != "fit":
            automatic_xla.turn_off()
        self._placing = self.devices.default_for_variables if default_device else contextlib.nullcontext
        # Import before the first op, since a module may set TensorFlow's thread counts.
        with Stopwatch() as self.importing, self.importing.without_compiling(), self._placing():
            self._input = _load(pipeline.input)
            self._model = _load(pipeline.model) if pipeline.model else None
        self.devices.verify()
        self._known_models = _keras_models() if self._model else weakref.WeakSet()
        self.has_one_model = False
        """Whether the model function has returned a model that existed before the call."""

    def input(self) -> Any:
        file_cache.reset()
        with self._placing():
            return _call(self._input, self.pipeline.params, self.devices.first, self.devices)

    def model(self, device: str, unused: bool = False) -> Any:
        """Calls the model function. With `unused`, raises OnlyOneModel unless the model is new."""
        assert self._model
        if unused and self.has_one_model:  # Another call might recompile the model that is training.
            raise OnlyOneModel
        model = _call(self._model, self.pipeline.model_params, device, self.devices)
        if isinstance(model, tf.keras.Model):
            self.has_one_model |= model in self._known_models
            self._known_models.add(model)
        if unused and self.has_one_model:
            raise OnlyOneModel
        return model


def _keras_models() -> "weakref.WeakSet[Any]":
    """The Keras models that exist. The search is fast, since the fork server has frozen TensorFlow's objects."""
    model_type = tf.keras.Model
    return weakref.WeakSet(each for each in gc.get_objects() if issubclass(type(each), model_type))


def _call(function: Callable[..., Any], params: Mapping[str, Any], device: str, devices: Devices) -> Any:
    signature = inspect.signature(function)
    offered = {"device": device, "devices": list(devices.names)}
    keywords = {**{name: value for name, value in offered.items() if name in signature.parameters}, **params}
    try:
        signature.bind(**keywords)
    except TypeError as error:
        name = getattr(function, "__name__", "the function")
        raise AbsentTarget(
            f"cannot call {name}{signature}: {error}. The input function gets `params=` as keywords; "
            "any other parameter but `device` needs a default."
        ) from None
    return function(**keywords)


def _load(target: str) -> Callable[..., Any]:
    where, _, name = target.rpartition(":")
    try:
        module = _import_file(Path(where)) if where.endswith(".py") else importlib.import_module(where)
    except ModuleNotFoundError as error:
        if error.name == "pytest":
            raise FeedbenchError(
                f"{where} imports pytest, which the worker's Python lacks. "
                "Install pytest there, or move the function to a module of its own."
            ) from None
        if error.name and f"{where}.".startswith(f"{error.name}."):
            raise AbsentTarget(f"there is no module {where}. For a file, write {where}.py:{name}.") from None
        raise
    function = getattr(module, name, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        defined = [key for key in defined if not key.startswith("_")]
        close = difflib.get_close_matches(name, defined, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"It defines: {', '.join(defined[:12]) or 'none'}."
        raise AbsentTarget(f"{Path(where).name} has no function {name!r}. {hint}")
    return function


def _import_file(path: Path) -> ModuleType:
    """Imports a file under the name that the user's imports give it, so that sibling and relative imports work."""
    if not path.is_file():
        raise AbsentTarget(f"there is no file {path} on this side. Check the target.")
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path[:0] = [str(root)]
    sys.path.append(str(path.parent))
    name = ".".join(parts)
    if name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name = f"{name}_{len(sys.modules)}"  # Another module has this name, as may happen for data.py.
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
