"""Has functions to measure, and trains and saves when it is imported."""

import shutil

import numpy as np
import tensorflow as tf


def make_dataset():
    x = np.random.default_rng(0).random((256, 4), "f4")
    return tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(32)


def build_model():
    m = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
    m.compile("sgd", "mse")
    return m


shutil.rmtree("logs", ignore_errors=True)
model = build_model()
model.fit(make_dataset(), epochs=2, verbose=0)
model.save("model.keras")
