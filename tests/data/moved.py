"""A pipeline in whose worker one private attribute of TensorFlow is gone, as a new release might move it.

It is removed for feedbench alone, since TensorFlow's own code would use the new name.
"""

import builtins

import numpy as np
import tensorflow as tf

from feedbench.worker import tf_compat

_NO_DEFAULT = object()


def remove(attribute):
    def get(owner, name, default=_NO_DEFAULT):
        if name != attribute:
            return builtins.getattr(owner, name) if default is _NO_DEFAULT else builtins.getattr(owner, name, default)
        if default is _NO_DEFAULT:
            raise AttributeError(name)
        return default

    tf_compat.getattr = get


def data():
    x = np.random.default_rng(0).random((64, 4), "float32")
    rows = tf.data.Dataset.from_tensor_slices((x, x[:, :1])).map(lambda x, y: (x + tf.random.uniform([4]), y))
    return rows.shuffle(64).cache().batch(16)


def across_devices():
    from fixtures.feeding import AcrossDevices

    return AcrossDevices(data(), ["/CPU:0"])


def model():
    net = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
    net.compile("sgd", "mse")
    return net


def mirrored(devices):
    with tf.distribute.MirroredStrategy(devices).scope():
        return model()
