"""Implements `WholeRunJob`."""

import contextlib
import functools
import importlib
import inspect
import itertools
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.model.pipeline import ARRAY_NAMES, KERAS_LOOPS
from feedbench.model.rewrites import RESIDENT_FILE
from feedbench.model.whole_run import Received, Switch, Use, WholeRun
from feedbench.observer import patching
from feedbench.observer.call_sites import caller_of
from feedbench.process.protocol import WholeRunJob
from feedbench.worker import main_thread, user_code
from feedbench.worker.live import holding
from feedbench.worker.live.statements import is_in_a_for_header
from feedbench.worker.rewriting.facts import varying_stages
from feedbench.worker.rewriting.received import received
from feedbench.worker.scripts.later_calls import later_calls
from feedbench.worker.scripts.launch import Variables
from feedbench.worker.scripts.main_module import MainModule
from feedbench.worker.scripts.switches import record_options, with_constant_flipped
from feedbench.worker.stages import file_cache
from feedbench.worker.targets.loaded_pipeline import enter
from feedbench.worker.training import callbacks

_EPOCHS = 3
_DATA = ("x", "validation_data")
_MOST_USES_OF_A_LINE = 3


class _Shortener(holding.Holder):
    """Ends each pass of a job's own loop after a few steps, and after a few passes at once."""

    def __init__(self, steps: int) -> None:
        self._steps, self._passes = steps, 0

    def is_cut(self) -> bool:
        return self.rounds >= (self._steps if self._passes < 2 * _EPOCHS else 1)

    def repeats_pass(self) -> bool:
        self._passes += 1
        return super().repeats_pass()


