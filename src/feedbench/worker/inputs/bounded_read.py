"""Reads input until a deadline or a number of elements is reached."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from feedbench.worker import tf_compat
from feedbench.worker.devices import HOST
from feedbench.worker.inputs.kinds import Input, as_tensors


class _Stop(Exception):
    """Leaves a loop that passes its batches to a function."""


class BoundedRead:
    """The time runs from its creation. At least one element is read, however long that takes."""

    def __init__(self, seconds: float, limit: int | None = None) -> None:
        self._limit = limit
        self.count = 0
        self.ended = False
        """Whether the last read reached the end of its elements."""
        self.allow(seconds)

    def allow(self, seconds: float) -> None:
        """Moves the deadline to that long from now."""
        self._until = time.monotonic() + seconds

    def stop(self) -> None:
        """Makes the current element the last."""
        self._until = 0.0

    def of(self, elements: Iterable[Any]) -> Iterator[Any]:
        self.ended = False
        for element in elements:
            yield element
            if self._is_last():
                return
        self.ended = True

    def visit(self, source: Input, visit: Callable[[Any], object], through_fit: bool = False) -> None:
        """Calls `visit` on each batch, as a step would receive it. `through_fit` lets Keras slice any arrays."""

        def step(batch: Any) -> None:
            visit(batch)
            if self._is_last():
                raise _Stop

        self.ended = False
        with contextlib.suppress(_Stop):
            if source.kind == "in-graph":
                source.value.for_each_batch(step)
            elif through_fit and source.kind == "arrays":
                _through_fit(source, step)
            else:
                # Python unpacks a ragged batch on the default device, which would look like a device prefetch.
                with tf.device(HOST) if _is_ragged_on_host(source) else contextlib.nullcontext():
                    for batch in source.batches():
                        step(as_tensors(batch))
            self.ended = True

    def _is_last(self) -> bool:
        self.count += 1
        return self.count == self._limit or time.monotonic() > self._until


def _is_ragged_on_host(source: Input) -> bool:
    specs = tf.nest.flatten(source.value.element_spec) if source.kind == "dataset" else []
    if not any(isinstance(spec, tf.RaggedTensorSpec) for spec in specs):
        return False
    last_stages = (source.value, *tf_compat.inputs_of(source.value))
    return not any("CopyToDevice" in type(stage).__name__ for stage in last_stages)


def _through_fit(source: Input, visit: Callable[[Any], None]) -> None:
    """Keras slices arrays in a pipeline of its own, which may narrow them and move them to the host."""

    class Recorder(tf.keras.Model):
        def train_step(self, batch: Any) -> dict[str, float]:
            visit(batch)
            return {"loss": 0.0}

    recorder = Recorder()
    recorder.compile(optimizer="sgd", run_eagerly=True)
    recorder.fit(**source.fit_arguments(), verbose=0)
