"""Trains one model from the host and one from resident data, and prints what each saw and learned."""

import json

import numpy as np
import tensorflow as tf

from feedbench.worker.training import loops
from feedbench.worker.training.pacer import Pacer
from fixtures import records
from fixtures.resident import Resident

ROWS, BATCH, EPOCHS, DEVICE = 83, 8, 2, "/CPU:0"
X = np.random.default_rng(0).random((ROWS, 400), np.float32)
Y = X[:, :1].copy()


class InstrumentedModel:
    def __init__(self, xla):
        self.model, self.jit = records.model({}, xla), xla

    def step(self, batch):
        self.model.train_step(batch)

    def placed(self):
        return tf.device(DEVICE)


def loss_of(model):
    return float(np.mean((model(X).numpy() - Y) ** 2))


def orders(rows=ROWS, dtype="int32"):
    """The row numbers of each batch of each epoch. A new Resident of as many rows shuffles the same way."""
    data = Resident([np.arange(rows, dtype=dtype)], BATCH, DEVICE)
    epochs = []
    for _ in range(EPOCHS):
        epochs.append([])
        data.draw_order()
        data.for_each_batch(lambda batch: epochs[-1].append(tf.identity(batch[0]).numpy().tolist()))
    return epochs


def orders_with_xla():
    data = Resident([np.arange(ROWS)], BATCH, DEVICE)
    seen = tf.Variable(np.zeros(ROWS, np.int64))

    def append(batch):
        seen.assign(tf.concat([seen[len(batch[0]) :], batch[0]], 0))

    epoch = tf.function(lambda: data.for_each_batch(append), jit_compile=True)
    epochs = []
    for _ in range(EPOCHS):
        data.draw_order()
        epoch()
        epochs.append([rows.tolist() for rows in np.split(seen.numpy(), range(BATCH, ROWS, BATCH))])
    return epochs


def loss_from_host(epochs):
    model = records.model({})
    rows = [batch for epoch in epochs for batch in epoch]
    signature = (tf.TensorSpec((None, 400)), tf.TensorSpec((None, 1)))
    batches = tf.data.Dataset.from_generator(lambda: ((X[r], Y[r]) for r in rows), output_signature=signature)
    model.fit(batches, verbose=0)
    return loss_of(model)


def loss_from_resident(xla):
    trainee = InstrumentedModel(xla)
    data = Resident((X, Y), BATCH, DEVICE)
    pacer = Pacer(loops.in_graph_loop(trainee, data.for_each_batch, True, data.draw_order), lambda: None)
    for _ in range(EPOCHS):
        pacer.run()
    return loss_of(trainee.model)


def under_fit(xla):
    """The order of each epoch, what callbacks and validation saw, and the loss beside a plain fit in that order."""
    model, data, epochs, seen = records.model({}, xla), Resident((X, Y), BATCH, DEVICE), [], []

    def note_order(*_):
        order = data.order.numpy().ravel()[:ROWS]
        epochs.append([rows.tolist() for rows in np.split(order, range(BATCH, ROWS, BATCH))])

    callback = tf.keras.callbacks.LambdaCallback(
        on_epoch_end=note_order, on_batch_end=lambda batch, logs: seen.append((batch, logs))
    )
    history = model.fit(
        data.feed(model), epochs=EPOCHS, validation_data=(X, Y), callbacks=[callback], verbose=0
    ).history
    return {
        "epochs": epochs,
        "losses": [loss_of(model), loss_from_host(epochs), history["val_loss"][-1]],
        "steps": int(model.optimizer.iterations),
        "logged": [float(seen[-1][1]["loss"]), history["loss"][-1]],
    }


plain, with_xla = orders(), orders_with_xla()
found = {
    "fit": {"plain": under_fit(False), "with XLA": under_fit(True)},
    "plain": plain,
    "with XLA": with_xla,
    "fewer rows than a batch": orders(5),
    "whole batches": orders(16, "uint8"),
    "losses": {
        "other order": loss_from_host(plain[::-1]),
        "plain": [loss_from_resident(xla=False), loss_from_host(plain)],
        "with XLA": [loss_from_resident(xla=True), loss_from_host(with_xla)],
    },
}
print(json.dumps(found))
