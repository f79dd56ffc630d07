"""Changes to a syntax tree, which leave the rest of the text as it is."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import libcst as cst
from libcst import matchers

from feedbench.diagnose.patch import layout
from feedbench.diagnose.patch.chain_comments import comments_of
from feedbench.diagnose.rewrites.lines import call_text
from feedbench.diagnose.source.source_file import SourceFile, Unpatchable, code_of
from feedbench.model.rewrites import ORIGINAL, Arguments, Step

Edit = Callable[[cst.Call], cst.BaseExpression]
"""Gets a call in which the calls that it holds are edited already."""
Remarks = Sequence[tuple[cst.Call, str]]
"""Each becomes a comment above the statement of its call."""

_STAYS_ABOVE = re.compile("feedbench: (cell|magic)")
_NO_SPACE = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


def with_arguments(call: cst.Call, changes: Arguments, parameters: Sequence[str] = ()) -> cst.Call:
    if changes and parameters and any(each.star for each in call.args):
        raise Unpatchable("a stage takes its arguments from * or **")
    arguments = list(call.args)
    for name, code in changes:
        names = [
            each.keyword.value if each.keyword else "".join(parameters[place : place + 1])
            for place, each in enumerate(arguments)
        ]
        value = cst.parse_expression(code)
        if name in names:
            old = arguments[names.index(name)]
            new = matchers.replace(value, matchers.Name(ORIGINAL), old.value)
            arguments[names.index(name)] = old.with_changes(value=new)
        elif arguments and arguments[-1].star == "**":  # The dict may have this key too.
            given = arguments[-1].value
            items = (
                code_of(given)[1:-1].rstrip(", \n")
                if isinstance(given, cst.Dict) and given.elements
                else f"**{code_of(given)}"
            )
            merged = cst.parse_expression(f'{{{items}, "{name}": {code}}}')
            arguments[-1] = arguments[-1].with_changes(value=merged)
        else:
            arguments = _appended(arguments, cst.Arg(value, cst.Name(name), _NO_SPACE), call)
    return call.with_changes(args=arguments)


def _appended(arguments: list[cst.Arg], new: cst.Arg, call: cst.Call) -> list[cst.Arg]:
    """The new argument takes over what ends the list, and gets a line of its own where the others have one."""
    if not arguments:
        return [new]
    *others, last = arguments
    between = others[-1].comma if others else cst.MaybeSentinel.DEFAULT
    space = between.whitespace_after if isinstance(between, cst.Comma) else call.whitespace_before_args
    is_on_own_line = isinstance(space, cst.ParenthesizedWhitespace)
    space = space_like(space)
    new = new.with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    end = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else last.whitespace_after_arg
    if isinstance(end, cst.ParenthesizedWhitespace) and is_on_own_line:  # A comment stays with its argument.
        space, bare = (
            space.with_changes(first_line=end.first_line),
            end.with_changes(first_line=cst.TrailingWhitespace()),
        )
        has_comma = isinstance(last.comma, cst.Comma)
        new = (
            new.with_changes(comma=cst.Comma(whitespace_after=bare))
            if has_comma
            else new.with_changes(whitespace_after_arg=bare)
        )
    return [
        *others,
        last.with_changes(comma=cst.Comma(whitespace_after=space), whitespace_after_arg=cst.SimpleWhitespace("")),
        new,
    ]


def space_like(space: cst.BaseParenthesizableWhitespace) -> cst.BaseParenthesizableWhitespace:
    """What separates a new argument: the same line break without its comments, or else a blank."""
    if isinstance(space, cst.ParenthesizedWhitespace):
        return space.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
    return cst.SimpleWhitespace(" ")


def new_call(step: Step) -> cst.Call:
    return cst.ensure_type(cst.parse_expression(f"_.{call_text(step)}"), cst.Call)


def chained(start: cst.BaseExpression, calls: Sequence[cst.Call], like: cst.Call) -> cst.BaseExpression:
    """Makes each call on the result of the one before. The calls get the line breaks and the brackets of `like`."""
    dot = like.func.dot if isinstance(like.func, cst.Attribute) else cst.Dot()
    value = start
    for call in calls:
        name = cst.ensure_type(call.func, cst.Attribute).attr
        value = call.with_changes(func=cst.Attribute(value, name, dot), lpar=(), rpar=())
    if not calls and isinstance(start, cst.Name):
        return start
    return value.with_changes(lpar=(*like.lpar, *value.lpar), rpar=(*value.rpar, *like.rpar))


def edited(file: SourceFile, edits: Mapping[cst.Call, Edit], helpers: Sequence[str], remarks: Remarks) -> str:
    """The file's text with the edits, and with the helpers that they need."""
    module = file.module.visit(_Editor(file, edits, helpers, remarks))
    return file.text_of(module)


