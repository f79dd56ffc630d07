"""One of the user's files as a syntax tree. A notebook's code cells are read as one module."""

import io
import itertools
import json
import re
import tokenize
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

import libcst as cst
from libcst import matchers, metadata

from feedbench.diagnose.source.notebook_text import with_sources
from feedbench.worker.scripts.notebook import without_magics

N = TypeVar("N", bound=cst.CSTNode)

_BRANCHES = (cst.If, cst.Else, cst.For, cst.While, cst.Try, cst.ExceptHandler, cst.IfExp, cst.MatchCase)
_CELL = "# feedbench: cell {}\n"
_MAGIC = re.compile(r".*  # feedbench: magic (\d+)$")


class Unpatchable(Exception):
    """Says why a change cannot be written into the source."""


class SourceFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._first_lines: dict[str, int] = {}
        """Of each cell, by the name of its code."""
        self._magics: list[str] = []
        self._nodes: dict[type, list[Any]] = {}
        try:
            content = path.read_bytes()
            self._encoding = tokenize.detect_encoding(
                io.BytesIO(content[:3] if self._is_notebook else content).readline
            )[0]
            self.text = content.decode(self._encoding)
            wrapper = metadata.MetadataWrapper(cst.parse_module(self._cells() if self._is_notebook else self.text))
            self._places = wrapper.resolve(metadata.PositionProvider)
            self._parents = wrapper.resolve(metadata.ParentNodeProvider)
            self._scopes = wrapper.resolve(metadata.ScopeProvider)
        except (OSError, ValueError, SyntaxError, LookupError, RecursionError, cst.ParserSyntaxError):
            raise Unpatchable(f"{path.name} cannot be read as Python code") from None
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

    def function_of(self, node: cst.CSTNode) -> cst.FunctionDef | None:
        return next((each for each in self.ancestors(node) if isinstance(each, cst.FunctionDef)), None)

    def call_of(self, callee: cst.CSTNode) -> cst.Call | None:
        call = self.parent(callee)
        return call if isinstance(call, cst.Call) and call.func is callee else None

    def conditions(self, node: cst.CSTNode) -> tuple[cst.CSTNode, ...]:
        """The branches and loops that the node is in, within its function."""
        conditions: list[cst.CSTNode] = []
        around = itertools.takewhile(lambda each: not isinstance(each, cst.FunctionDef), self.ancestors(node))
        for inner, outer in itertools.pairwise((node, *around)):
            if isinstance(outer, _BRANCHES):  # Each side of a choice is a condition of its own.
                conditions.append(inner if isinstance(outer, cst.If | cst.IfExp) else outer)
        return (*conditions, *self.earlier_returns(node))

    def returns_of(self, function: cst.CSTNode | None) -> list[cst.Return]:
        """Without those of the functions within it."""
        return [each for each in self.nodes(cst.Return) if self.function_of(each) is function]

    def earlier_returns(self, node: cst.CSTNode) -> list[cst.Return]:
        """Those that may leave the node's function before it gets to the node."""
        function, around = self.function_of(node), {*self.ancestors(node)}
        returns = (each for each in self.nodes(cst.Return) if self.end(each) <= self.start(node))
        # A return on the other side of an `if` is covered by that condition.
        return [
            each
            for each in returns
            if function and self.function_of(each) is function and not isinstance(self._meeting(each, around), cst.If)
        ]

    def _meeting(self, node: cst.CSTNode, around: Collection[cst.CSTNode]) -> cst.CSTNode:
        return next(each for each in self.ancestors(node) if each in around)

    def written_at(self, node: cst.CSTNode) -> tuple[int, int]:
        """An assignment takes effect at the end of its statement."""
        statement = self.statement(node) if isinstance(node, cst.Name) else node
        return self.end(statement if isinstance(statement, cst.BaseSmallStatement) else node)

    def within(self, node: cst.CSTNode, kind: type[N]) -> list[N]:
        """The node itself counts."""
        return [each for each in matchers.findall(node, matchers.MatchIfTrue(lambda _: True)) if isinstance(each, kind)]

    def reads_of(self, definition: cst.Name | None, name: str) -> list[cst.BaseExpression]:
        """Where a function's or a class's name is read. Without its definition, it is one that this file imports."""
        if definition:
            assignments = list(self.scope(definition)[name])
        else:
            aliases = (each.evaluated_alias for each in self.nodes(cst.ImportAlias) if each.evaluated_name == name)
            names = {name, *aliases}
            reads = (each for each in self.nodes(cst.Name) if each.value in names)
            return [each for each in reads if any(access.node is each for access in self.scope(each).accesses[each])]
        return list({access.node: None for each in assignments for access in each.references})

    def place_of(self, node: cst.CSTNode) -> str:
        """As a user knows it: `train.py:12`, or `train.ipynb[3]:5`."""
        line = self.start(node.func.attr if isinstance(getattr(node, "func", None), cst.Attribute) else node)[0]  # type: ignore[attr-defined]
        name, first = max(
            ((n, f) for n, f in self._first_lines.items() if f < line),
            key=lambda cell: cell[1],
            default=(str(self.path), 0),
        )
        return f"{Path(name).name}:{line - first}"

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
        old, new = (re.split(_CELL.format(r"\d+"), each.code)[1:] for each in (self.module, module))
        if len(old) != len(new):
            raise Unpatchable(f"the change would join cells of {self.path.name}")
        cells = (index for index, cell in enumerate(json.loads(self.text)["cells"]) if cell["cell_type"] == "code")
        sources = {}
        for index, before, now in zip(cells, old, new, strict=True):
            if before != now:
                lines = now[:-1].split("\n")
                sources[index] = "\n".join(
                    self._magics[int(found[1])] if (found := _MAGIC.match(each)) else each for each in lines
                )
        return with_sources(self.text, sources)

    def as_saved(self, text: str) -> str:
        """The bytes of the text in this file's encoding, with its BOM, as UTF-8 with surrogate escapes."""
        return text.encode(self._encoding, "backslashreplace").decode("utf-8", "surrogateescape")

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
                    indent = None if source.lstrip("\n")[:1].isspace() else indent  # IPython dedents such a cell.
                    self._magics.append(line)
                    line = f"{'' if indent is None else indent + 'pass'}  # feedbench: magic {len(self._magics) - 1}"
                lines.append(line + "\n")
        return "".join(lines)


def path_of(file: str) -> Path:
    """`file` may name a cell, as `train.ipynb[3]`."""
    return Path(re.sub(r"(?<=\.ipynb)\[\d+\]$", "", file))


def code_of(node: cst.CSTNode) -> str:
    return cst.Module([]).code_for_node(node).strip()
