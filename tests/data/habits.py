"""Sound pipelines that do what scripts do, and that must be measured like any other."""

import atexit
import ctypes
import functools
import os
import sys
from multiprocessing import shared_memory
from pathlib import Path

import numpy as np
import tensorflow as tf

X = np.random.default_rng(0).random((1024, 64)).astype("float32")
KEPT = []


def data():
    x = X.astype(os.environ.get("DTYPE", "float32"))
    return tf.data.Dataset.from_tensor_slices((x, x[:, :1] * 0)).batch(32)


def model():
    net = tf.keras.Sequential([tf.keras.Input((64,)), tf.keras.layers.Dense(256), tf.keras.layers.Dense(1)])
    net.compile("adam", "mse")
    return net


cached_model = functools.cache(model)


def redirected():
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    return data()


def redirected_by_c():
    ctypes.CDLL(None).dup2(os.open(os.devnull, os.O_WRONLY), 2)
    return data()


def forks_a_child():
    if (child := os.fork()) == 0:
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    return data()


class _Silence:
    def write(self, text):
        pass


def silenced():
    sys.stdout = _Silence()
    return data()


def shares_memory(report, then="return"):
    block = shared_memory.SharedMemory(create=True, size=2**20)
    KEPT.append(block)
    atexit.register(block.unlink)
    atexit.register(Path(f"{report}.{block.name}").touch)
    with Path(report).open("a") as names:
        print(block.name, file=names)
    if then == "crash":
        os.abort()
    return data()
