"""One of the user's files as a syntax tree. A notebook's code cells are read as one module."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import libcst as cst
from libcst import metadata

from feedbench.worker.scripts.notebook import without_magics

N = TypeVar("N", bound=cst.CSTNode)

_CELL = "# feedbench: cell {}\n"
_MAGIC = re.compile(r".*  # feedbench: magic (\d+)$")


class Unpatchable(Exception):
    """Says why a change cannot be written into the source."""


class SourceFile:
    def __init__(self, path: Path, project: Path) -> None:
        self.path, self.project = path, project
        self._first_lines: dict[str, int] = {}
        """Of each cell, by the name of its code."""
        self._magics: list[str] = []
        self._nodes: dict[type, list[Any]] = {}
        try:
            self.text = path.read_bytes().decode()
            wrapper = metadata.MetadataWrapper(cst.parse_module(self._cells() if self._is_notebook else self.text))
            self._places = wrapper.resolve(metadata.PositionProvider)
            self._parents = wrapper.resolve(metadata.ParentNodeProvider)
            self._scopes = wrapper.resolve(metadata.ScopeProvider)
        except (OSError, ValueError, RecursionError, cst.ParserSyntaxError):
            raise Unpatchable(f"{path.name} cannot be read as Python code in UTF-8") from None
        self.module = wrapper.module

    def nodes(self, kind: type[N]) -> list[N]:
        """In the order in which they end, which is the order in which calls are made."""
        if kind not in self._nodes:
            self._nodes[kind] = sorted((node for node in self._places if isinstance(node, kind)), key=self.end)
        return self._nodes[kind]

    def start(self, node: cst.CSTNode) -> tuple[int, int]:
        return self._places[node].start.line, self._places[node].start.column

    def end(self, node: cst.CSTNode) -> tuple[int, int]:
        return self._places[node].end.line, self._places[node].end.column

    def parent(self, node: cst.CSTNode) -> cst.CSTNode:
        return self._parents[node]

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node in self._parents:
            yield (node := self._parents[node])

    def scope(self, node: cst.CSTNode) -> metadata.Scope:
        return next(scope for each in (node, *self.ancestors(node)) if (scope := self._scopes.get(each)))

    def statement(self, node: cst.CSTNode) -> cst.CSTNode:
        return next(
            each for each in self.ancestors(node) if isinstance(each, cst.BaseSmallStatement | cst.BaseStatement)
        )

    def calls_around(self, file: str, line: int) -> list[cst.Call]:
        """All calls of the statement that has a call on that line."""
        line += self._first_lines.get(file, 0)
        calls = self.nodes(cst.Call)
        statements = {self.statement(call) for call in calls if self.start(call)[0] <= line <= self.end(call)[0]}
        in_lambda = (call for call in calls if any(isinstance(each, cst.Lambda) for each in self.ancestors(call)))
        left_out = set(in_lambda)
        return [call for call in calls if self.statement(call) in statements and call not in left_out]

    def text_of(self, module: cst.Module) -> str:
        if not self._is_notebook:
            return module.code
        notebook = json.loads(self.text)
        layouts = (
            {"indent": indent, "ensure_ascii": escapes} for indent in (1, 2, 4, None) for escapes in (False, True)
        )
        layout = next((each for each in layouts if json.dumps(notebook, **each) == self.text.rstrip("\n")), None)  # type: ignore[arg-type]
        if not layout:
            raise Unpatchable(f"writing {self.path.name} would change the layout of its JSON")
        old, new = (re.split(_CELL.format(r"\d+"), each.code)[1:] for each in (self.module, module))
        cells = (cell for cell in notebook["cells"] if cell["cell_type"] == "code")
        if len(old) != len(new):
            raise Unpatchable(f"the change would join cells of {self.path.name}")
        for cell, before, now in zip(cells, old, new, strict=True):
            if before != now:
                lines = (
                    self._magics[int(found[1])] if (found := _MAGIC.match(each)) else each
                    for each in now[:-1].split("\n")
                )
                source = "\n".join(lines)
                cell["source"] = source.splitlines(keepends=True) if isinstance(cell["source"], list) else source
        return json.dumps(notebook, **layout) + self.text[len(self.text.rstrip("\n")) :]  # type: ignore[arg-type]

    @property
    def _is_notebook(self) -> bool:
        return self.path.suffix == ".ipynb"

    def _cells(self) -> str:
        """A line with a magic gets a mark, by which the magic is put back. A cell that ran under one has no calls."""
        lines = ["pass\n"]
        sources = ("".join(cell["source"]) for cell in json.loads(self.text)["cells"] if cell["cell_type"] == "code")
        for number, source in enumerate(sources, start=1):
            lines.append(_CELL.format(number))
            self._first_lines[f"{self.path}[{number}]"] = len(lines)
            cleaned = without_magics(source, []).split("\n")
            for index, line in enumerate(source.split("\n")):
                if cleaned[index : index + 1] != [line]:
                    indent = line[: len(line) - len(line.lstrip())] if "".join(cleaned[index : index + 1]) else None
                    self._magics.append(line)
                    line = f"{'' if indent is None else indent + 'pass'}  # feedbench: magic {len(self._magics) - 1}"
                lines.append(line + "\n")
        return "".join(lines)


def path_of(file: str) -> Path:
    """`file` may name a cell, as `train.ipynb[3]`."""
    return Path(re.sub(r"(?<=\.ipynb)\[\d+\]$", "", file))
