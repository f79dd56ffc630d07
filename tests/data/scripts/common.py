"""What the scripts beside this file share. Each trains on 320 rows in 10 batches, and writes to results/."""

from pathlib import Path

import numpy as np
import tensorflow as tf

ROWS, WIDTH, BATCH = 320, 16, 32
PAYLOAD = ROWS * (WIDTH + 1) * 4


def table(rows=ROWS):
    x = np.random.default_rng(0).random((rows, WIDTH), "float32")
    return x, (x[:, :1] > 0.5).astype("float32")


def dataset(rows=ROWS):
    with tf.device("/CPU:0"):
        return tf.data.Dataset.from_tensor_slices(table(rows)).batch(BATCH)


def network(outputs=1):
    return tf.keras.Sequential(
        [tf.keras.Input((WIDTH,)), tf.keras.layers.Dense(8, "relu"), tf.keras.layers.Dense(outputs)]
    )


def compiled():
    model = network()
    model.compile("sgd", "mse", jit_compile=False)
    return model


def leave_a_trace(name):
    """The tests name traces/ as writable, so they see which lines have run, and how often."""
    if Path("traces").is_dir():
        with Path("traces", name).open("a") as file:
            file.write("x")
