"""Watches a running script for the calls that train, evaluate or predict, and stops it at the one to measure."""

import contextlib
import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NoReturn

import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.model.pipeline import KERAS_LOOPS, TrainingCall
from feedbench.worker import clock, user_code
from feedbench.worker.scripts.iterators import Iterators
from feedbench.worker.scripts.keras_call import KerasCall
from feedbench.worker.scripts.later_calls import later_calls
from feedbench.worker.scripts.own_loop import OwnLoop, running_loops

Call = KerasCall | OwnLoop

_MOST_SINGLE_STEPS = 20
"""A script may take a few steps outside any loop, to try its model."""
_LOOPING_GRAPHS = ("reduce_body", "scan_body", "Dataset_")


class Finder:
    def __init__(
        self,
        files: Sequence[str],
        wanted: int | None,
        is_ready: Callable[[FrameType], bool],
        stop: Callable[[Call | Exception], NoReturn],
    ) -> None:
        """Calls `stop` at the call with the number `wanted`, or by default at the first that trains once `is_ready`."""
        self.seen: list[TrainingCall] = []
        self.later: list[TrainingCall] = []
        self.first_without_training: KerasCall | None = None
        self._files, self._wanted, self._is_ready, self._stop = files, wanted, is_ready, stop
        self._iterators = Iterators()
        self._hooks = contextlib.ExitStack()
        self._thread: int | None = None
        self._in_keras = False
        self._functions: list[Any] = []
        """The `tf.function`s that are being called, outermost first."""
        self._training_functions: weakref.WeakSet[Any] = weakref.WeakSet()
        self._passed_loops: set[tuple[CodeType, int]] = set()
        self._single_steps = 0
        self._strategy: Any = None

    def start(self) -> None:
        """Call this in the script's thread."""
        self._thread = threading.get_ident()
        for loop in KERAS_LOOPS:
            self._replace(tf.keras.Model, loop, functools.partial(self._keras_loop, loop))
        self._replace(tf.keras.Model, "train_on_batch", self._train_on_batch)
        self._replace(tf.GradientTape, "gradient", self._gradient)
        self._replace(type(tf.function(lambda: None)), "__call__", self._function)
        self._replace(tf.distribute.Strategy, "run", self._run)

    def finish(self) -> None:
        self._hooks.close()
        self._iterators.stop_recording()

    def _replace(self, owner: type, name: str, hook: Callable[..., Any]) -> None:
        original, active = getattr(owner, name), [True]

        @functools.wraps(original)
        def call(*arguments: Any, **keywords: Any) -> Any:
            """The script may have kept this function, as a bound method."""
            return hook(original, *arguments, **keywords) if active else original(*arguments, **keywords)

        # Each hook gets a code object of its own, by which the step's call is found among those on its line.
        function: Any = call
        function.__code__ = function.__code__.replace(co_name=name)
        setattr(owner, name, call)
        self._hooks.callback(setattr, owner, name, original)
        self._hooks.callback(active.clear)

    def _keras_loop(self, loop: str, original: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        if self._in_keras:
            return original(model, *arguments, **keywords)
        _, *given = inspect.signature(original).bind(model, *arguments, **keywords).arguments.items()
        frame, call = inspect.currentframe(), KerasCall(loop, model, dict(given))
        assert frame
        source = user_code.calling_line(frame)
        if not any((each.kind, each.source) == (loop, source) and not self._wanted for each in self.seen):
            if self._is_wanted(loop, source, frame):
                self._stop_at(call, frame)
            if loop != "fit" and self._is_ready(frame):
                self.first_without_training = self.first_without_training or call
        with self._inside_keras():
            return original(model, **_shortened(loop, dict(given)))

    def _train_on_batch(self, original: Any, *arguments: Any, **keywords: Any) -> Any:
        if self._in_keras:
            return original(*arguments, **keywords)
        began = clock.now()
        with self._inside_keras():
            result = original(*arguments, **keywords)
        self._step(clock.now() - began, eager=bool(arguments[0].run_eagerly))
        return result

    def _gradient(self, original: Any, *arguments: Any, **keywords: Any) -> Any:
        if not self._in_keras:
            self._require_this_keras()
            if tf.executing_eagerly():
                self._step(0.0, eager=True)
            else:
                self._training_functions.update(self._functions)
                self._require_one_batch_per_call()
        return original(*arguments, **keywords)

    def _function(self, original: Any, function: Any, *arguments: Any, **keywords: Any) -> Any:
        if self._in_keras or (tf.executing_eagerly() and threading.get_ident() != self._thread):
            return original(function, *arguments, **keywords)
        began = clock.now()
        self._functions.append(function)
        try:
            result = original(function, *arguments, **keywords)
        finally:
            self._functions.pop()
        if function in self._training_functions:
            self._training_functions.update(self._functions)
            if not self._functions and tf.executing_eagerly():
                self._step(clock.now() - began, eager=False)
        return result

    def _run(self, original: Any, strategy: Any, *arguments: Any, **keywords: Any) -> Any:
        if not (self._in_keras or type(strategy).__name__.startswith("_Default")):
            self._strategy = strategy
        return original(strategy, *arguments, **keywords)

    def _step(self, seconds: float, eager: bool) -> None:
        frame = self._script_frame()
        if not (loops := running_loops(frame)):
            self._single_steps += 1
            if self._single_steps > _MOST_SINGLE_STEPS:
                self._refuse(f"the steps at {user_code.calling_line(frame)} are not in a `for` or `while` statement")
            return
        loop = OwnLoop(loops, self._iterators, seconds, eager, self._strategy)
        site = loop.batches.frame.f_code, loop.batches.node.lineno
        if site not in self._passed_loops and self._is_wanted("loop", loop.batches.source, frame):
            if not loop.has_batches:
                self._refuse(f"the loop at {loop.batches.source} takes gradients, but passes no batch to its step")
            self._stop_at(loop, loop.epochs.frame)
        self._passed_loops.add(site)
        for opened in loop.drawn:
            opened.ended = any(
                loop.batches.holds(stack, header_only=True) for stack in opened.draws
            ) and loop.epochs.holds(opened.opened_at)

    def _is_wanted(self, kind: str, source: str, frame: FrameType) -> bool:
        self.seen.append(TrainingCall(kind, source, len(self.seen) + 1))
        if self._wanted:
            return len(self.seen) == self._wanted
        if not self._is_ready(frame):
            return False
        trains = ("fit", "loop")
        return kind in trains or not any(each.kind in trains for each in later_calls(frame, self._files, repeats=True))

    def _stop_at(self, call: Call, frame: FrameType) -> NoReturn:
        self.later = later_calls(frame, self._files, repeats=False)
        self._stop(call)

    def _require_one_batch_per_call(self) -> None:
        graph, names = tf.compat.v1.get_default_graph(), []
        draws = self._iterators.draws_in_graphs
        while graph is not None:
            names.append(getattr(graph, "name", ""))
            reads_in_a_loop = draws[graph] and "while_body" in names[-1]
            if reads_in_a_loop or draws[graph] > 1 or names[-1].startswith(_LOOPING_GRAPHS):
                frame = self._script_frame()
                source = user_code.calling_line(frame)
                if not any(each.source == source for each in self.seen) and self._is_wanted("loop", source, frame):
                    self._refuse(f"the tf.function that is called at {source} loops over batches inside its graph")
                return
            graph = getattr(graph, "outer_graph", None)

    def _require_this_keras(self) -> None:
        legacy = sys.modules.get("tf_keras")
        if (
            legacy
            and legacy.Model is not tf.keras.Model
            and any("tf_keras" in each.filename for each in inspect.stack(0))
        ):
            self._stop(
                FeedbenchError("the script trains with tf_keras. Set TF_USE_LEGACY_KERAS=1, and run feedbench again.")
            )

    def _refuse(self, cause: str) -> NoReturn:
        self._stop(
            FeedbenchError(
                f"{cause}, so feedbench cannot measure that training. Choose another call by its number, or name the "
                "dataset and the step: train.py:dataset --model train.py:train_step."
            )
        )

    def _script_frame(self) -> FrameType:
        """Under a distribution strategy, each replica runs in a thread of its own."""
        assert self._thread
        return sys._current_frames()[self._thread]

    @contextlib.contextmanager
    def _inside_keras(self) -> Iterator[None]:
        self._in_keras = True
        try:
            yield
        finally:
            self._in_keras = False


def _shortened(loop: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """A call before the measured one runs one step. The script needs all that `predict` returns."""
    arguments = {**arguments.pop("kwargs", {}), **arguments, "callbacks": None}
    if loop == "fit":
        arguments |= {"epochs": arguments.get("initial_epoch", 0) + 1, "validation_steps": 1, "validation_freq": 1}
    if loop != "predict":
        if hasattr(tf.nest.flatten(arguments.get("x"))[0], "shape"):  # Keras would make one batch of all rows.
            arguments["batch_size"] = arguments.get("batch_size") or 32
            arguments |= {"validation_batch_size": arguments["batch_size"]} if loop == "fit" else {}
        arguments["steps_per_epoch" if loop == "fit" else "steps"] = 1
    return arguments
