"""Pipelines whose Python code notes each call, and how many other calls were running, in the file `calls`."""

import time
from pathlib import Path

import numpy as np
import tensorflow as tf

ROWS = 64
running = []


def load(index):
    running.append(index)
    time.sleep(0.002)
    with Path("calls").open("a") as file:
        print(len(running), file=file)
    running.pop()
    return np.full(4, index, "float32")


def loaded(index):
    return tf.ensure_shape(tf.numpy_function(load, [index], tf.float32), [4])


def sharded_last():
    return tf.data.Dataset.range(ROWS).map(loaded).shard(4, 0).batch(8)


def augmented():
    ds = tf.data.Dataset.range(ROWS)
    ds = ds.shuffle(ROWS)
    ds = ds.map(loaded)
    ds = ds.map(lambda x: x + tf.random.uniform([]))
    return ds.batch(8)


def serial():
    return (
        tf.data.Dataset.range(ROWS)  # The row numbers.
        .map(loaded)
        .batch(8)
    )


def rows():
    return tf.data.Dataset.range(ROWS).map(lambda n: tf.fill([4], n) - tf.reduce_max([n, 1]))


def by_example():
    return rows().batch(8)
