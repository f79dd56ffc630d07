"""Builds a `Side` from its command-line text."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from feedbench.environments.environment import LEGACY_KERAS
from feedbench.environments.export import at_commit
from feedbench.environments.extras import read_extras
from feedbench.environments.git import commit_of
from feedbench.environments.parse import Interpreter, Revision, SideRequest, Variable, parse, requirement_name
from feedbench.environments.requirements import other_requirements, python_for
from feedbench.model.errors import FeedbenchError
from feedbench.model.progress import ProgressCallback
from feedbench.model.side import Side

_FIND_TENSORFLOW = "import importlib.util; print('found' if importlib.util.find_spec('tensorflow') else 'absent')"
_ANSWER_TIMEOUT_S = 30


def validate(text: str, cwd: Path | None = None) -> SideRequest:
    """Parses a side, and makes every check that needs neither the network nor a TensorFlow import."""
    cwd = cwd or Path.cwd()
    request = parse(text, cwd)
    if isinstance(request, Revision):
        commit_of(request.ref, cwd)
    elif isinstance(request, Interpreter):
        _check_python(request.path)
    return request


def build_side(
    text: str, *, python: str, cwd: Path, extra: Sequence[str] = (), gpu: bool = False, say: ProgressCallback
) -> Side:
    """Builds a side. git: and env: sides run on `python`. `extra` and `gpu` apply only to a built environment."""
    request = validate(text, cwd)
    if isinstance(request, Variable):
        return Side(text, python, env=((request.name, request.value),))
    if isinstance(request, Interpreter):
        return Side(text, request.path)
    if isinstance(request, Revision):
        return at_commit(Side(text, python), request.ref, cwd, say)
    others = other_requirements(request, read_extras(extra, cwd))
    built = python_for(text, request, others, cwd=cwd, gpu=gpu, say=say)
    legacy = any(requirement_name(line) == "tf-keras" for line in others)
    return Side(text, built, env=((LEGACY_KERAS, "1"),) if legacy else ())


def _check_python(path: str) -> None:
    try:
        done = subprocess.run(
            [path, "-c", _FIND_TENSORFLOW], stdin=subprocess.DEVNULL, capture_output=True, timeout=_ANSWER_TIMEOUT_S
        )
        answer = done.stdout.split()[-1:]
    except (OSError, subprocess.TimeoutExpired):
        answer = []
    if answer == [b"absent"]:
        raise FeedbenchError(f"{path} has no TensorFlow. Install it there, or give a version such as 2.19 as the side.")
    if answer != [b"found"]:
        raise FeedbenchError(f"{path} does not run as a Python 3. Give the bin/python of a working environment.")
