"""Runs a function as soon as the job itself has imported a module."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any, Callable

from .patching import without_observer

Action = Callable[[Any], object]


def after_import(actions: dict[str, Action]) -> None:
    """Calls each action with its module: now if that is imported already, and else at the end of its import."""
    waiting = {}
    for name, action in actions.items():
        if name in sys.modules:
            action(sys.modules[name])
        else:
            waiting[name] = action
    sys.meta_path.insert(0, _Finder(waiting))


class _Finder:
    def __init__(self, actions: dict[str, Action]) -> None:
        self._actions = actions
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._actions or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.discard(name)
        if spec and spec.loader and spec.has_location:
            spec.loader = _Loader(spec.loader, self._actions)  # type: ignore[assignment]
        return spec


class _Loader:
    """The job may only ask whether a module exists, so an action stays until its module has really run."""

    def __init__(self, loader: Any, actions: dict[str, Action]) -> None:
        self._loader, self._actions = loader, actions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            error.__traceback__ = without_observer(error.__traceback__)
            raise
        if name in self._actions:
            self._actions.pop(name)(sys.modules[name])
