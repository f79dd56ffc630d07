"""A Keras model that only reads its batches, so that they are transferred to the device as for a real model."""

from typing import Any

import tensorflow as tf


class _DummyModel(tf.keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.sink = tf.Variable(0.0, trainable=False)

    def train_step(self, batch: Any) -> dict[str, Any]:
        for leaf in tf.nest.flatten(batch, expand_composites=True):
            if leaf.dtype.is_floating or leaf.dtype.is_integer or leaf.dtype.is_bool:
                self.sink.assign_add(tf.cast(tf.reduce_sum(tf.cast(leaf, tf.float64)), tf.float32))
        return {}


def model() -> Any:
    net = _DummyModel()
    net.compile("sgd", jit_compile=False)
    return net
