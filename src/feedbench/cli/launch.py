"""Starts pytest, so that every command that measures takes the same route as `pytest benchmarks`."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from feedbench.plugin.command_line import suite_arguments

_TAKE_A_PYTHON = ("--feedbench-python", "--feedbench-against")
_TAKE_A_PATH = ("-k", "-m", "-c", "-p", "--ignore", "--deselect", "--rootdir", "--confcutdir", *_TAKE_A_PYTHON)


def names_tests(arguments: Sequence[str]) -> bool:
    """Whether pytest's arguments say where the tests are."""
    for before, word in zip(("", *arguments), arguments, strict=False):
        path = word.partition("::")[0]
        if word == "--pyargs":
            return True
        if word and not word.startswith("-") and before not in _TAKE_A_PATH and _holds_code(path):
            return True
    return False


def pytest_command(arguments: Sequence[str], storage: Path | None, built_in: bool) -> list[str]:
    command = [sys.executable, "-m", "pytest"]
    if os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD"):
        command += ["-p", "pytest_benchmark.plugin", "-p", "feedbench.plugin"]
    if built_in:
        command += suite_arguments()
    return [*command, *([f"--benchmark-storage={storage.absolute()}"] if storage else []), *arguments]


def wait_for(command: Sequence[str], output: IO[bytes] | None = None) -> int:
    """Runs the command. After Ctrl-C or SIGTERM, waits for pytest to clean up, then raises KeyboardInterrupt."""
    sys.stdout.flush()
    received: list[int] = []
    with subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT if output else None) as child:

        def pass_on(number: int, frame: object) -> None:
            received.append(number)
            if number == signal.SIGTERM:  # A terminal sends Ctrl-C to both processes.
                child.terminate()

        before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            status = child.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt
    return status if status >= 0 else 128 - status


def _holds_code(path: str) -> bool:
    if path.endswith(".py"):
        return True
    for _, folders, files in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if any(name.endswith(".py") for name in files):
            return True
    return False
