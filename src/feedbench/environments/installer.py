"""Runs uv. Requirements reach it on standard input, never among its arguments."""

import os
import subprocess
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from feedbench.environments.index import index_variables
from feedbench.model.errors import InstallError

WHEELS_ONLY = ("--only-binary", ":all:")
ANY_PYTHON = ("--universal", "--python-version=3.10", "--fork-strategy=requires-python")

# These are meant for the user's own environment, and would change the versions of a side.
_IGNORED_VARIABLES = ("UV_PYTHON", "UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_RESOLUTION", "UV_REQUIRE_HASHES")


class UnsatisfiableError(InstallError):
    """The index answered, and has nothing that meets the requirements."""


def run_uv(*arguments: str, cwd: Path, lines: Iterable[str] = ()) -> str:
    variables = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
    try:
        done = subprocess.run(
            [find_uv_bin(), "--color=never", "--no-progress", *arguments],
            input="".join(f"{line}\n" for line in lines),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=cwd,
            env=variables | index_variables(cwd),
        )
    except OSError as error:
        raise InstallError(f"cannot start uv: {error}. Reinstall it with `pip install --force-reinstall uv`.") from None
    if done.returncode == 0:
        return done.stdout
    # Skip the warnings before the error. uv prints one for each broken pyenv shim.
    complaint = done.stderr[max(done.stderr.find("error: "), 0) :].removeprefix("error: ")
    message = "uv: " + (textwrap.shorten(complaint, 700, placeholder=" ...") or f"exit status {done.returncode}")
    raise UnsatisfiableError(message) if "No solution found" in done.stderr else InstallError(message)


def resolve(lines: Iterable[str], *options: str, python: str, cwd: Path) -> list[str]:
    """The requirements pinned, one to a line."""
    plain = ("--no-header", "--no-annotate")
    output = run_uv("pip", "compile", "-", *plain, "--python", python, *options, cwd=cwd, lines=lines)
    return [line for line in output.splitlines() if line.strip() and not line.lstrip().startswith("#")]


def newest(requirement: str, *options: str, cwd: Path) -> Version | None:
    """The newest version that meets the requirement and has a wheel. Nothing is installed."""
    try:
        pins = resolve([requirement], "--no-deps", *WHEELS_ONLY, *options, python=sys.executable, cwd=cwd)
    except UnsatisfiableError:
        return None
    return max((Version(pin.split("==")[1].split()[0]) for pin in pins if "==" in pin), default=None)


def newest_of(names: Iterable[str], specifier: str, *options: str, cwd: Path) -> Version | None:
    """The newest matching version, for any Python, of the first of `names` that has one."""
    return next(filter(None, (newest(name + specifier, *ANY_PYTHON, *options, cwd=cwd) for name in names)), None)