class WholeRunner(WholeRunJob):
    def __post_init__(self) -> None:
        self._uses: list[Use] = []
        self._lines: Counter[str] = Counter()
        self._caches = self._frozen_stages = 0
        self._is_inside = False
        assert self.pipeline.script
        enter(self.pipeline, use_logical_device=False)
        self._main = MainModule(self.pipeline, self.pipeline.script)

    def run(self) -> WholeRun:
        outcome: list[WholeRun] = []
        main_thread.run(lambda: outcome.append(self._run()))
        return outcome[0]

    def _run(self) -> WholeRun:
        assert self.pipeline.script
        file_cache.reset()
        main = self._main
        self._watch()
        switches, ending = list[Switch](), WholeRun((), 0)
        record_options(switches)
        Variables(self.pipeline.script, lambda _: None)
        holding.hold(self.pipeline.script.held)
        holding.slot.holder = _Shortener(self.steps)
        try:
            main.run(lambda: False, lambda statements: with_constant_flipped(statements, self.flipped, switches))
        except BaseException as error:
            if not (isinstance(error, SystemExit) and not error.code):
                frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
                own = [frame for frame in frames if caller_of(frame) is frame] or frames
                has_more = bool(later_calls(own[-1], main.files, repeats=False))
                ending = WholeRun((), 0, type(error).__name__, user_code.calling_line(own[-1]), has_more)
        return replace(
            ending,
            uses=tuple(self._uses),
            caches=self._caches,
            frozen_stages=self._frozen_stages,
            switches=tuple(dict.fromkeys(switches)),
        )

    def _watch(self) -> None:
        patching.wrap(tf.random, "set_seed", lambda set_seed, seed: set_seed((seed or 0) + self.chance))
        tf.keras.utils.set_random_seed(1)

        def counted_cache(cache: Callable[..., Any], dataset: Any, *arguments: Any, **keywords: Any) -> Any:
            self._caches += not self._is_inside
            if not self._is_inside and tf.executing_eagerly():
                self._frozen_stages += varying_stages(dataset)
            return cache(dataset, *arguments, **keywords)

        patching.wrap(tf.data.Dataset, "cache", counted_cache)
        for loop in KERAS_LOOPS:
            patching.wrap(tf.keras.Model, loop, functools.partial(self._keras_call, loop))
        for file in (Path(path) for path in self.pipeline.patched if Path(path).name == RESIDENT_FILE):
            patching.wrap(
                importlib.import_module(file.stem), "fit_on_device", functools.partial(self._keras_call, "fit")
            )
        for name in ("__iter__", "as_numpy_iterator"):
            patching.wrap(tf.data.Dataset, name, self._iteration)

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        self._is_inside = True
        try:
            yield
        finally:
            self._is_inside = False

    def _begin(self, kind: str, data: dict[str, Any]) -> int | None:
        """Records a use before it runs, since it may fail. None for a line that has been recorded often enough."""
        source = user_code.calling_line(inspect.currentframe())
        self._lines[source] += 1
        if self._lines[source] > _MOST_USES_OF_A_LINE:
            return None
        self._uses.append(Use(kind, source, self._received(data)))
        return len(self._uses) - 1

    def _received(self, data: dict[str, Any]) -> dict[str, Received]:
        return {name: received(each, self.steps) for name, each in data.items() if isinstance(each, tf.data.Dataset)}

    def _iteration(self, original: Callable[..., Any], dataset: Any) -> Any:
        if self._is_inside or not tf.executing_eagerly() or not user_code.direct_site(inspect.currentframe()):
            return original(dataset)
        with self._inside():
            is_recorded = self._begin("loop", {"dataset": dataset}) is not None
            # Other loops may have to agree with what `predict` returns, and a call of `next` needs its batch.
            if self.pipeline.is_own_loop and is_in_a_for_header(inspect.currentframe()):
                dataset = dataset.take(self.steps if is_recorded else 1)
            return original(dataset)

    def _keras_call(self, loop: str, original: Callable[..., Any], model: Any, *arguments: Any, **keywords: Any) -> Any:
        if self._is_inside:
            return original(model, *arguments, **keywords)
        _, *bound = inspect.signature(original).bind(model, *arguments, **keywords).arguments.items()
        given = dict(bound)
        given |= given.pop("kwargs", {})
        counts, results, epochs = Counter[str](), dict[str, float](), given.get("epochs", 1)
        with self._inside():
            place = self._begin(loop, {name: given.get(name) for name in _DATA})
            steps_before = _iterations(model)
            with callbacks.counting(given.get("callbacks"), counts) as last:
                value = original(model, **self._shortened(loop, given, place is not None) | {"callbacks": last})
            # A callback may have changed what the data is read from, which a new cache would miss.
            has_run_callbacks = place is not None and loop == "fit" and given.get("callbacks")
            after = self._received(
                {f"{name} afterwards": given.get(name) for name in _DATA} if has_run_callbacks else {}
            )
        counts["the steps that are trained"] = _iterations(model) - steps_before
        if loop == "fit":
            for name, values in getattr(value, "history", {}).items():
                results |= {f"{name} in epoch {n}": _total(each) for n, each in enumerate(values, start=1)}
                values += values[-1:] * (
                    epochs - given.get("initial_epoch", 0) - len(values)
                )  # For the script's plots.
            results["the weights"] = sum(_total(np.abs(each)) for each in model.get_weights() if each.dtype.kind == "f")
        elif loop == "predict":
            counts["the rows that are returned"] = int(tf.nest.flatten(value)[0].shape[0])
        if place is not None:
            use = self._uses[place]
            self._uses[place] = replace(use, data={**use.data, **after}, counts=dict(counts), results=results)
        return value

    def _shortened(self, loop: str, given: dict[str, Any], is_recorded: bool) -> dict[str, Any]:
        """The script needs all that `predict` returns."""
        given = dict(given)
        if loop == "fit":
            given["epochs"] = min(
                given.get("epochs", 1), given.get("initial_epoch", 0) + (_EPOCHS if is_recorded else 1)
            )
        limits = {"fit": {"x": "steps_per_epoch", "validation_data": "validation_steps"}, "evaluate": {"x": "steps"}}
        for name, limit in limits.get(loop, {}).items():
            data, batch_size = given.get(name), given.get("batch_size") or 32
            if given.get(limit) and given[limit] > 0:  # The remainder shows whether the steps come in groups.
                given[limit] = min(int(given[limit]), self.steps + int(given[limit]) % self.group)
            elif isinstance(data, tf.data.Dataset):
                given[name] = data.take(self.steps) if not 0 <= int(data.cardinality()) <= self.steps else data
            elif data is not None and _length(data, batch_size) > self.steps:
                if name == "x" and _rows(data) and not given.get("validation_split"):
                    given |= {part: _first_rows(given[part], self.steps * batch_size) for part in _parts_of(given)}
                else:
                    given[limit] = self.steps
                    given["batch_size"] = given.get("batch_size") or (batch_size if _rows(data) else None)
        return given


def _iterations(model: Any) -> int:
    iterations = getattr(getattr(model, "optimizer", None), "iterations", 0)
    return int(iterations.numpy()) if hasattr(iterations, "numpy") else 0


def _total(value: Any) -> float:
    return float(np.nan_to_num(np.sum(np.asarray(value, "float64"))))


def _rows(data: Any) -> int:
    return next(itertools.chain(getattr(tf.nest.flatten(data)[0], "shape", ()), [0]))


def _parts_of(given: dict[str, Any]) -> list[str]:
    return [name for name in ARRAY_NAMES if given.get(name) is not None]


def _first_rows(arrays: Any, count: int) -> Any:
    if isinstance(arrays, list) and np.isscalar(tf.nest.flatten(arrays[0])[0]):
        return arrays[:count]
    return tf.nest.map_structure(lambda array: array[:count], arrays)


def _length(data: Any, batch_size: int) -> float:
    """In batches. A generator ends by itself, or has a limit."""
    return len(data) if isinstance(data, tf.keras.utils.Sequence) else _rows(data) / batch_size
