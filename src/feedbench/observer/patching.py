"""The one way in which feedbench replaces a function of a library."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from types import TracebackType
from typing import Any, Callable, Iterator

Hook = Callable[..., Any]
"""Gets the function that it stands in for, and then the arguments of a call."""

_OBSERVER = os.path.dirname(__file__) + os.sep


def wrap(owner: Any, name: str, hook: Hook, everywhere: bool = False) -> Callable[[], None]:
    """Sends each call of `owner.name` through `hook`. Returns the function that undoes this for `owner`.

    The new function keeps the old one's signature and module, so AutoGraph leaves a hook on TensorFlow alone.
    `do_not_convert` would also turn AutoGraph off for the function of a `map`. With `everywhere`, other modules that
    export the function under this name get the new one too.
    """
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return hook(original, *arguments, **keywords)
        except BaseException as error:
            error.__traceback__ = without_observer(error.__traceback__)
            raise

    if inspect.ismodule(owner):
        call.__module__ = owner.__name__  # Where `pickle` looks for it.
    is_static = isinstance(inspect.getattr_static(owner, name, None), staticmethod)
    setattr(owner, name, staticmethod(call) if is_static else call)
    for module_name, module in list(sys.modules.items()) if everywhere else ():
        if module_name != "posix" and getattr(module, "__dict__", {}).get(name) is original:
            setattr(module, name, call)
    return lambda: setattr(owner, name, staticmethod(original) if is_static else original)


@contextlib.contextmanager
def wrapped(owner: Any, name: str, hook: Hook) -> Iterator[None]:
    undo = wrap(owner, name, hook)
    try:
        yield
    finally:
        undo()


def without_observer(traceback: TracebackType | None) -> TracebackType | None:
    """A job's error then prints as it does in a plain run."""
    kept = []
    while traceback:
        if not traceback.tb_frame.f_code.co_filename.startswith(_OBSERVER):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        entry.tb_next, traceback = traceback, entry
    return traceback
