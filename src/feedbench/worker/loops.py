"""The three training loops. Each builder returns a function that trains one epoch and returns its seconds."""

import itertools
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from feedbench.worker import tf_compat
from feedbench.worker.devices import Devices
from feedbench.worker.inputs import Input
from feedbench.worker.instrumented_model import InstrumentedModel

Epoch = Callable[[], float]
FIT_THREAD = "feedbench-fit"

_no_autograph = tf.autograph.experimental.do_not_convert


def timed(train: Callable[[], object]) -> Epoch:
    def epoch() -> float:
        began = time.perf_counter()
        train()
        tf.test.experimental.sync_devices()
        return time.perf_counter() - began

    return epoch


def fit_loop(model: Any, arguments: dict[str, Any], steps: int | None, restart: bool) -> Epoch:
    if steps and restart:
        # Within one call, Keras would continue through finite input and then run a short or empty epoch.
        return timed(lambda: model.fit(**arguments, steps_per_epoch=steps, verbose=0))
    # A PyDataset's workers start before the first step, and would read ahead during a pause there.
    at_first_step = tf_compat.keras_major() >= 3 and getattr(arguments["x"], "workers", 1) <= 1
    return (_PausedAtFirstStep if at_first_step else _PausedFit)(model, {**arguments, "steps_per_epoch": steps}).epoch


class _PausedFit(tf.keras.callbacks.Callback):
    """Runs one `fit` call in a thread that pauses once per epoch. An epoch is timed from one pause to the next.

    The pause comes after the old iterator is destroyed and before the new one reads. Iterator teardown can block until
    the autotuner next wakes, and an older autotuner sleeps longer. An iterator that lived through the pause would
    therefore make epochs slower than in a script. Keras 2 destroys the iterator before `on_epoch_begin`.
    """

    def __init__(self, model: Any, arguments: dict[str, Any]) -> None:
        super().__init__()
        self._go = threading.Semaphore(0)
        self._results: queue.SimpleQueue[float | BaseException] = queue.SimpleQueue()
        self._began = 0.0
        self._first_s: float | None = None
        self._ended = False
        threading.Thread(target=self._fit, args=(model, arguments), name=FIT_THREAD, daemon=True).start()

    def epoch(self) -> float:
        self._go.release()
        result = self._results.get()
        if isinstance(result, BaseException):
            raise result
        return result

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._report()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._report()  # Reports only if the epoch had no step.
        tf.test.experimental.sync_devices()
        if epoch == 0:
            self._first_s = time.perf_counter() - self._began
        self._ended = True

    def _report(self) -> None:
        if self._ended:
            self._results.put(self._first_s or time.perf_counter() - self._began)
            self._first_s, self._ended = None, False
            self._wait()

    def _wait(self) -> None:
        self._go.acquire()
        self._began = time.perf_counter()

    def _fit(self, model: Any, arguments: dict[str, Any]) -> None:
        try:
            self._wait()
            while True:  # Keras 2 returns when its input runs out.
                model.fit(**arguments, epochs=sys.maxsize, verbose=0, callbacks=[self])
        except BaseException as error:
            self._results.put(error)


class _PausedAtFirstStep(_PausedFit):
    """Pauses at the first step, because Keras 3 keeps the old iterator until then."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        pass

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._report()


def step_loop(
    models: Sequence[InstrumentedModel],
    devices: Devices,
    batches: Iterable[Any],
    steps: int | None,
    restart: bool,
    step_time_s: float | None,
) -> Epoch:
    by_device = {instrumented.device: _step_function(instrumented) for instrumented in models}
    round_robin = itertools.cycle(by_device.values())
    iterators: list[Any] = []

    def step_for(batch: Any) -> Callable[[Any], None]:
        leaves = tf.nest.flatten(batch, expand_composites=True)
        device = devices.name_of(getattr(leaves[0], "device", "")) if leaves else None
        return by_device[device] if device in by_device else next(round_robin)

    def train() -> None:
        if restart or not iterators:
            iterators[:] = [iter(batches)]
        only = next(round_robin) if len(models) == 1 else None
        for batch in itertools.islice(iterators[0], steps):
            (only or step_for(batch))(batch)
            if step_time_s:
                time.sleep(step_time_s)
        if restart:
            iterators.clear()

    return timed(train)


def graph_loop(instrumented: InstrumentedModel, source: Input, steps: int | None, restart: bool) -> Epoch:
    if source.kind == "in-graph":
        return in_graph_loop(instrumented, source.value.for_each_batch)
    dataset = source.dataset()
    if steps is None:
        return dataset_loop(instrumented, dataset)
    step = _step_function(instrumented)

    @tf.function
    def some(iterator: Any) -> None:
        for _ in tf.range(steps):
            step(next(iterator))

    carried = None if restart else iter(dataset)
    return timed(lambda: some(carried or iter(dataset)))


def dataset_loop(instrumented: InstrumentedModel, dataset: Any) -> Epoch:
    """Loops over `dataset` in a graph. AutoGraph makes a ReduceDataset op, which re-optimises the step every epoch.

    That takes 0.1 s or more and is not a wait for input, so the model-only time is measured in this loop too.
    """
    step = _step_function(instrumented)

    @tf.function
    def whole(dataset: Any) -> None:
        for batch in dataset:
            step(batch)

    return timed(lambda: whole(dataset))


def in_graph_loop(instrumented: InstrumentedModel, for_each_batch: Callable[[Callable[[Any], Any]], None]) -> Epoch:
    """With a model compiled for XLA, the whole epoch is one XLA program."""
    # As a function of its own, the step is traced once and makes the optimiser's variables outside the loop.
    step = tf.function(_no_autograph(lambda batch: _discard(instrumented.model.train_step(batch))))
    epoch = tf.function(lambda: for_each_batch(step), jit_compile=instrumented.jit)

    def train() -> None:
        with instrumented.placed():
            epoch()

    return timed(train)


def fixed_batch_loop(instrumented: InstrumentedModel, steps: int) -> Epoch:
    """Runs all steps in one graph, for a model that reads its own fixed batch."""

    def repeatedly(step: Callable[[Any], None]) -> None:
        for _ in tf.range(steps):
            step(())

    return in_graph_loop(instrumented, repeatedly)


def _step_function(instrumented: InstrumentedModel) -> Callable[[Any], None]:
    step = _no_autograph(lambda batch: _discard(instrumented.model.train_step(batch)))
    if getattr(instrumented.model, "run_eagerly", False):
        return step
    if not instrumented.jit:
        return tf.function(step, reduce_retracing=True)
    compiled = tf.function(step, reduce_retracing=True, jit_compile=True)

    def launch(batch: Any) -> None:
        with instrumented.placed():
            compiled(batch)

    return tf.function(_no_autograph(launch), reduce_retracing=True)


def _discard(logs: Any) -> None:
    """Returning the metrics would copy them to the host after every step."""
