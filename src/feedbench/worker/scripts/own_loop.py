"""A training loop of the script's own, which is found during its first step.

The script never goes on from that step. The loop over epochs runs again as a copy, so the code after it cannot run.
"""

import ast
import contextlib
import copy
import gc
import itertools
import types
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.worker import tf_compat, user_code
from feedbench.worker.inputs.generators import Restartable, can_restart
from feedbench.worker.scripts import syntax
from feedbench.worker.scripts.iterators import Iterators, Opened, Stack
from feedbench.worker.scripts.loop_split import SplitLoop, split
from feedbench.worker.stages import dataset_record

_WRAPPERS = ("enumerate", "tqdm")
_RANGES = ("range", "trange")


@dataclass(frozen=True)
class Running:
    """A loop that is in progress."""

    frame: FrameType
    node: syntax.Loop
    callee: CodeType | None

    @property
    def source(self) -> str:
        return user_code.line_name(self.frame.f_code.co_filename, self.node.lineno)

    def holds(self, stack: Stack, header_only: bool = False) -> bool:
        last = self.node.body[0].lineno - 1 if header_only else self.node.end_lineno or 0
        return any(
            code is self.frame.f_code and self.node.lineno <= line <= max(last, self.node.lineno)
            for code, line in stack
        )

    def evaluate(self, expression: ast.expr) -> Any:
        code = compile(ast.Expression(expression), self.frame.f_code.co_filename, "eval")
        return eval(code, {**self.frame.f_globals, **self.frame.f_locals})

    def length(self) -> int | None:
        """The number of rounds, where the header limits it with `range` or `islice`."""
        calls = dict(syntax.calls_in([self.node.iter])) if isinstance(self.node, ast.For) else {}
        with contextlib.suppress(Exception):  # The loop may have changed the variables since.
            if "islice" in calls:
                return int(self.evaluate(calls["islice"].args[-1]))
            counter = next(calls[name] for name in _RANGES if name in calls)
            if "Dataset" not in ast.unparse(counter.func):
                return len(range(*(int(self.evaluate(each)) for each in counter.args)))
        return None

    def iterated(self) -> ast.expr | None:
        """What a `for` runs over, without `enumerate` and a progress bar."""
        items = self.node.iter if isinstance(self.node, ast.For) else None
        while isinstance(items, ast.Call) and items.args and next(syntax.calls_in([items]))[0] in _WRAPPERS:
            items = items.args[0]
        return items


def running_loops(innermost: FrameType) -> list[Running]:
    """Innermost first."""
    loops, callee = [], None
    frame: FrameType | None = innermost
    while frame:
        code = frame.f_code
        if user_code.is_outside_frameworks(code.co_filename) and (
            code.co_name == "<module>" or code.co_name.isidentifier()
        ):
            nodes = (each for each in reversed(syntax.scope_of(frame)[1]) if isinstance(each, syntax.Loop))
            loops += [
                Running(frame, node, callee)
                for node in nodes
                if any(syntax.spans(each, frame.f_lineno) for each in node.body)
            ]
        frame, callee = frame.f_back, code
    return loops


