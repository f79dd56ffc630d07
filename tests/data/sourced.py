"""Pipelines whose stages must each be traced to the line that says which stage it is."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

Dataset = tf.data.Dataset


def double(x):
    return x * 2


def positive(x):
    if x < 0:  # Needs AutoGraph.
        x = -x
    return x


def chain():
    return (
        Dataset.from_tensor_slices(np.arange(640.0))  # TensorSlice
        .shuffle(64)  # Shuffle
        .map(positive, tf.data.AUTOTUNE)  # MapAndBatch
        .batch(8)
        .map(double)  # Map ParallelMap
        .prefetch(2)  # Prefetch
    )


def lines_of(name):
    return tf.data.TextLineDataset(name).skip(1)


def branches():
    folder = Path(tempfile.mkdtemp())
    for name in "ab":
        (folder / name).write_text("line\n" * 200)
    names = Dataset.from_tensor_slices(sorted(map(str, folder.iterdir())))  # TensorSlice
    lines = names.interleave(lines_of)  # Interleave FiniteSkip FlatMap TextLine TensorSlice
    numbers = Dataset.from_generator(lambda: range(400), tf.int64, [])  # FlatMap Generator FromTensor
    pairs = Dataset.zip((lines, numbers))  # Zip
    return pairs.batch(8).prefetch(2)  # Batch ParallelBatch Prefetch


def cached():
    rows = Dataset.range(640).map(double)
    rows = rows.cache()  # MemoryCache
    return rows.batch(8)  # Batch ParallelBatch
