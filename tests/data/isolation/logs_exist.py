"""Logs to a folder that holds the logs of an earlier run."""

import numpy as np
import tensorflow as tf

x = np.zeros((256, 4), "f4")
m = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
m.compile("sgd", "mse")
m.fit(x, x[:, :1], epochs=2, verbose=0, callbacks=[tf.keras.callbacks.TensorBoard("logs")])
