"""Finds the statements that a running frame is in."""

import ast
import functools
import linecache
from collections.abc import Iterable, Iterator
from types import FrameType

Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.While


@functools.cache
def tree_of(filename: str) -> ast.Module:
    """Empty for code without a source. Copy what you change."""
    try:
        return ast.parse("".join(linecache.getlines(filename)))
    except SyntaxError:
        return ast.Module([], [])


def spans(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or statement.lineno)


def blocks_of(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        yield from (block for name in ("body", "orelse", "finalbody") if (block := getattr(part, name, None)))


def statements_at(tree: ast.AST, line: int) -> list[ast.stmt]:
    """The statements around a line, outermost first."""
    found = next((each for block in blocks_of(tree) for each in block if spans(each, line)), None)
    return [found, *statements_at(found, line)] if found else []


def scope_of(frame: FrameType) -> tuple[ast.Module | Function, list[ast.stmt]]:
    """The function or module that a frame runs, and the statements within it that are in progress."""
    scope: ast.Module | Function = tree_of(frame.f_code.co_filename)
    statements = statements_at(scope, frame.f_lineno)
    for depth, statement in reversed(list(enumerate(statements))):
        if isinstance(statement, Function):
            return statement, statements[depth + 1 :]
    return scope, statements


def header_of(loop: Loop) -> str:
    return ast.unparse(loop.target if isinstance(loop, ast.For) else loop.test)


def lines_of_loops(filename: str, header: str) -> list[int]:
    loops = (each for each in ast.walk(tree_of(filename)) if isinstance(each, Loop))
    return sorted(each.lineno for each in loops if header_of(each) == header)


def names_in(nodes: Iterable[ast.AST], context: type[ast.expr_context]) -> list[str]:
    """The variables that are read (`ast.Load`) or assigned (`ast.Store`), in the order of the source."""
    names = [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)]
    names.sort(key=lambda name: (getattr(name, "lineno", 0), getattr(name, "col_offset", 0)))
    return list(dict.fromkeys(name.id for name in names if isinstance(name.ctx, context)))


def calls_in(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, ast.Call]]:
    """Each call, outermost first, with the last part of its function's name."""
    for call in (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call)):
        yield getattr(call.func, "attr", None) or getattr(call.func, "id", ""), call
