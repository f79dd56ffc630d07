"""A training script in three styles. With --on-request, it trains one epoch for each line that it reads."""

import argparse
import sys
import time
from typing import Any

import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("style", choices=("fit", "tape", "train_on_batch"))
parser.add_argument("--passes", type=int, default=1, help="over the data in each epoch")
parser.add_argument("--on-request", action="store_true")
args = parser.parse_args()

x = np.random.default_rng(0).random((4096, 256), "float32")
y = x[:, :1].copy()
rows = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(1024).repeat(args.passes)
dataset = rows.map(lambda x, y: (tf.tanh(x), y)).batch(64).prefetch(2)
dense = tf.keras.layers.Dense
model = tf.keras.Sequential([tf.keras.Input((256,)), dense(512, "relu"), dense(512, "relu"), dense(1)])
model.compile("sgd", "mse")
clock = [0.0]


def begin_epoch(*_: Any) -> None:
    if args.on_request and not sys.stdin.readline():
        sys.exit()
    clock[0] = time.perf_counter()


def end_epoch(*_: Any) -> None:
    print(time.perf_counter() - clock[0], flush=True)


@tf.function
def step(x: Any, y: Any) -> None:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - y) ** 2)
    model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


if args.style == "fit":
    timing = tf.keras.callbacks.LambdaCallback(on_epoch_begin=begin_epoch, on_epoch_end=end_epoch)
    model.fit(dataset, epochs=1000, verbose=0, callbacks=[timing])
elif args.style == "tape":
    for _ in range(1000):
        begin_epoch()
        for batch_x, batch_y in dataset:
            step(batch_x, batch_y)
        end_epoch()
else:
    for _ in range(1000):
        begin_epoch()
        for start in range(0, len(x) * args.passes, 64):
            model.train_on_batch(x[start % len(x) :][:64], y[start % len(x) :][:64])
        end_epoch()