class OwnLoop:
    loop = "step"
    batch_size = None

    def __init__(
        self, loops: Sequence[Running], iterators: Iterators, first_step_s: float, eager: bool, strategy: Any
    ) -> None:
        self.first_step_s, self.eager, self.strategy = first_step_s, eager, strategy
        self._iterators = iterators
        splits = [split(each.node, each.frame, each.callee) for each in loops]
        place = self._batch_loop(loops, splits)
        self.has_batches = place is not None
        self._split, self.batches = splits[place or 0], loops[place or 0]
        self.epochs = loops[min((place or 0) + 1, len(loops) - 1)]
        self.drawn = self._drawn(self.batches, self._split)
        self.dataset = _one_dataset(self.drawn, self.batches)
        self.steps = self.batches.length() if self.dataset is not None else None

    @property
    def pass_steps(self) -> int | None:
        """Where no dataset feeds the loop."""
        items = self.batches.iterated()
        if isinstance(items, ast.Name) and isinstance(value := self.batches.evaluate(items), Sized):
            with contextlib.suppress(TypeError):  # A progress bar over a generator has none.
                return len(value)
        is_range = isinstance(items, ast.Call) and next(syntax.calls_in([items]))[0] in _RANGES
        return self.batches.length() if is_range else None

    @property
    def empties_its_input(self) -> bool:
        """Whether the first epoch uses up an iterator that the later ones need, if that iterator ends."""
        items = self.batches.iterated()
        if self.epochs is self.batches or self.epochs.length() == 1 or not isinstance(items, ast.Name):
            return False
        leaves_early = any(isinstance(node, ast.Break) for node in ast.walk(self.batches.node))
        return not leaves_early and any(self.batches.evaluate(items) is value for value in self._one_shots.values())

    def prepare(self) -> None:
        """Compiles the copy, and frees the iterators of the script's own first epoch."""
        frame, node = self.epochs.frame, self.epochs.node
        stored = syntax.names_in([node], ast.Store)
        self._variables = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
        self._counters = {
            name: value for name in stored if type(value := frame.f_globals.get(name)) in (int, float, bool)
        }
        visible = {**frame.f_globals, **frame.f_locals}
        self._one_shots = {
            name: visible[name]
            for name in syntax.names_in([node], ast.Load)
            if name not in stored and self._can_renew(visible.get(name))
        }
        self._renewals = {name: self._renewal(value) for name, value in self._one_shots.items()}
        if any(isinstance(each, ast.Yield | ast.YieldFrom | ast.Await) for each in ast.walk(node)):
            raise FeedbenchError(
                f"the loop at {self.epochs.source} is in a generator or a coroutine, so it cannot be run "
                "again. Give its input and its step as functions."
            )
        self._function = self._compile_copy()
        self.caller_line = None
        if self.batches.frame is not frame:
            self._rewrite_function()
            self.caller_line = self.batches.frame.f_back and self.batches.frame.f_back.f_lineno
        for opened in self.drawn:
            if self.epochs.holds(opened.opened_at) and (iterator := opened.iterator()):
                tf_compat.release_iterator(iterator)

    def run(self) -> None:
        """Runs the loop over epochs from its start, with new iterators and with its counters set back."""
        self.epochs.frame.f_globals.update(self._counters)
        self._function(**{**self._variables, **{name: renew() for name, renew in self._renewals.items()}})

    def _batch_loop(self, loops: Sequence[Running], splits: Sequence[SplitLoop]) -> int | None:
        """An inner loop may repeat a step on one batch, as a GAN's critic does."""
        draws = [bool(self._drawn(loop, each)) for loop, each in zip(loops, splits, strict=True)]
        for wanted in (
            lambda place: draws[place] or splits[place].follows_target,
            lambda place: splits[place].has_batch,
        ):
            if (found := next(filter(wanted, range(len(loops))), None)) is not None:
                return found
        return None

    def _drawn(self, loop: Running, parts: SplitLoop) -> list[Opened]:
        passed = [opened for iterator in parts.iterators if (opened := self._iterators.of(iterator))]
        in_loop = (each for each in self._iterators.open_ones() if any(map(loop.holds, each.draws)))
        return passed + [each for each in in_loop if not any(each is other for other in passed)]

    def _can_renew(self, value: Any) -> bool:
        return can_restart(value) or self._iterators.of(value) is not None

    def _renewal(self, value: Any) -> Callable[[], Iterator[Any]]:
        opened = self._iterators.of(value)
        return opened.reopen if opened else Restartable(value).__iter__

    def _compile_copy(self) -> Callable[..., None]:
        frame, node = self.epochs.frame, self.epochs.node
        scope = syntax.scope_of(frame)[0]
        if isinstance(scope, ast.Module):  # The script's functions may read what the loop assigns.
            shared = syntax.names_in([node], ast.Store)
        else:
            shared = [name for each in ast.walk(scope) if isinstance(each, ast.Global) for name in each.names]
        parameters = ", ".join({**self._variables, **self._renewals})
        declaration = f"global {', '.join(shared)}" if shared else "pass"
        module: Any = ast.parse(f"def loop({parameters}): {declaration}")
        module.body[0].body.append(self._with_rewritten_loop(node))
        code = _codes_in(compile(module, frame.f_code.co_filename, "exec", dont_inherit=True))
        return types.FunctionType(next(code).replace(co_name=frame.f_code.co_name), frame.f_globals)

    def _rewrite_function(self) -> None:
        """For a loop over batches that is in another function than the loop over epochs."""
        old = self.batches.frame.f_code
        module = compile(self._with_rewritten_loop(syntax.tree_of(old.co_filename)), old.co_filename, "exec")
        new = next(
            code
            for code in _codes_in(module)
            if (code.co_name, code.co_firstlineno) == (old.co_name, old.co_firstlineno)
        )
        for function in gc.get_referrers(old):
            if isinstance(function, types.FunctionType) and function.__code__ is old:
                function.__code__ = new

    def _with_rewritten_loop(self, node: Any) -> Any:
        return copy.deepcopy(node, {id(self._split.original): self._split.rewritten})


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return itertools.chain(inner, *map(_codes_in, inner))


def _one_dataset(drawn: Sequence[Opened], loop: Running) -> Any:
    """The dataset whose elements are the loop's batches, one for each step."""
    draws = [sum(count for stack, count in each.draws.items() if loop.holds(stack)) for each in drawn]
    if not drawn or max(draws) > 1 or any(each.dataset is None for each in drawn):
        return None
    datasets = [_without_enumerate(each.dataset) for each in drawn]
    return datasets[0] if len(datasets) == 1 else tf.data.Dataset.zip(tuple(datasets))


def _without_enumerate(dataset: Any) -> Any:
    call = dataset_record.call_of(dataset)
    return call.arguments[0] if call and call.method == "enumerate" else dataset
