"""How a command ends. Status 1 means a regression, so no error may end with it, as a traceback would."""

import contextlib
import io
import sys
from collections.abc import Callable

from feedbench.model.errors import UNEXPECTED, FeedbenchError, describe_unexpected

COULD_NOT_RUN = 2
INTERRUPTED = 130


def run_command(command: Callable[[], int]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A case's name may hold letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return command()
    except FeedbenchError as error:
        message, status = f"error: {error}", COULD_NOT_RUN
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        message, status = f"error: {where}{error.strerror or error}", COULD_NOT_RUN
    except KeyboardInterrupt:
        message, status = "interrupted", INTERRUPTED
    except Exception as error:
        message, status = f"error: {describe_unexpected(error)}", UNEXPECTED
    with contextlib.suppress(OSError, ValueError):  # It may be the stream that failed.
        print(message, file=sys.stderr)
    return status
