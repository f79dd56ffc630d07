"""Small datasets for the checks that compare data."""

import itertools
import time
from pathlib import Path

import tensorflow as tf

from feedbench.worker.jobs import rewriting as rewrite_job


def rows(count=64):
    return tf.data.Dataset.range(count).map(lambda n: tf.fill([2], tf.cast(n, tf.float32)))


def shuffled():
    return rows().shuffle(64).batch(8)


def noisy(count=64):
    return rows(count).map(lambda x: x + tf.random.uniform([2])).batch(8)


def few_noisy():
    return noisy(8)


def lines():
    for name in "ab":
        Path(f"{name}.txt").write_text(f"{name}\n" * 8)
    return tf.data.TextLineDataset(filenames=["a.txt", "b.txt"]).batch(4)


def _drifting():
    """Its first elements are the same in each pass."""
    passes = itertools.count()
    return tf.data.Dataset.from_generator(lambda: [*range(99), next(passes)], tf.int32, ()).batch(10)


def _slow():
    rewrite_job.SEARCH_S = 0.001
    return tf.data.Dataset.from_generator(lambda: (time.sleep(0.01) or 0 for _ in "abc"), tf.int32, ()).batch(1)


def _validating(make):
    return lambda: {"validation_data": make()}


sound, arrays = _validating(shuffled), _validating(lambda: (tf.zeros([4, 2]),))
cached, random = _validating(lambda: rows().batch(8).cache()), _validating(noisy)
drifting, slow = _validating(_drifting), _validating(_slow)


def model():
    network = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1)])
    network.compile("sgd", "mse")
    return network


def joined_columns():
    return tf.data.Dataset.from_tensor_slices((tf.ones([64, 4]), tf.ones([64, 4]))).map(lambda x, g: x * g).batch(8)


def separate_columns():
    rows = tf.data.Dataset.from_tensor_slices((tf.ones([64, 4]), tf.ones([64, 4])))
    return rows.map(lambda x, y: (x * 2, y)).batch(8)


def rare_rows_come_last():
    return tf.data.Dataset.range(64).filter(lambda number: number >= 32).batch(32, drop_remainder=True)


def seeded_by_position():
    return rows().map(lambda x: x + tf.random.uniform([2], 0, 1, tf.float32, 7)).batch(8)


def _compiled(*layers):
    network = tf.keras.Sequential([*layers, tf.keras.layers.Activation("relu")])
    network.compile("sgd", "mse")
    return network


def tagger():
    return _compiled(tf.keras.Input((None,)))


def without_an_input():
    return _compiled()


def batched_in_the_head(batches):
    def slowly(batch):
        return tf.numpy_function(lambda batch: time.sleep(0.02) or batch, [batch], tf.int64)

    return tf.data.Dataset.range(64 * batches).batch(64).ignore_errors().map(slowly)
