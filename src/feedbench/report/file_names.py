"""Names and recognises feedbench's reports, so that no other file is replaced or deleted."""

import re
from pathlib import Path

from feedbench.store.ownership import own_place

MARK = "<!-- Written by feedbench. -->"
"""Ends the JUnit file and the summary."""

_HEAD_BYTES = 4096
_HEADS = {
    ".html": re.compile(rb"\s*<!DOCTYPE html>.*?<title>feedbench: ", re.DOTALL),
    ".md": re.compile(rb"## feedbench: "),
    ".csv": re.compile(rb"started,group,case,side,status,unranked,reading,"),
    ".json": re.compile(rb'\[\n\]\n\Z|\[\n  \{\n    "name": "[^\n]*: (?:epoch|H2D[^\n]*)",\n    "unit": '),
}


def report_path(folder: Path, name: str) -> Path:
    return own_place(folder / name, _is_junit_of_ours if name.endswith(".xml") else _is_report_of_ours)


def _is_report_of_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return _HEADS[path.suffix].match(stream.read(_HEAD_BYTES)) is not None


def _is_junit_of_ours(path: Path) -> bool:
    return path.is_file() and MARK.encode() in path.read_bytes()
