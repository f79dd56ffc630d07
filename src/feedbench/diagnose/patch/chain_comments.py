"""Keeps each comment in a chain of calls with its call. The syntax tree stores it with the line break that follows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import libcst as cst
from libcst import matchers


@dataclass
class ChainComments:
    """The keys are the nodes of the calls' names, which an edit must pass on as they are."""

    beside: dict[cst.CSTNode, cst.TrailingWhitespace] = field(default_factory=dict)
    above: dict[cst.CSTNode, list[cst.EmptyLine]] = field(default_factory=dict)

    def restored(self, statement: cst.SimpleStatementLine) -> cst.SimpleStatementLine:
        """A comment goes above the statement if its call has no line of its own any more."""
        names = matchers.findall(statement, matchers.Name())
        placer = _Placer(self)
        statement = cst.ensure_type(statement.visit(placer), cst.SimpleStatementLine)
        homeless: list[cst.Comment | None] = []
        for name in names:
            homeless += [] if name in placer.placed_above else [line.comment for line in self.above.get(name, ())]
            homeless += [self.beside[name].comment] if name in self.beside and name not in placer.placed_beside else []
        lines = (cst.EmptyLine(comment=comment) for comment in homeless if comment)
        return statement.with_changes(leading_lines=[*statement.leading_lines, *lines])


def comments_of(statements: Iterable[cst.CSTNode]) -> ChainComments:
    comments = ChainComments()
    for statement in statements:
        nodes: list[Any] = list(matchers.findall(statement, matchers.Attribute() | matchers.Call()))
        for node in nodes:
            if space := _line_break(node):
                if isinstance(node, cst.Attribute):
                    comments.above[node.attr] = list(space.empty_lines)
                if name := _name_before(node):
                    comments.beside[name] = space.first_line
    return comments


class _Placer(cst.CSTTransformer):
    def __init__(self, comments: ChainComments) -> None:
        self._comments = comments
        self.placed_above: set[cst.CSTNode] = set()
        self.placed_beside: set[cst.CSTNode] = set()

    def leave_Attribute(self, original_node: cst.Attribute, updated_node: cst.Attribute) -> cst.Attribute:
        if not (space := self._with_comment(original_node)):
            return updated_node
        self.placed_above.add(original_node.attr)
        space = space.with_changes(empty_lines=self._comments.above.get(original_node.attr, ()))
        return updated_node.with_changes(dot=updated_node.dot.with_changes(whitespace_before=space))

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        if not (space := self._with_comment(original_node)):
            return updated_node
        return updated_node.with_changes(rpar=[cst.RightParen(space), *updated_node.rpar[1:]])

    def _with_comment(self, node: cst.Attribute | cst.Call) -> cst.ParenthesizedWhitespace | None:
        space, name = _line_break(node), _name_before(node)
        if not (space and name):
            return space
        self.placed_beside.add(name)
        return space.with_changes(first_line=self._comments.beside.get(name, cst.TrailingWhitespace()))


def _line_break(node: cst.Attribute | cst.Call) -> cst.ParenthesizedWhitespace | None:
    """Before the dot, or before the bracket that closes the chain."""
    mark = node.dot if isinstance(node, cst.Attribute) else next(iter(node.rpar), None)
    space = mark.whitespace_before if mark else None
    return space if isinstance(space, cst.ParenthesizedWhitespace) else None


def _name_before(node: cst.Attribute | cst.Call) -> cst.Name | None:
    """Of the call or the variable that ends at the node's line break."""
    ending = node.value if isinstance(node, cst.Attribute) else node
    ending = ending.func if isinstance(ending, cst.Call) else ending
    ending = ending.attr if isinstance(ending, cst.Attribute) else ending
    return ending if isinstance(ending, cst.Name) else None
