"""Validates at every 2,000th step. `python periodic_eval.py STEPS BATCHES`, where a batch of it takes 0.1 s."""

import sys
import time

import tensorflow as tf

w = tf.Variable(tf.ones((4, 1)))
train = tf.data.Dataset.from_tensors(tf.ones((32, 4))).repeat()
valid = tf.data.Dataset.range(int(sys.argv[2]))


@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((x @ w) ** 2)
    w.assign_sub(0.01 * tape.gradient(loss, w))


for i, x in enumerate(train.take(int(sys.argv[1])), 1):
    step(x)
    if i % 2_000 == 0:
        for _ in valid:
            time.sleep(0.1)
