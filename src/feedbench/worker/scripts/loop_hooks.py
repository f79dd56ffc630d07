"""The four ways to run a script's own loop. `loop_split.py` shows where the loop calls its hook."""

import builtins
import contextlib
import functools
import inspect
import itertools
import linecache
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.worker import clock, user_code
from feedbench.worker.devices import HOST, Devices
from feedbench.worker.scripts import iterators
from feedbench.worker.scripts.loop_batches import ITERATORS, SameBatch, batch_in, counted_on, on_device, rows_in
from feedbench.worker.scripts.loop_split import HOOKS
from feedbench.worker.scripts.own_loop import OwnLoop
from feedbench.worker.stages.dataset_record import Rebuilder
from feedbench.worker.training.pacer import Pacer
from feedbench.worker.training.validation import Validation


class _StartAgain(BaseException):
    """Leaves the loop over epochs, which then runs from its start."""


class _Current(threading.local):
    hook: "Hook | None" = None


_current = _Current()


class Hook:
    """Trains pass after pass over the batches, without the code that follows a pass."""

    reads, skips = True, False
    batch: Any
    pacer: Pacer

    def __init__(self, loop: OwnLoop, devices: Devices, rebuilder: Rebuilder, steps: int | None) -> None:
        """With `steps`, an epoch has that many, wherever a pass ends."""
        self._loop, self._devices, self._rebuilder, self._steps = loop, devices, rebuilder, steps
        self._counts = [0, 0]
        self._in_epoch = self._in_pass = self._in_run = self._rows = 0
        self._distributed: dict[Any, Any] = {}
        self._placing = contextlib.ExitStack()
        self._places = devices.logical and not loop.strategy
        """TensorFlow uses a logical device only when told to."""

    def __call__(self, pacer: Pacer) -> None:
        setattr(builtins, HOOKS, _current)
        _current.hook, iterators.thread.iterate, self.pacer, self._in_run = self, self._iterate, pacer, 0
        with contextlib.suppress(_StartAgain, StopIteration, tf.errors.OutOfRangeError):
            self._loop.run()
        if not self._in_run:
            raise FeedbenchError(
                f"the loop at {self._loop.batches.source} ran no step when it was started again, so its input or its "
                "counter is used up. If that is an iterator, all later epochs are empty: make it in each epoch."
            )

    def take_counts(self) -> tuple[int, int]:
        (steps, examples), self._counts = self._counts, [0, 0]
        return steps, examples

    def __enter__(self) -> None:
        self._in_pass = 0

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self._end_epoch_if_complete()
            raise _StartAgain

    def over(self, items: Iterable[Any] | None) -> Iterator[Any]:
        """`items` is None for a `while` loop."""
        for item in itertools.count() if items is None else items:
            if self._in_epoch == self._steps:  # The pass goes on.
                self._end_epoch()
            yield item
            if self.pacer.cut:
                return

    def read(self, batch: list[Any]) -> None:
        self.batch, self._rows = batch, rows_in(batch) or self._rows_of_the_dataset
        if self._places:
            self._placing.enter_context(tf.device(self._devices.first))

    def stepped(self) -> None:
        if self._places:
            self._placing.close()
        self._count_step()
        self.pacer.step_done()

    def _count_step(self) -> None:
        self._counts[0] += 1
        self._counts[1] += self._rows
        self._in_epoch, self._in_pass, self._in_run = self._in_epoch + 1, self._in_pass + 1, self._in_run + 1

    def _end_epoch_if_complete(self) -> None:
        if self.pacer.cut or self._in_epoch >= (self._steps or 1):
            self._end_epoch()

    def _end_epoch(self) -> None:
        tf.test.experimental.sync_devices()
        self._in_epoch = 0
        self.pacer.epoch_done()

    @functools.cached_property
    def _rows_of_the_dataset(self) -> int:
        """For a step that draws its own batch from an iterator."""
        if self._loop.dataset is None:
            raise FeedbenchError(
                f"the step of the loop at {self._loop.batches.source} gets no arrays that feedbench can see. "
                "Pass the batch to the step, or choose another call."
            )
        leaf = tf.nest.flatten(self._loop.dataset.element_spec)[0]
        with tf.device(HOST):
            return (leaf.shape.rank and leaf.shape[0]) or rows_in(next(iter(self._loop.dataset))) or 1

    def _iterate(self, source: Any, open_iterator: Callable[[Any], Any]) -> Any:
        """Reads from this job's own caches."""
        if source not in iterators.distributions:
            return open_iterator(self._rebuilder.rebuild(source, new_caches=False))
        distribution = iterators.distributions[source]
        dataset = distribution.dataset
        if dataset is None or (rebuilt := self._rebuilder.rebuild(dataset, new_caches=False)) is dataset:
            return open_iterator(source)
        if source not in self._distributed:
            self._distributed = {source: distribution.distribute(rebuilt)}
        return open_iterator(self._distributed[source])


