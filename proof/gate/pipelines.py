"""Three real pipelines, each with a hidden knob that makes it do more work on the same data.

The knob is an environment variable, so no package, count or checksum reveals a slowdown. Another variable
sets the number of steps in an epoch.
"""

import itertools
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

NAMES = ["compute", "input", "waiting"]
BATCH, FEATURES, DISTINCT_BATCHES = 128, 128, 8
SPEC = (tf.TensorSpec([None, FEATURES]), tf.TensorSpec([None, 1]))


def _work(name: str) -> float:
    return float(json.loads(os.environ.get("PROOF_WORK", "{}")).get(name, 1))


def _steps(name: str) -> int:
    return int(json.loads(os.environ.get("PROOF_STEPS", "{}")).get(name, DISTINCT_BATCHES))


def _arrays() -> tuple[Any, Any]:
    x = np.random.default_rng(0).random((DISTINCT_BATCHES * BATCH, FEATURES), np.float32)
    return x, x[:, :1].copy()


def _batches(name: str) -> Any:
    return tf.data.Dataset.from_tensor_slices(_arrays()).batch(BATCH).repeat().take(_steps(name))


def _dense(*widths: int) -> Any:
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [tf.keras.Input((FEATURES,)), *(layers.Dense(w, "relu") for w in widths), layers.Dense(1)]
    )
    model.compile("sgd", "mse", jit_compile=False)
    return model


def compute_input() -> Any:
    return _batches("compute").prefetch(2)


def compute_model() -> Any:
    """Slowed in the training step, so the model-only time rises too and the stall does not reveal the slowdown."""
    return _dense(512, round(512 * _work("compute")))


def input_input() -> Any:
    size = round(600_000 * _work("input"))

    def prepare(x: Any, y: Any) -> tuple[Any, Any]:
        table = tf.math.lgamma(tf.fill([size], tf.reduce_mean(x)))
        return x + tf.minimum(tf.abs(tf.reduce_mean(table)), 0.0), y

    return _batches("input").map(prepare).prefetch(2)


def input_model() -> Any:
    return _dense(32)


def waiting_input() -> Any:
    x, y = _arrays()
    steps, latency_s = _steps("waiting"), 0.005 * _work("waiting")

    def read() -> Iterator[tuple[Any, Any]]:
        for start in itertools.islice(itertools.cycle(range(0, len(x), BATCH)), steps):
            time.sleep(latency_s)
            yield x[start : start + BATCH], y[start : start + BATCH]

    return tf.data.Dataset.from_generator(read, output_signature=SPEC).prefetch(2)


def waiting_model() -> Any:
    return _dense(32)


def build(name: str) -> tuple[Any, Any]:
    return globals()[f"{name}_input"](), globals()[f"{name}_model"]()


def warm_training(name: str) -> Callable[[], object]:
    """What the other tools time. One call holds three epochs, so that the set-up of `fit` hardly dilutes a slowdown."""
    data, model = build(name)
    model.fit(data, verbose=0)
    return lambda: model.fit(data, epochs=3, verbose=0)
