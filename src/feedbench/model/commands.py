"""Reads a command as it is typed, to find the Python and the program that it runs."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from feedbench.model.errors import FeedbenchError
from feedbench.model.pipeline import CODE_SUFFIXES, Script

_VARIABLE = re.compile(r"(\w+)=(.*)", re.DOTALL)
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_IGNORED_OPTION = re.compile(r"-[uBqb]+|-[WX].+")
"""Options of Python that do not change what a job computes."""


def script_of_command(words: Sequence[str], cwd: str) -> Script:
    """A command that is no plain start of Python, such as a shell script or a launcher, stays in `command`."""
    rest, variables = list(words[1:] if words and words[0] == "env" else words), {}
    while rest and (variable := _VARIABLE.fullmatch(rest[0])):
        variables[variable[1]], rest = variable[2], rest[1:]
    if not rest:
        raise FeedbenchError("the command has no program. Write it as you would type it, as in: python train.py")
    if rest[0].startswith("-"):  # An option of env.
        return Script("", command=tuple(words))
    path = variables.get("PATH", os.environ.get("PATH"))
    program = shutil.which(Path(cwd, rest[0]) if os.sep in rest[0] else rest[0], path=path)
    if not program:
        hint = (
            f"Write: python {rest[0]}" if rest[0].endswith(CODE_SUFFIXES) else "Check that its environment is active."
        )
        raise FeedbenchError(f"the command's program {rest[0]!r} was not found, or cannot be executed. {hint}")
    program = os.path.abspath(program)  # noqa: PTH100 - A virtual environment's Python is a link, and must stay one.
    if _PYTHON.fullmatch(Path(program).name):
        script = run_by(program, rest[1:], cwd)
    else:
        python = _interpreter(program, path)
        script = run_by(python, [program, *rest[1:]], cwd) if python else None
    return replace(script or Script("", command=tuple(rest)), variables=tuple(variables.items()))


def run_by(python: str, words: Sequence[str], cwd: str) -> Script | None:
    """`words` are those after the Python itself. None if they start neither a file nor a module."""
    rest = list(words)
    while rest and (rest[0] in ("-W", "-X") or _IGNORED_OPTION.fullmatch(rest[0])):
        rest = rest[2 if rest[0] in ("-W", "-X") else 1 :]
    if rest and (option := re.fullmatch(r"-[uB]*m(.*)", rest[0])) and (option[1] or rest[1:]):
        module, *args = [option[1], *rest[1:]] if option[1] else rest[1:]
        # A launcher starts the job in other processes.
        return None if module.startswith("torch.distributed") else Script("", tuple(args), module=module, python=python)
    if not rest or rest[0].startswith("-"):
        return None
    file = Path(os.path.normpath(Path(cwd, rest[0])))
    if not (file := file / "__main__.py" if file.is_dir() else file).is_file():
        raise FeedbenchError(f"there is no Python file {file}. The path is relative to {cwd}.")
    return Script(str(file), tuple(rest[1:]), python=python)


def _interpreter(program: str, path: str | None) -> str | None:
    """The Python in the first line of a console script."""
    with Path(program).open("rb") as file:
        words = os.fsdecode(file.readline(4096)).removeprefix("#!").split()
    if Path(program).name in ("torchrun", "accelerate", "horovodrun", "poetry", "pipenv", "pdm", "hatch", "conda"):
        return None
    name = words[-1] if 0 < len(words) <= 2 else ""
    return shutil.which(name, path=path) if _PYTHON.fullmatch(Path(name).name) else None