class _Editor(cst.CSTTransformer):
    def __init__(
        self, file: SourceFile, edits: Mapping[cst.Call, Edit], helpers: Sequence[str], remarks: Remarks
    ) -> None:
        self._file, self._edits, self._helpers, self._remarks = file, edits, helpers, remarks
        self._width = layout.width_of(file.module.code)
        self._changed = {each for call in edits for each in file.ancestors(call)}
        self._comments = comments_of({file.statement(call) for call in edits})

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.Name:
        return original_node  # The comments of a chain are found by these nodes.

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.BaseExpression:
        return self._edits[original_node](updated_node) if original_node in self._edits else updated_node

    def leave_SimpleStatementLine(
        self, original_node: cst.SimpleStatementLine, updated_node: cst.SimpleStatementLine
    ) -> cst.SimpleStatementLine:
        if original_node not in self._changed:
            return updated_node
        room = self._width - self._file.start(original_node)[1]
        if len(code_of(updated_node.body[0])) > len(code_of(original_node.body[0])):
            updated_node = layout.within(updated_node, room, self._file.module.default_indent)
        updated_node = self._comments.restored(updated_node)
        remarks = [text for call, text in self._remarks if original_node in self._file.ancestors(call)]
        return layout.with_remarks(updated_node, remarks, room)

    def leave_IndentedBlock(
        self, original_node: cst.IndentedBlock, updated_node: cst.IndentedBlock
    ) -> cst.IndentedBlock:
        return updated_node.with_changes(body=self._tidied(original_node.body, updated_node.body))

    def leave_Module(self, original_node: cst.Module, updated_node: cst.Module) -> cst.Module:
        changed = next(place for place, each in enumerate(original_node.body) if each in self._changed)
        body = [*updated_node.body[:changed], *self._tidied(original_node.body[changed:], updated_node.body[changed:])]
        imports, functions = self._new_definitions(updated_node.code)
        earlier = [place for place, each in enumerate(body[:changed]) if _defines(each)]
        start = earlier[-1] + 1 if earlier and self._file.path.suffix == ".py" else changed
        settings = (place for place, each in enumerate(body[:changed], 1) if imports and _sets_a_variable(each))
        start = max(start, *settings, 0)
        if functions:  # They follow the user's own imports and definitions.
            body[start : start + 1] = _before(body[start], functions)
        if imports:
            # TensorFlow reads environment variables when it is imported.
            own = (place for place, each in enumerate(body[:start], 1) if _imports(each) or _sets_a_variable(each))
            if place := max(own, default=0):
                body[place:place] = imports
            else:
                body[start : start + 1] = _before(body[start], imports)
        return updated_node.with_changes(body=body)

    def _new_definitions(self, code: str) -> tuple[list[Any], list[Any]]:
        """The imports and the functions that the edited code needs."""
        module, scope = self._file.module, self._file.scope(self._file.module)
        definitions: list[Any] = []
        lines = [helper for helper in self._helpers if helper.startswith("from ")]
        for helper in (each for each in self._helpers if each not in lines):
            function = cst.ensure_type(cst.parse_statement(helper), cst.FunctionDef)
            name = function.name.value
            if name not in scope:
                definitions += [function] if name in code else []
            elif not any(code_of(getattr(each, "node", module)) == code_of(function) for each in scope[name]):
                raise Unpatchable(f"{self._file.path.name} already uses the name {name}")
        needs_tf = code.count("tf.") > module.code.count("tf.") or any("tf." in code_of(each) for each in definitions)
        needs_os = len(re.findall(r"\bos\.", code)) > len(re.findall(r"\bos\.", module.code))
        imports = {
            "import os": needs_os and "os" not in scope,
            "import tensorflow as tf": needs_tf and "tf" not in scope,
        }
        imports |= {line: (name := line.split()[-1]) in code and name not in scope for line in lines}
        return [cst.parse_statement(line) for line, is_needed in imports.items() if is_needed], definitions

    def _tidied(self, originals: Sequence[Any], statements: Sequence[Any]) -> list[Any]:
        """Leaves out a statement that has become `ds = ds`. Its comments go to the next statement."""
        kept, comments = list[Any](), list[cst.EmptyLine]()
        for place, (original, statement) in enumerate(zip(originals, statements, strict=True), start=1):
            has_comments = any(line.comment for line in statement.leading_lines)
            if (
                original in self._changed
                and _does_nothing(statement)
                and (place < len(statements) or (kept and not has_comments))
            ):
                remark = statement.trailing_whitespace.comment
                comments += [*statement.leading_lines, *([cst.EmptyLine(comment=remark)] if remark else [])]
            else:
                kept.append(
                    statement.with_changes(leading_lines=[*comments, *statement.leading_lines])
                    if comments
                    else statement
                )
                comments = []
        return kept


def _imports(statement: cst.CSTNode) -> bool:
    return matchers.matches(statement, matchers.SimpleStatementLine([matchers.Import() | matchers.ImportFrom()]))


def _sets_a_variable(statement: cst.CSTNode) -> bool:
    return not _defines(statement) and bool(re.search(r"environ|putenv|load_dotenv", code_of(statement)))


def _defines(statement: cst.CSTNode) -> bool:
    return isinstance(statement, cst.FunctionDef | cst.ClassDef) or _imports(statement)


def _before(statement: Any, new: Sequence[Any]) -> list[Any]:
    """Comments stay with their statement, but the marks of a notebook's cell and its magic stay above the new ones."""
    lines, gap = list(statement.leading_lines), [cst.EmptyLine()] * 2
    marks = [place for place, line in enumerate(lines) if line.comment and _STAYS_ABOVE.search(line.comment.value)]
    cut = marks[-1] + 1 if marks else next((place for place, line in enumerate(lines) if line.comment), len(lines))
    first, *others = (each.with_changes(leading_lines=gap) for each in new)
    first = first.with_changes(leading_lines=lines[:cut] if marks else gap)
    return [first, *others, statement.with_changes(leading_lines=[*gap, *lines[cut:]])]


def _does_nothing(statement: cst.CSTNode) -> bool:
    if not (isinstance(statement, cst.SimpleStatementLine) and len(statement.body) == 1):
        return False
    assignment = statement.body[0]
    return isinstance(assignment, cst.Assign) and all(
        each.target.deep_equals(assignment.value) for each in assignment.targets
    )
