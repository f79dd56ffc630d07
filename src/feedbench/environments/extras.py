"""Reads the user's extra requirements, given singly or in files."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement

from feedbench.model.errors import FeedbenchError

_INCLUDE = re.compile(r"(?:-r|--requirement)[=\s]*(.+)")
_CONSTRAINTS = re.compile(r"(?:-c|--constraint)[=\s]*(.+)")
_LOCAL_WHEEL = re.compile(r"(?:.*file://)?(.+\.whl)")


def read_extras(extra: Sequence[str], cwd: Path) -> list[str]:
    """Merges `extra` into the lines of one requirements file. The lines change if any file or wheel changes."""
    lines: list[str] = []
    for item in extra:
        if len(item) < 255 and (cwd / item).is_file() and not item.endswith(".whl"):
            lines += _read(cwd / item, ())
        else:
            lines.append(_requirement(item, cwd))
    wheels = (cwd / unquote(match[1]) for line in lines if (match := _LOCAL_WHEEL.fullmatch(line)))
    return lines + [f"# {wheel.stat().st_mtime_ns}" for wheel in wheels if wheel.is_file()]


def _requirement(item: str, cwd: Path) -> str:
    if item.endswith(".whl") and (cwd / item).is_file():
        return (cwd / item).absolute().as_uri()
    problem = f"{item!r} is neither a requirement, such as pillow==10.4.0, nor an existing requirements file."
    if item.endswith((".txt", ".in")) or not item.isprintable():
        raise FeedbenchError(problem)
    try:
        return str(Requirement(item))
    except InvalidRequirement:
        raise FeedbenchError(problem) from None


def _read(file: Path, including: tuple[Path, ...]) -> list[str]:
    if file.resolve() in including:
        raise FeedbenchError(f"the requirements file {file} includes itself. Remove that -r line.")
    if file.suffix == ".toml":
        raise FeedbenchError(f"{file} is not a requirements file. Write one with `uv pip compile {file.name}`.")
    try:
        content = file.read_bytes()
        # PowerShell writes `pip freeze > file` as UTF-16.
        text = content.decode("utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise FeedbenchError(f"cannot read the requirements file {file}: {error}") from None
    lines: list[str] = []
    for raw in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        if included := _INCLUDE.fullmatch(line):
            lines += _read(file.parent / included[1], (*including, file.resolve()))
        elif constraints := _CONSTRAINTS.fullmatch(line):
            path = (file.parent / constraints[1]).absolute()
            lines += [f"-c {path}", *(f"# {pin}" for pin in _read(path, (*including, file.resolve())))]
        elif line:
            lines.append(line)
    return lines
