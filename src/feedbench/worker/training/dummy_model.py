"""Models that only read their batches, so that those are transferred to the device as for a real model."""

from typing import Any

import tensorflow as tf


class Receiver:
    """For a pipeline without a model."""

    def __init__(self, device: str) -> None:
        self._device = device
        with tf.device(device):
            self._sink = tf.Variable(0.0)

    def train_step(self, batch: Any) -> None:
        with tf.device(self._device):
            _read(batch, self._sink)


class _DummyModel(tf.keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.sink = tf.Variable(0.0, trainable=False)

    def train_step(self, batch: Any) -> dict[str, Any]:
        _read(batch, self.sink)
        return {}


def model() -> Any:
    """Replaces a Keras model while copies are counted."""
    net = _DummyModel()
    net.compile("sgd", jit_compile=False)
    return net


def _read(batch: Any, sink: Any) -> None:
    for leaf in tf.nest.flatten(batch, expand_composites=True):
        if leaf.dtype.is_floating or leaf.dtype.is_integer or leaf.dtype.is_bool:
            sink.assign(tf.reduce_sum(tf.cast(tf.reshape(leaf, [-1])[:1], tf.float32)))
