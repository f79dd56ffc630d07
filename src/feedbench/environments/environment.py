"""Builds one cached virtual environment, and checks that TensorFlow imports in it."""

import platform
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from feedbench.environments import cache
from feedbench.environments.installer import run_uv
from feedbench.environments.pythons import Python
from feedbench.model.errors import InstallError
from feedbench.model.progress import ProgressCallback

LEGACY_KERAS = "TF_USE_LEGACY_KERAS"

_PYTHON = "venv/bin/python"
_IMPORT_TIMEOUT_S = 300
_IMPORT = "import platform, tensorflow as tf; print(f'TensorFlow {tf.__version__}, Python {platform.python_version()}')"


def cached_python(title: str, identity: Any, populate: Callable[[Path], str], say: ProgressCallback) -> str:
    """Returns the Python of the environment for `identity`. `populate` builds the environment if it is not cached."""

    def fill(folder: Path) -> str:
        started = time.monotonic()
        try:
            python = populate(folder)
            description = _check_import(python, folder)
        except InstallError as error:
            raise InstallError(f"cannot install {title}: {error}") from None
        say(f"built {title} in {time.monotonic() - started:.0f} s: {description}")
        return f"{title}: {description}"

    name = cache.entry_name(f"tf-{title}", [identity, sys.platform, platform.machine()])
    return str(cache.obtain(name, kind="environment", needs=_PYTHON, fill=fill, say=say) / _PYTHON)


def create(folder: Path, python: Python, cwd: Path, say: ProgressCallback) -> str:
    """Creates an empty environment that still works after `folder` is renamed. Returns its Python."""
    if python.path is None:
        say(f"downloading Python {python.version}")
    request = python.path or python.version
    try:
        run_uv("venv", "--no-project", "--relocatable", "--python", request, str(folder / "venv"), cwd=cwd)
    except InstallError as error:
        raise InstallError(f"it needs Python {python.minor}; install that and try again.\n  {error}") from None
    return str(folder / _PYTHON)


def install(python: str, pins: Sequence[str], *options: str, cwd: Path) -> None:
    # Without bytecode, every import of TensorFlow takes about three times as long.
    flags = ("--no-deps", "--compile-bytecode")
    run_uv("pip", "install", "--python", python, *flags, *options, "-r", "-", cwd=cwd, lines=pins)


def _check_import(python: str, folder: Path) -> str:
    try:
        done = subprocess.run(
            [python, "-I", "-c", _IMPORT],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=folder,
            timeout=_IMPORT_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise InstallError(f"importing TensorFlow took over {_IMPORT_TIMEOUT_S} s. Is the machine busy?") from None
    if done.returncode != 0 or not done.stdout.strip():
        cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise InstallError(f"TensorFlow does not import ({cause}). Try other versions of the packages beside it.")
    return done.stdout.strip().splitlines()[-1]
