"""Trains a tiny model on many small files, so that opening them is as large a part of a step as it can be.

With --on-request, it trains one epoch for each line that it reads. An epoch is a tenth of the files.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

BATCH = 50

parser = argparse.ArgumentParser()
parser.add_argument("style", choices=("tf.data", "python"))
parser.add_argument("folder", type=Path)
parser.add_argument("--on-request", action="store_true")
args = parser.parse_args()

files = sorted(map(str, args.folder.glob("*.png" if args.style == "tf.data" else "*.npy")))
labels = np.zeros((BATCH, 1), "float32")


def arrays() -> Iterator[tuple[Any, Any]]:
    while True:
        for start in range(0, len(files), BATCH):
            yield np.stack([np.load(file) for file in files[start : start + BATCH]]).astype("float32"), labels


def image(file: Any) -> tuple[Any, Any]:
    pixels = tf.ensure_shape(tf.io.decode_png(tf.io.read_file(file), 3), (32, 32, 3))
    return tf.cast(pixels, tf.float32) / 255, labels[0]


def begin_epoch(*_: Any) -> None:
    if args.on_request and not sys.stdin.readline():
        sys.exit()
    clock[0] = time.perf_counter()


def end_epoch(*_: Any) -> None:
    print(time.perf_counter() - clock[0], flush=True)


clock, layers = [0.0], tf.keras.layers
model = tf.keras.Sequential([tf.keras.Input((32, 32, 3)), layers.GlobalAveragePooling2D(), layers.Dense(1)])
model.compile("adam", "mse")
data = (
    arrays() if args.style == "python" else tf.data.Dataset.from_tensor_slices(files).repeat().map(image).batch(BATCH)
)
timing = tf.keras.callbacks.LambdaCallback(on_epoch_begin=begin_epoch, on_epoch_end=end_epoch)
model.fit(data, epochs=1000, steps_per_epoch=len(files) // BATCH // 10, verbose=0, callbacks=[timing])
