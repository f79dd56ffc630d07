"""Lays out a statement that a patch has changed: its remarks, and its length."""

import textwrap
from collections.abc import Sequence

import libcst as cst

from feedbench.diagnose.source.source_file import code_of

_COMMON_WIDTHS = (79, 88, 100, 120)
_FEWEST_LINES_TO_TELL = 60
"""A shorter file may keep to the narrowest width by chance, so that width is not assumed."""
_NARROWEST_REMARK, _WIDEST_REMARK = 40, 88


def width_of(code: str) -> int:
    """The line length that the file's author keeps to. A short file that fits the narrowest may do so by chance."""
    lengths = [len(line) for line in code.splitlines() if "http" not in line]
    widths = _COMMON_WIDTHS[len(lengths) < _FEWEST_LINES_TO_TELL :]
    return next((width for width in widths if max(lengths, default=0) <= width), _COMMON_WIDTHS[-1])


def with_remarks(statement: cst.SimpleStatementLine, remarks: Sequence[str], room: int) -> cst.SimpleStatementLine:
    width = min(max(room, _NARROWEST_REMARK), _WIDEST_REMARK) - len("# ")
    lines = [line for remark in remarks for line in textwrap.wrap(remark, width)]
    comments = [cst.EmptyLine(comment=cst.Comment(f"# {line}")) for line in lines]
    return statement.with_changes(leading_lines=[*statement.leading_lines, *comments])


def within(statement: cst.SimpleStatementLine, room: int, indent: str) -> cst.SimpleStatementLine:
    """Breaks a line that is too long: a chain after each call, and one call after each argument."""
    small = statement.body[0]
    call = getattr(small, "value", None)
    code = code_of(small)
    if len(statement.body) > 1 or not isinstance(call, cst.Call) or "\n" in code or len(code) <= room:
        return statement
    inner, outer = (cst.ParenthesizedWhitespace(indent=True, last_line=cst.SimpleWhitespace(s)) for s in (indent, ""))
    if _is_chained(call):
        value = _one_call_a_line(call, inner).with_changes(lpar=[cst.LeftParen(inner)], rpar=[cst.RightParen(outer)])
    elif call.args:
        commas = [*[cst.Comma(whitespace_after=inner)] * (len(call.args) - 1), cst.Comma(whitespace_after=outer)]
        arguments = [each.with_changes(comma=comma) for each, comma in zip(call.args, commas, strict=True)]
        value = call.with_changes(whitespace_before_args=inner, args=arguments)
    else:
        return statement
    return statement.with_changes(body=[small.with_changes(value=value)])


def _is_chained(call: cst.Call) -> bool:
    return isinstance(call.func, cst.Attribute) and isinstance(call.func.value, cst.Call)


def _one_call_a_line(call: cst.Call, space: cst.ParenthesizedWhitespace) -> cst.Call:
    if not (isinstance(call.func, cst.Attribute) and isinstance(call.func.value, cst.Call)):
        return call
    earlier = _one_call_a_line(call.func.value, space)
    return call.with_changes(func=call.func.with_changes(value=earlier, dot=cst.Dot(whitespace_before=space)))
