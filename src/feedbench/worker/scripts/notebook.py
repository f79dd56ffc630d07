"""Reads the code of a Jupyter notebook as plain Python."""

import ast
import json
import re
from pathlib import Path

from feedbench.model.errors import FeedbenchError
from feedbench.worker import notes

_RUN_THEIR_CODE = ("time", "timeit", "capture", "prun")
_MAGIC = re.compile(r"(?P<indent>\s*)(?:(?P<target>[\w, ]+?)\s*=\s*)?(?P<sign>[%!?])(?P<name>[\w.]*)(?P<rest>.*)")
_HELP = re.compile(r"(?P<indent>\s*)[\w.]+\?\??\s*")
_HARMLESS = ("pip", "conda", "matplotlib", "load_ext", "reload_ext", "autoreload", "config", "tensorboard")


def cells_of(path: Path, content: bytes) -> list[tuple[str, str]]:
    """The file name and the source of each code cell. Cell 3 of the notebook's code cells is `train.ipynb[3]`."""
    try:
        sources = ["".join(cell["source"]) for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"]
    except (ValueError, LookupError, TypeError) as error:
        raise FeedbenchError(f"{path.name} is no notebook of format 4 ({error!r}). Save it again in Jupyter.") from None
    left_out: list[str] = []
    cells = [(f"{path}[{number}]", without_magics(source, left_out)) for number, source in enumerate(sources, start=1)]
    if named := list(dict.fromkeys(name for name in left_out if name.lstrip("%!") not in _HARMLESS)):
        notes.add(f"the notebook's magics and shell commands were not run: {', '.join(named)}")
    return cells


def without_magics(source: str, left_out: list[str]) -> str:
    """Keeps the line numbers. Only a line that Python refuses is changed, so a string or a `%` operator stays."""
    lines = source.split("\n")
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if cell_magic := re.match(r"\s*%%(\w+)", lines[first]):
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
            left_out += [magic["sign"] + magic["name"]] if magic["sign"] != "?" else []
            last = index
            while lines[last].endswith("\\") and last + 1 < len(lines):
                last += 1
            lines[index : last + 1] = [
                magic["indent"] + (f"{assignment}[]" if assignment else "pass"),
                *[""] * (last - index),
            ]
            return True
    return False
