"""Finds epochs of `fit` that train on nothing.

What Keras does when finite input runs out depends on its version and on the kind of input. So a miniature with the
same proportions is really trained.
"""

import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.model.inspection import EmptyEpochs
from feedbench.worker.devices import HOST, rows_on_host
from feedbench.worker.inputs.generators import Restartable
from feedbench.worker.inputs.kinds import Input

_STEPS, _MOST_WHOLE_EPOCHS, _LATER_EPOCHS = 2, 2, 3


def empty_epochs(source: Input, pass_steps: int, steps: int | None) -> EmptyEpochs | None:
    epochs = source.keywords.get("epochs", 1) - source.keywords.get("initial_epoch", 0)
    whole, rest = divmod(pass_steps, steps or pass_steps)
    if epochs <= max(1, whole) or not (steps or isinstance(source.value, Restartable)):
        return None
    skipped = max(0, whole - _MOST_WHOLE_EPOCHS)
    planned = min(epochs - skipped, whole - skipped + _LATER_EPOCHS)
    trained = _steps_trained(_miniature(source, _STEPS * (whole - skipped) + bool(rest)), steps and _STEPS, planned)
    first = next((epoch for epoch, count in enumerate([*trained, 0]) if not count), planned)
    if first == planned:
        return None
    return EmptyEpochs(first + skipped + 1, pass_steps, steps, stops=len(trained) < planned)


def _miniature(source: Input, batches: int) -> dict[str, Any]:
    rows = np.zeros((batches, 1, 1), "float32")

    class Batches(tf.keras.utils.Sequence):
        def __len__(self) -> int:
            return batches

        def __getitem__(self, index: int) -> Any:
            return (rows[index],)

    if source.kind == "arrays":
        return {"x": rows, "batch_size": 1}
    if source.kind == "sequence":
        return {"x": Batches()}
    if isinstance(source.value, Restartable):
        return {"x": ((row,) for row in rows)}
    dataset = rows_on_host(rows)

    return {
        "x": dataset
        if source.length()
        else dataset.take_while(tf.autograph.experimental.do_not_convert(lambda _: True))
    }


def _steps_trained(arguments: dict[str, Any], steps: int | None, epochs: int) -> list[int]:
    counts: list[int] = []

    class Counter(tf.keras.Model):
        def train_step(self, batch: Any) -> dict[str, float]:
            counts[-1] += 1
            return {"loss": 0.0}

        def call(self, batch: Any) -> Any:
            return batch

    with tf.device(HOST), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = Counter()
        model.compile("sgd", run_eagerly=True)
        begins = tf.keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: counts.append(0))
        model.fit(**arguments, steps_per_epoch=steps, epochs=epochs, callbacks=[begins], verbose=0)
    return counts