class WholeHook(Hook):
    """Runs the loop as the script does. Validation and the other code between two passes are timed apart."""

    def __init__(self, loop: OwnLoop, devices: Devices, rebuilder: Rebuilder, steps: int | None) -> None:
        super().__init__(loop, devices, rebuilder, steps)
        self._between_since: float | None = None
        self._validations: defaultdict[Any, Validation] = defaultdict(Validation)
        self._validating = False
        self._is_other_pass = False
        """Whether the function of the loop is being called for something else, such as validation."""
        _time_evaluate()

    def __enter__(self) -> None:
        frame = inspect.currentframe()
        caller = frame and frame.f_back and frame.f_back.f_back
        self._is_other_pass = self._loop.caller_line not in (None, caller and caller.f_lineno)
        if self._is_other_pass:
            return
        if self._between_since is not None:
            # Validation has moved the pacer's clock on by its own time.
            seconds = clock.now() - self._between_since - self.pacer.left_out_s
            times, name = (
                self.pacer.parts.extras.epoch_callbacks,
                f"the code between epochs ({self._loop.epochs.source})",
            )
            if self._loop.epochs is not self._loop.batches:
                times[name] = times.get(name, 0.0) + seconds
                self.pacer.leave_out(seconds)
            self._between_since = None
            self._end_epoch_if_complete()
        super().__enter__()

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if self._is_other_pass:
            return
        if kind is None:
            tf.test.experimental.sync_devices()
        if self._in_pass:
            self._between_since = clock.now() - self.pacer.left_out_s
        elif kind is None:  # The input is used up, and only a new start renews it.
            raise _StartAgain

    def over(self, items: Iterable[Any] | None) -> Iterator[Any]:
        if not self._is_other_pass:
            return super().over(items)
        return self._validations[self._loop.batches.source].iterate(self.pacer, items, iter(items or ()))

    def read(self, batch: list[Any]) -> None:
        if self._is_other_pass:
            self.batch = batch
        else:
            super().read(batch)

    def stepped(self) -> None:
        if not self._is_other_pass:
            super().stepped()

    def evaluate(self, original: Callable[..., Any], model: Any, *arguments: Any, **keywords: Any) -> Any:
        evaluate = functools.partial(original, model)
        if self._between_since is None or self._validating:
            return evaluate(*arguments, **keywords)
        self._validating = True
        try:
            validation = self._validations[user_code.calling_line(inspect.currentframe())]
            return validation.evaluate(self.pacer, model, evaluate, *arguments, **keywords)
        finally:
            self._validating = False

    def _iterate(self, source: Any, open_iterator: Callable[[Any], Any]) -> Any:
        """A `for` over a dataset between two passes is a validation."""
        batches = super()._iterate(source, open_iterator)
        if self._between_since is None or self._validating or self._is_other_pass:
            return batches
        caller = user_code.caller_of(inspect.currentframe())
        if not (caller and linecache.getline(caller.f_code.co_filename, caller.f_lineno).lstrip().startswith("for ")):
            return batches
        line = user_code.calling_line(caller)
        dataset = iterators.distributions[source].dataset if source in iterators.distributions else source
        return self._validations[line].iterate(self.pacer, dataset, batches)


class ReadingHook(Hook):
    """Gets the batches, and trains nothing."""

    skips = True

    def read(self, batch: list[Any]) -> None:
        self.batch = batch
        self.arrays = batch_in([next(value) if isinstance(value, ITERATORS) else value for value in batch])
        if self.arrays is None:
            _ = self._rows_of_the_dataset  # It raises the error.
        self._count_step()
        self.pacer.step_done()


class ModelOnlyHook(Hook):
    """Trains on the first batch over and over."""

    def over(self, items: Iterable[Any] | None) -> Iterator[Any]:
        self.reads = True
        first = next(iter(itertools.count() if items is None else items))
        return super().over(counted_on(first, steps) for steps in itertools.count())

    def read(self, batch: list[Any]) -> None:
        fixed = [
            SameBatch(on_device(next(each), self._devices)) if isinstance(each, ITERATORS) else each for each in batch
        ]
        if rows_in(fixed) is None and not any(isinstance(each, SameBatch) for each in fixed):
            raise FeedbenchError("the step draws its batch from an iterator that is not among its arguments")
        super().read(on_device(fixed, self._devices))
        self.reads = False

    def stepped(self) -> None:
        super().stepped()
        if self._places:
            self._placing.enter_context(tf.device(self._devices.first))


@functools.cache
def _time_evaluate() -> None:
    original = tf.keras.Model.evaluate

    @functools.wraps(original)
    def evaluate(*arguments: Any, **keywords: Any) -> Any:
        if isinstance(_current.hook, WholeHook):
            return _current.hook.evaluate(original, *arguments, **keywords)
        return original(*arguments, **keywords)

    tf.keras.Model.evaluate = evaluate
