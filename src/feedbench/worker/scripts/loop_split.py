"""Splits the body of a loop into the part that gets a batch and the part that trains on it.

The rewritten loop asks a hook which parts to run, so that one loop serves to time the training, the input alone and
the model alone. `loop_hooks.py` has the hooks.
"""

import ast
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from feedbench.worker.scripts import syntax
from feedbench.worker.scripts.loop_batches import ITERATORS, rows_in

HOOKS = "__feedbench__"
"""The built-in name of the object whose `hook` is that of the current thread."""

_TEMPLATE = f"""
with {HOOKS}.hook:
    for TARGET in {HOOKS}.hook.over(ITEMS):
        if {HOOKS}.hook.reads:
            READING
            {HOOKS}.hook.read([BATCH])
        [BATCH] = {HOOKS}.hook.batch
        if {HOOKS}.hook.skips:
            continue
        try:
            TRAINING
        finally:
            {HOOKS}.hook.stepped()
"""


@dataclass(frozen=True)
class SplitLoop:
    original: syntax.Loop
    rewritten: ast.stmt
    has_batch: bool
    """Whether the step gets arrays that change from step to step."""
    follows_target: bool
    """Whether the batch is the loop's item, or is chosen by it."""
    iterators: tuple[Any, ...]
    """Those that the step gets as arguments."""


def split(original: syntax.Loop, frame: FrameType, callee: CodeType | None) -> SplitLoop:
    """`frame` is in the first step of the loop, and is calling `callee`."""
    loop, variables = copy.deepcopy(original), {**frame.f_globals, **frame.f_locals}
    current = next(place for place, statement in enumerate(loop.body) if syntax.spans(statement, frame.f_lineno))
    with_tape = (place for place in range(current + 1) if "GradientTape" in dict(syntax.calls_in([loop.body[place]])))
    first = next(with_tape, current)
    reading, training = loop.body[:first], loop.body[first:]
    targets = syntax.names_in([loop.target], ast.Store) if isinstance(loop, ast.For) else []
    assigned = [*targets, *syntax.names_in(reading, ast.Store)]
    holding = [name for name in dict.fromkeys(assigned) if rows_in(variables.get(name)) is not None]
    iterators: list[Any] = []
    hoisted: list[ast.Assign] = []

    def hoist(expression: ast.expr) -> ast.expr:
        name = f"{HOOKS}{len(hoisted)}__"
        hoisted.append(ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], expression), expression))
        return ast.copy_location(ast.Name(name, ast.Load()), expression)

    def argument(expression: ast.expr) -> ast.expr:
        if isinstance(expression, ast.Tuple | ast.List):
            expression.elts = list(map(argument, expression.elts))
        elif isinstance(expression, ast.Starred):
            expression.value = argument(expression.value)
        elif isinstance(expression, ast.Name | ast.Attribute):
            if isinstance(value := _value_of(expression, variables), ITERATORS):
                iterators.append(value)
                return hoist(expression)
        elif not isinstance(expression, ast.Constant | ast.Lambda | ast.GeneratorExp):
            return hoist(expression)
        return expression

    if call := _step_call(training[0], variables, callee):
        call.args = list(map(argument, call.args))
        for keyword in call.keywords:
            keyword.value = argument(keyword.value)
    elif isinstance(training[0], ast.With) and not any(_is_data(variables[name]) for name in holding):
        _HoistSlices(set(assigned), set(syntax.names_in(training[:1], ast.Store)), hoist).visit(training[0])
    used = syntax.names_in(training, ast.Load)
    batch = [*(name for name in holding if name in used), *syntax.names_in(hoisted, ast.Store)]
    has_batch = len(batch) > len(iterators)
    follows = set(targets) & {*holding, *syntax.names_in([*reading, *hoisted], ast.Load)}
    rewritten = _rewritten(loop, [*reading, *hoisted], batch, training)
    return SplitLoop(original, rewritten, has_batch, has_batch and bool(follows), tuple(iterators))


def _is_data(value: Any) -> bool:
    """As opposed to row numbers."""
    return not (getattr(value, "ndim", 0) == 1 and "int" in str(getattr(value, "dtype", "")))


class _HoistSlices(ast.NodeTransformer):
    """For a block that trains on `x[start:end]` in place."""

    def __init__(self, of_the_loop: set[str], of_the_block: set[str], hoist: Callable[[ast.expr], ast.expr]) -> None:
        self._of_the_loop, self._of_the_block, self._hoist = of_the_loop, of_the_block, hoist

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        names = set(syntax.names_in([node], ast.Load))
        if isinstance(node.ctx, ast.Load) and names & self._of_the_loop and not names & self._of_the_block:
            return self._hoist(node)
        return self.generic_visit(node)


def _step_call(statement: ast.stmt, variables: dict[str, Any], callee: CodeType | None) -> ast.Call | None:
    if any(syntax.blocks_of(statement)):
        return None
    calls = (call for _, call in syntax.calls_in([statement]))
    return next((call for call in calls if callee in {*_codes_of(_value_of(call.func, variables))}), None)


def _codes_of(function: Any) -> Iterator[CodeType]:
    for each in (function, getattr(function, "func", None), getattr(type(function), "__call__", None)):  # noqa: B004
        if code := getattr(each, "__code__", None):
            yield code


def _value_of(expression: ast.expr, variables: dict[str, Any]) -> Any:
    """Only names and attributes are evaluated, since anything else could have an effect."""
    if isinstance(expression, ast.Attribute):
        return getattr(_value_of(expression.value, variables), expression.attr, None)
    return variables.get(expression.id) if isinstance(expression, ast.Name) else None


def _rewritten(loop: syntax.Loop, reading: list[ast.stmt], batch: list[str], training: list[ast.stmt]) -> ast.stmt:
    (rewritten,) = ast.parse(_TEMPLATE.replace("BATCH", ", ".join(batch))).body
    for node in ast.walk(rewritten):
        ast.copy_location(node, loop.iter if isinstance(loop, ast.For) else loop.test)
    new: Any = rewritten.body[0]  # type: ignore[attr-defined]
    if isinstance(loop, ast.For):
        new.target, new.iter.args = loop.target, [loop.iter]
    else:
        new.target.id = f"{HOOKS}item__"
        new.iter.args = [ast.Constant(None)]
        reading = [ast.If(ast.UnaryOp(ast.Not(), loop.test), [ast.Break()], []), *reading]
    new.body[0].body[:1] = reading
    new.body[-1].body, new.orelse = training, loop.orelse
    return ast.fix_missing_locations(rewritten)
