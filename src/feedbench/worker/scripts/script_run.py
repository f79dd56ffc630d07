"""Runs a script as `__main__`, once in each process, until it reaches the call to measure.

The script runs in a thread that then waits for ever. So its `with` blocks stay open and its `finally` blocks never run.
"""

import asyncio
import atexit
import contextlib
import inspect
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import tensorflow as tf

from feedbench.model.errors import FeedbenchError, ScriptExited
from feedbench.model.pipeline import Pipeline, Script, ScriptCalls
from feedbench.observer import patching
from feedbench.worker import notes, tf_compat, user_code
from feedbench.worker.devices import Devices
from feedbench.worker.scripts.finder import Call, Finder
from feedbench.worker.scripts.main_module import MainModule
from feedbench.worker.scripts.own_loop import OwnLoop
from feedbench.worker.stages.uploads import uploads
from feedbench.worker.stopwatch import Stopwatch

_READ_AT_IMPORT = ("TF_", "CUDA_VISIBLE", "KERAS_BACKEND", "OMP_")
_WITHOUT_EFFECT = ("TF_CPP_MIN_LOG_LEVEL", "TF_FORCE_GPU_ALLOW_GROWTH", "TF_CONFIG")
LOOKED_FOR = (
    "feedbench looks for fit, evaluate or predict of a Keras model, and for a loop that calls train_on_batch or takes "
    "gradients with a GradientTape"
)


class ScriptRun:
    def __init__(self, pipeline: Pipeline, script: Script, devices: Devices, variables: Sequence[str]) -> None:
        """With `variables`, the script runs at least until it has them."""
        self.devices = devices
        self.call: Call | None = None
        self._script, self._variables = script, variables
        self._path = Path(script.file)
        self._frames: list[FrameType] = []
        self._settings: Callable[[], None] = lambda: None
        self._device, self._strategy = "", None
        self._outcome: queue.SimpleQueue[Call | BaseException | None] = queue.SimpleQueue()
        self._main = MainModule(pipeline, script)
        self._module = self._main.module
        self._finder = Finder(self._main.files, script.call, self._has_variables, self._stop)
        environment = dict(os.environ)
        with Stopwatch() as self.setup, self.setup.without_compiling():
            threading.Thread(target=self._run, name="script", daemon=True).start()
            outcome = self._outcome.get()
        self._finder.finish()
        self.uploaded_bytes = uploads().kept_bytes
        """Read now, since Keras makes datasets of its own when it trains."""
        atexit._clear()  # What the script does at its end comes after the measured call.
        self._conclude(outcome)
        _note_late_settings(environment)

    def variable(self, name: str) -> Any:
        """A global variable, or a local one of a function that is in progress. Raises KeyError."""
        for variables in (vars(self._module), *(frame.f_locals for frame in self._frames)):
            if name in variables:
                return variables[name]
        raise KeyError(name)

    @property
    def has_only_functions(self) -> bool:
        values = [vars(self._module).get(name) for name in self._variables]
        plain = all(callable(value) and not isinstance(value, tf.keras.Model) for value in values)
        return bool(values) and plain and self._path.suffix == ".py"

    def calls(self, is_measured: bool) -> ScriptCalls:
        seen, later = self._finder.seen, self._finder.later
        measured = self._measured if is_measured else None
        reached = {each.source for each in seen}
        others = [each for each in seen if each != measured] + [each for each in later if each.source not in reached]
        return ScriptCalls(measured, tuple(others))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Gives another thread the settings and the scopes that the script's thread had at the call."""
        self._settings()
        with contextlib.ExitStack() as scopes:
            if self._strategy:
                scopes.enter_context(self._strategy.scope())
            if self._device:
                scopes.enter_context(tf.device(self._device))
            yield

    def _run(self) -> None:
        try:
            asyncio.set_event_loop(asyncio.new_event_loop())
            self._finder.start()
            with self._devices_as_on_a_gpu():
                self._main.run(stop_at_guard=lambda: self.has_only_functions)
        except BaseException as error:
            if threading.current_thread() is threading.main_thread():  # The script has forked, and this is the child.
                raise
            self._outcome.put(error)
        else:
            self._outcome.put(None)

    @contextlib.contextmanager
    def _devices_as_on_a_gpu(self) -> Iterator[None]:
        """TensorFlow uses logical devices only when told to."""
        if not self.devices.logical:
            yield
            return

        def mirrored(initialise: Any, strategy: Any, devices: Any = None, *more: Any, **keywords: Any) -> None:
            initialise(strategy, devices or list(self.devices.names), *more, **keywords)

        patching.wrap(tf.distribute.MirroredStrategy, "__init__", mirrored)
        with self.devices.default_for_variables():
            yield

    def _has_variables(self, frame: FrameType) -> bool:
        self._frames = list(user_code.frames_from(frame))
        try:
            return all(self.variable(name) is not None for name in self._variables)
        except KeyError:
            return False

    def _stop(self, outcome: Call | Exception) -> NoReturn:
        self._frames = list(user_code.frames_from(inspect.currentframe()))
        in_replica = tf.distribute.has_strategy() and tf.distribute.get_replica_context()
        if tf.distribute.has_strategy() and not in_replica:
            self._strategy = tf.distribute.get_strategy()
        try:
            self._device = tf_compat.scope_device() if tf.executing_eagerly() and not in_replica else ""
            self._settings = tf_compat.thread_settings()
        except tf_compat.Moved as moved:
            moved.warn("the call runs outside the script's device scope and summary writer")
        self._outcome.put(outcome)
        while True:
            threading.Event().wait()

    def _conclude(self, outcome: Call | BaseException | None) -> None:
        name, seen = self._path.name, self._finder.seen
        if isinstance(outcome, SystemExit):
            if outcome.code and not (self._variables and all(each in vars(self._module) for each in self._variables)):
                if not isinstance(outcome.code, int):  # As Python does. The message may be secret, like all output.
                    print(outcome.code, file=sys.__stdout__)
                status = outcome.code if isinstance(outcome.code, int) else 1
                raise ScriptExited(
                    f"{name} exited with status {status} before it trained. Check the arguments that it gets."
                )
        elif isinstance(outcome, BaseException):
            raise outcome
        elif outcome:
            self.call, self._measured = outcome, seen[-1]
            if isinstance(outcome, OwnLoop):
                outcome.prepare()
                self.setup.seconds -= outcome.first_step_s
            return
        if self._script.call:
            listed = "; ".join(map(str, seen)) or "none"
            raise FeedbenchError(
                f"{name} ended before its call {self._script.call}. Its calls: {listed}. {LOOKED_FOR}."
            )
        if self._finder.first_without_training:
            self.call, self._measured = (
                self._finder.first_without_training,
                next(each for each in seen if each.kind in ("evaluate", "predict")),
            )
            notes.add(
                f"{name} ran to its end, in case it would train; choose call {self._measured.number} to stop it there"
            )
        elif not self._variables:
            raise FeedbenchError(
                f"{name} ended without training. {LOOKED_FOR}. Check the script's arguments, "
                f"or name one of its datasets: {name}:VARIABLE."
            )


def _note_late_settings(before: dict[str, str]) -> None:
    for name, value in os.environ.items():
        if name.startswith(_READ_AT_IMPORT) and name not in _WITHOUT_EFFECT and before.get(name) != value:
            notes.add(
                f"the script sets {name} after feedbench has imported TensorFlow; if it matters, set it in your shell"
            )
