from pathlib import Path

import tensorflow as tf
from common import WIDTH, dataset, leave_a_trace, network

RESULTS = Path("results").resolve()
generator, critic = network(WIDTH), network()
optimisers = tf.keras.optimizers.SGD(), tf.keras.optimizers.SGD()
checkpoint = tf.train.Checkpoint(step=tf.Variable(0.0))
manager = tf.train.CheckpointManager(checkpoint, "results/checkpoints", max_to_keep=1)
writer = tf.summary.create_file_writer(str(RESULTS / "logs"))


@tf.function
def train_step(real):
    with tf.GradientTape() as first, tf.GradientTape() as second:
        fake = critic(generator(real * 0.5))
        losses = -tf.reduce_mean(fake), tf.reduce_mean(fake) - tf.reduce_mean(critic(real))
    for model, optimiser, tape, loss in zip((generator, critic), optimisers, (first, second), losses, strict=True):
        gradients = [0.0 * each for each in tape.gradient(loss, model.trainable_weights)]
        optimiser.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
    return losses[0]


def train_epoch(batches):
    for step, real in enumerate(batches):
        loss = train_step(real)
        with writer.as_default():
            tf.summary.write("loss", loss, step)


def train(batches, held_out):
    for epoch in range(2):
        train_epoch(batches)
        for real in held_out:
            critic(real)
        manager.save()
        (RESULTS / "train.log").write_text(f"epoch {epoch}")


train(dataset().map(lambda x, y: x).cache(), dataset(64).map(lambda x, y: x))
leave_a_trace("after")
