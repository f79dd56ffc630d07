"""Implements `InputScanJob`."""

import time
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.process.protocol import InputPass, InputScanJob
from feedbench.worker import file_cache
from feedbench.worker.devices import Devices
from feedbench.worker.images import IMAGES, grid_png
from feedbench.worker.inputs import EMPTY, Input, as_tensors, save_batch
from feedbench.worker.loaded_pipeline import LoadedPipeline
from feedbench.worker.sequences import has_workers

ENDLESS_AFTER_S = 2.0
"""With `steps`, an input of unknown length counts as endless if it continues this long after the last step."""

_KEPT_BATCHES = 16


class Stop(Exception):
    """Raised by a visitor that has seen enough."""


class InputScanner(InputScanJob):
    def __post_init__(self) -> None:
        self._loaded = LoadedPipeline(self.pipeline, use_logical_device=True)
        self._source = Input(self._loaded.input(), self.pipeline)
        self._typical: Any = None

    def length_is_known(self) -> bool:
        return self._source.length() is not None

    def read(self, endless: bool = False) -> InputPass:
        steps, length = self.pipeline.steps, self._source.length()
        if length == np.inf and steps is None:
            raise FeedbenchError("the input is endless, so an epoch would never end. Give steps= (--steps).")
        if length == 0:
            raise FeedbenchError(EMPTY)
        again = self._typical is not None
        endless = endless or length == np.inf or self._source.kind == "iterator"
        first = length is None and not (again or endless)
        tally = _Tally(self._loaded.devices)
        ended = self._one_pass(tally, first)
        if tally.steps < (steps or 1):
            raise FeedbenchError(_too_short(tally.steps, steps, again))
        self._typical = tally.typical_batch()
        endless = endless or (first and not ended)
        return InputPass(
            self._source.kind == "sequence" and has_workers(self._source.value),
            endless,
            tally.steps,
            tally.bytes,
            tally.on_device / tally.steps,
            tuple(tally.sums),
            tuple(file_cache.notes),
        )

    def save_typical_batch(self, file: str) -> None:
        save_batch(self._typical, file)

    def image_grid(self) -> str:
        images: list[Any] = []

        def visit(batch: Any) -> None:
            leaf = np.asarray(tf.nest.flatten(batch)[0])
            if leaf.ndim != 4 or leaf.shape[-1] not in (1, 3):
                raise FeedbenchError(f"a batch of shape {leaf.shape} holds no images, so there is no grid to draw.")
            images.extend(leaf)
            if len(images) >= IMAGES:
                raise Stop

        visit_batches(self._source, "", visit)
        return grid_png(images[:IMAGES])

    def _one_pass(self, tally: "_Tally", first: bool) -> bool:
        """Reads one pass and returns whether the input ended. The `first` pass also tests for endless input."""
        steps, budget_s = self.pipeline.steps, self.pipeline.read_budget_s
        deadline = time.monotonic() + budget_s if first and budget_s and not steps else np.inf

        def visit(batch: Any) -> None:
            nonlocal deadline
            if tally.steps != steps:
                tally.add(batch)
                if tally.steps == steps:
                    deadline = time.monotonic() + ENDLESS_AFTER_S if first else 0.0
            if time.monotonic() > deadline:
                raise Stop

        ended = visit_batches(self._source, self.pipeline.loop if self.pipeline.model else "", visit)
        if not ended and not steps:
            raise FeedbenchError(
                f"the input had not ended after {tally.steps:,} batches and {budget_s:g} s, so it may be endless. "
                "Give steps= (--steps); if it does end, raise --feedbench-read-budget."
            )
        return ended


def visit_batches(source: Input, loop: str, visit: Callable[[Any], None]) -> bool:
    """Calls `visit` on each batch, as the loop's step would receive it. Returns False if `visit` raised Stop."""
    try:
        if source.kind == "in-graph":
            source.value.for_each_batch(visit)
        elif loop == "fit" and source.kind == "arrays":
            _through_fit(source, visit)
        else:
            for batch in source.batches():
                visit(as_tensors(batch))
    except Stop:
        return False
    return True


def _through_fit(source: Input, visit: Callable[[Any], None]) -> None:
    """Keras slices arrays in a pipeline of its own, which may narrow them and move them to the host."""

    class Recorder(tf.keras.Model):
        def train_step(self, batch: Any) -> dict[str, float]:
            visit(batch)
            return {"loss": 0.0}

    recorder = Recorder()
    recorder.compile(optimizer="sgd", run_eagerly=True)
    recorder.fit(**source.fit_arguments(), verbose=0)


def _too_short(count: int, steps: int | None, again: bool) -> str:
    if again:
        return f"the input gave only {count} batches when read again. It must start afresh each time it is iterated."
    if count == 0:
        return EMPTY
    return f"the input has only {count} batches, fewer than steps={steps}. Lower steps, leave it out, or repeat()."


class _Tally:
    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self.steps = self.bytes = self.on_device = 0
        self.sums = np.zeros(3)
        self._sizes: Counter[int] = Counter()
        self._kept: dict[int, Any] = {}

    def add(self, batch: Any) -> None:
        leaves = tf.nest.flatten(batch, expand_composites=True)
        size = 0
        for leaf in leaves:
            values = np.asarray(leaf)
            if leaf.dtype == tf.string:
                texts = [leaf.numpy()] if values.ndim == 0 else values.ravel()
                size += sum(map(len, texts))
                values = np.array([zlib.crc32(text) / 2**32 for text in texts])
            else:
                size += values.nbytes
            self._add_to_checksum(values)
        # Strings never leave the host, and TensorFlow keeps int32 there too.
        movable = [leaf for leaf in leaves if leaf.dtype not in (tf.string, tf.int32)] or leaves
        self.on_device += all(self._devices.name_of(leaf.backing_device) for leaf in movable)
        self.steps += 1
        self.bytes += size
        self._sizes[size] += 1
        if len(self._kept) < _KEPT_BATCHES:
            self._kept.setdefault(size, batch)

    def _add_to_checksum(self, values: Any) -> None:
        """Sums in float32, as models use it, so that a cast from float64 does not count as different data."""
        with np.errstate(all="ignore"):
            flat = np.abs(values) if values.dtype.kind == "c" else values
            flat = flat.astype(np.float32, copy=False).ravel()
            sums = _sums(flat)
            self.sums += sums if np.isfinite(sums).all() else _sums(flat[np.abs(flat) < 1e18])

    def typical_batch(self) -> Any:
        median = np.median(list(self._sizes.elements()))
        return self._kept[min(self._kept, key=lambda size: abs(size - median))]


def _sums(flat: Any) -> Any:
    return np.array([part.sum(dtype=np.float64) for part in (flat, np.abs(flat), np.square(flat))])
