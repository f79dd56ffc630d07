"""Keeps the observer's own errors from a watched job. The first one switches the observer off."""

from __future__ import annotations

import contextlib
import os
import traceback
from typing import Any, Callable

from . import patching
from .call_sites import is_outside_frameworks


class Guard:
    def __init__(self) -> None:
        self.failure = ""

    def wrap(self, owner: Any, name: str, hook: patching.Hook) -> None:
        """As `patching.wrap`. Whatever the hook does, the job's call runs once, and the job gets its outcome."""

        def guarded(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
            if self.failure:
                return original(*arguments, **keywords)
            results: list[Any] = []
            errors: list[BaseException] = []

            def call(*arguments: Any, **keywords: Any) -> Any:
                try:
                    results.append(original(*arguments, **keywords))
                except BaseException as error:
                    errors.append(error)
                    raise
                return results[0]

            try:
                try:
                    return hook(call, *arguments, **keywords)
                except Exception as error:
                    if (errors and error is errors[0]) or _is_the_jobs(error):
                        raise
                    self._switch_off(error)
                if errors:
                    raise errors[0]
                return results[0] if results else original(*arguments, **keywords)
            finally:
                errors.clear()  # Its traceback would keep the job's objects alive.

        patching.wrap(owner, name, guarded)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Gives None once the observer is off."""
        try:
            return None if self.failure else function(*arguments)
        except Exception as error:
            if _is_the_jobs(error):
                raise
            self._switch_off(error)
            return None

    def _switch_off(self, error: Exception) -> None:
        if not self.failure:
            self.failure = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            line = f"feedbench: the observer is off, and the job goes on: {self.failure}\n"
            with contextlib.suppress(OSError):
                os.write(2, line.encode(errors="replace"))


def _is_the_jobs(error: Exception) -> bool:
    """A signal handler of the job may raise its error in the middle of the observer's code."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(is_outside_frameworks(file) and not _is_library(file) for file in files)


def _is_library(file: str) -> bool:
    return any(f"{os.sep}{name}{os.sep}" in file for name in ("google", "numpy"))
