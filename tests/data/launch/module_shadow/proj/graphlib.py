import graphlib  # Under `python -m proj.train`, this is the standard library's.

import tensorflow as tf


def build():
    assert list(graphlib.TopologicalSorter({"a": []}).static_order()) == ["a"]
    return tf.data.Dataset.from_tensor_slices((tf.ones((256, 4)), tf.ones((256, 1)))).batch(32)
