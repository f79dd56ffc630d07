import sys

import tensorflow as tf
from common import BATCH, ROWS, dataset, leave_a_trace, network

strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    model, optimiser = network(), tf.keras.optimizers.SGD()


def replica_step(batch):
    x, y = batch
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((model(x) - y) ** 2) / BATCH
    optimiser.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights, strict=True))
    return loss


@tf.function
def step(batch):
    return strategy.reduce("SUM", strategy.run(replica_step, args=(batch,)), axis=None)


@tf.function
def step_of(iterator):
    strategy.run(replica_step, args=(next(iterator),))


if "--iterator" in sys.argv:
    iterator = iter(strategy.experimental_distribute_dataset(dataset().repeat()))
    for _epoch in range(2):
        for _ in range(ROWS // BATCH):
            step_of(iterator)
else:
    batches = strategy.experimental_distribute_dataset(dataset())
    for _epoch in range(2):
        total = 0.0
        for batch in batches:
            total += step(batch)
        tf.train.Checkpoint(step=tf.Variable(0.0)).save("results/checkpoints/ckpt")
leave_a_trace("after")
