"""One rank of a MultiWorkerMirroredStrategy. The input of worker 1 is slow."""

import json
import os
import time

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
LOAD_S = 0.05 * json.loads(os.environ["TF_CONFIG"])["task"]["index"]
with strategy.scope():
    weights = tf.Variable(tf.ones((4, 1)), aggregation=tf.VariableAggregation.MEAN)


def load(x):
    time.sleep(LOAD_S)
    return x


def dataset(_):
    batches = tf.data.Dataset.from_tensors(tf.ones((8, 4))).repeat(40)
    return batches.map(lambda x: tf.ensure_shape(tf.numpy_function(load, [x], tf.float32), (8, 4)))


def replica_step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((x @ weights) ** 2)
    weights.assign_sub(1e-3 * tape.gradient(loss, weights))


step = tf.function(lambda x: strategy.run(replica_step, (x,)))
for batch in strategy.distribute_datasets_from_function(dataset):
    step(batch)
