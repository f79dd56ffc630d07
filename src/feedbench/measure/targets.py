"""Checks the targets that a user names: functions, scripts, and variables of scripts."""

import ast
import inspect
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from feedbench.model.errors import FeedbenchError
from feedbench.model.pipeline import CODE_SUFFIXES, Target

GivenTarget = str | os.PathLike[str] | Callable[..., Any]

_MODULE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")


def target_of(given: GivenTarget, base: Path, may_be_script: bool = False) -> Target:
    if callable(given):
        name = getattr(given, "__qualname__", "")
        if not (inspect.isfunction(inspect.unwrap(given)) and name.isidentifier()):
            raise FeedbenchError(
                f"{name or type(given).__name__} cannot be found again in a worker, as a lambda, closure or method "
                "cannot. Use a top-level function, and pass values with params=."
            )
        return Target(str(Path(inspect.getfile(inspect.unwrap(given))).absolute()), name)
    text = os.fspath(given).strip().replace("::", ":") if isinstance(given, str | os.PathLike) else ""
    if may_be_script and text.endswith(CODE_SUFFIXES):
        return Target(_file(text, base))
    where, _, name = text.rpartition(":")
    if not where or not name.isidentifier():
        shown = repr(given) if isinstance(given, str | Path) else f"a {type(given).__name__}"
        script = 'a script as "train.py", ' if may_be_script else ""
        raise FeedbenchError(
            f'{shown} names no function. Write {script}"file.py:function" or "package.module:function".'
        )
    if not where.endswith(CODE_SUFFIXES) and _MODULE.fullmatch(where):
        return Target(where, name)
    return Target(_file(where, base), name)


def script_of(target: Target) -> str | None:
    """The file that has to run as a script, because the target is all of it or one of its variables."""
    file, name = target.where, target.name
    if not name or file.endswith(".ipynb"):
        return file
    try:
        tree = ast.parse(Path(file).read_bytes()) if file.endswith(".py") else None
    except (SyntaxError, ValueError, OSError):  # The worker reports it, and may have a newer Python.
        return None
    if tree is None or name in _defined(tree):
        return None
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return file if any(node.id == name for node in names) else None


def _defined(node: ast.AST) -> Iterator[str]:
    """The functions, classes and imports of a module."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield child.name
        elif isinstance(child, ast.alias):
            yield child.asname or child.name
        else:
            yield from _defined(child)


def _file(where: str, base: Path) -> str:
    path = Path(os.path.normpath(base / os.path.expanduser(where)))  # noqa: PTH111 - Path.expanduser may raise.
    if not (where.endswith(CODE_SUFFIXES) and os.path.isfile(path)):  # noqa: PTH113 - Path.is_file may raise.
        raise FeedbenchError(f"there is no Python file {path}. The path is relative to {base}.")
    return str(path)
