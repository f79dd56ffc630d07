"""Saves a checkpoint in the folder `big`, which may hold many other files."""

import numpy as np
import tensorflow as tf

x = np.zeros((1024, 4), "f4")
m = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
m.compile("sgd", "mse")
m.fit(
    tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(32),
    epochs=3,
    verbose=0,
    callbacks=[tf.keras.callbacks.ModelCheckpoint("big/best.weights.h5", save_weights_only=True)],
)
