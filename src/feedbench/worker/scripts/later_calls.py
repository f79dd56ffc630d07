"""Reads in the source which calls may follow the one in progress, since nothing after the measured call may run."""

import ast
from collections.abc import Iterator, Sequence
from types import FrameType

from feedbench.model.pipeline import KERAS_LOOPS, TrainingCall
from feedbench.observer.call_sites import frames_from
from feedbench.worker import syntax, user_code

_OF_A_LOOP = ("train_on_batch", "GradientTape")

Code = tuple[str, ast.stmt]
"""A statement, and the name of its file."""


def later_calls(frame: FrameType, files: Sequence[str], repeats: bool) -> list[TrainingCall]:
    """`files` are the script, or the cells of a notebook. With `repeats`, loops in progress count as later too.

    Calls are known only by their names here, so the `fit` of another library is among them.
    """
    frames = list(frames_from(frame))
    following = [(each.f_code.co_filename, statement) for each in frames for statement in _following(each, repeats)]
    running = frames[-1].f_code.co_filename if frames else ""
    for file in files[files.index(running) + 1 :] if running in files else ():
        following += [(file, statement) for statement in syntax.tree_of(file).body]
    return list(dict.fromkeys(_calls(following, _definitions(files), set())))


def _following(frame: FrameType, repeats: bool) -> Iterator[ast.stmt]:
    scope, statements = syntax.scope_of(frame)
    for parent, statement in reversed(list(zip([scope, *statements], statements, strict=False))):
        block = next(block for block in syntax.blocks_of(parent) if statement in block)
        if not isinstance(parent, syntax.Loop):
            yield from block[block.index(statement) + 1 :]
        elif repeats:
            yield from block


def _definitions(files: Sequence[str]) -> dict[str, list[Code]]:
    """The user's functions and methods, by name."""
    definitions: dict[str, list[Code]] = {}
    for file in dict.fromkeys((*files, *(each for each in user_code.own_files() if each.endswith(".py")))):
        for node in ast.walk(syntax.tree_of(file)):
            if isinstance(node, syntax.Function):
                definitions.setdefault(node.name, []).extend((file, statement) for statement in node.body)
    return definitions


def _calls(code: Sequence[Code], definitions: dict[str, list[Code]], entered: set[str]) -> Iterator[TrainingCall]:
    for file, statement in code:
        if isinstance(statement, syntax.Function | ast.ClassDef):
            continue
        for name, call in sorted(syntax.calls_in([statement]), key=lambda each: each[1].lineno):
            if name in _OF_A_LOOP or (name in KERAS_LOOPS and isinstance(call.func, ast.Attribute)):
                yield TrainingCall("loop" if name in _OF_A_LOOP else name, user_code.line_name(file, call.lineno))
            # A function may also be passed on, as to `app.run` or `strategy.run`.
            for each in (name, *syntax.names_in(call.args, ast.Load)):
                if each in definitions and each not in entered:
                    entered.add(each)
                    yield from _calls(definitions[each], definitions, entered)
