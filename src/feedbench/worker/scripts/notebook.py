"""Reads the code of a Jupyter notebook as plain Python."""

import ast
import json
import re
from pathlib import Path

from feedbench.model.errors import FeedbenchError
from feedbench.worker import notes

_RUN_THEIR_CODE = ("time", "timeit", "capture", "prun")
_LINE_MAGICS, _CELL_MAGICS = ("cd", "env", "set_env", "run"), ("writefile", "bash", "sh")
_ALIASES = ("cat", "cp", "ls", "mkdir", "mv", "rm", "rmdir")
_MAGIC = re.compile(r"(?P<indent>\s*)(?:(?P<target>[\w, ]+?)\s*=\s*)?(?P<sign>[%!?])\s*(?P<name>[\w.]*)(?P<rest>.*)")
_HELP = re.compile(r"(?P<indent>\s*)[\w.]+\?\??\s*")
_HARMLESS = ("pip", "conda", "matplotlib", "load_ext", "reload_ext", "autoreload", "config", "tensorboard", "pwd")
_NOT_RUN = re.compile(r"\b(pip3?|conda|mamba|apt|apt-get)\b.*\b(install|uninstall|update)\b|^\s*tensorboard\b")
"""An installation would not reach the libraries that are loaded already, and a server would never end."""
_AUTOMATIC = re.compile(rf"\s*({'|'.join((*_HARMLESS, *_LINE_MAGICS, *_ALIASES))})(\s+[^=(\s].*)?\s*")
"""Alone in a cell, a magic needs no sign."""


def cells_of(path: Path, content: bytes) -> list[tuple[str, str]]:
    """The file name and the source of each code cell. Cell 3 of the notebook's code cells is `train.ipynb[3]`."""
    try:
        sources = ["".join(cell["source"]) for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"]
    except (ValueError, LookupError, TypeError) as error:
        raise FeedbenchError(f"{path.name} is no notebook of format 4 ({error!r}). Save it again in Jupyter.") from None
    left_out: list[str] = []
    cells = [(f"{path}[{number}]", without_magics(source, left_out)) for number, source in enumerate(sources, start=1)]
    if named := list(dict.fromkeys(name for name in left_out if name.lstrip("%!") not in _HARMLESS)):
        notes.add(f"these magics of the notebook were not run: {', '.join(named)}")
    return cells


def without_magics(source: str, left_out: list[str]) -> str:
    """Keeps the line numbers. Only a line that Python refuses is changed, so a string or a `%` operator stays."""
    lines = source.split("\n")
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    indent = lines[first][: len(lines[first]) - len(lines[first].lstrip())]
    lines = [line.removeprefix(indent) for line in lines]
    if _AUTOMATIC.fullmatch(source) and "\n" not in source.strip():
        lines[first] = f"%{lines[first]}"
    if cell_magic := re.match(r"%%(\w+)(.*)", lines[first]):
        if cell_magic[1] in _CELL_MAGICS:
            body = "\n".join(lines[first + 1 :]).rstrip("\n") + "\n"
            body = body if cell_magic[1] == "writefile" else _without_installs(body)
            return "\n" * first + f"get_ipython().run_cell_magic({cell_magic[1]!r}, {cell_magic[2]!r}, {body!r})"
        if cell_magic[1] not in _RUN_THEIR_CODE:
            left_out.append(f"%%{cell_magic[1]}")
            return ""
        lines[first] = ""
    while True:
        try:
            ast.parse("\n".join(lines))
        except SyntaxError as error:
            if not _replace_magic(lines, min(error.lineno or 1, len(lines)) - 1, left_out):
                break  # Running the cell shows the error.
        else:
            break
    return "\n".join(lines)


def _replace_magic(lines: list[str], latest: int, left_out: list[str]) -> bool:
    """Python may name a later line than the magic's, as after an unclosed bracket or quote."""
    for index in range(latest, -1, -1):
        if help_request := _HELP.fullmatch(lines[index]):
            lines[index] = f"{help_request['indent']}pass"
            return True
        if magic := _MAGIC.fullmatch(lines[index]):
            assignment = f"{magic['target']} = " if magic["target"] else ""
            if magic["sign"] == "%" and magic["name"] in _RUN_THEIR_CODE and not magic["rest"].lstrip().startswith("-"):
                lines[index] = magic["indent"] + assignment + magic["rest"].strip()
                return True
            last = index
            while lines[last].endswith("\\") and last + 1 < len(lines):
                last += 1
            rest = " ".join(each.removesuffix("\\") for each in (magic["rest"], *lines[index + 1 : last + 1]))
            call = _call_of(magic["sign"], magic["name"], rest, bool(assignment), left_out)
            lines[index : last + 1] = [magic["indent"] + assignment + call, *[""] * (last - index)]
            return True
    return False


def _call_of(sign: str, name: str, rest: str, has_value: bool, left_out: list[str]) -> str:
    if (sign == "!" or (sign == "%" and name in _ALIASES)) and (line := _without_installs(name + rest)) != ":":
        return f"get_ipython().{'getoutput' if has_value else 'system'}({line!r})"
    if sign == "%" and name in _LINE_MAGICS:
        return f"get_ipython().run_line_magic({name!r}, {rest!r})"
    left_out += [sign + name] if sign == "%" else []
    return "[]" if has_value else "pass"


def _without_installs(commands: str) -> str:
    """The shell's empty command stands for each one that is not run."""
    parts = re.split(r"(&&|;|(?<!\\)\n)", commands)
    return "".join(":" if _NOT_RUN.search(part.replace("\\\n", " ")) else part for part in parts)
