"""Errors that users see as a message, without a traceback."""

import traceback
from pathlib import Path

UNEXPECTED = 3
"""The exit status after a bug in feedbench, as in pytest. Python's default, 1, would mean a regression."""


class FeedbenchError(Exception):
    """The job cannot be done. The message names the cause and the next step."""

    @property
    def summary(self) -> str:
        """The cause, without the traceback or log that may follow it."""
        return str(self).partition("\n")[0]


class AbsentTarget(FeedbenchError):
    """The file, module, function or parameter that a case names does not exist."""


class ScriptExited(FeedbenchError):
    """A script called `sys.exit` with an error. What it printed holds the cause."""


def describe_unexpected(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    where = ", ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    cause = f"{type(error).__name__}: {error}".removesuffix(": ")
    return f"feedbench failed unexpectedly, which is no regression. Please report this line: {cause} (at {where})"
