"""Reports to a tracker and a database: in its set-up, in callbacks and from a thread."""

import os
import queue
import socket
import threading
import urllib.request

import numpy as np
import tensorflow as tf


def post(p):
    return urllib.request.urlopen(os.environ["TRACKER"] + p, b"{}").read()


post("/create_run")
db = socket.create_connection(("127.0.0.1", int(os.environ["DB_PORT"])))
jobs = queue.Queue()
threading.Thread(target=lambda: [post(jobs.get()) for _ in iter(int, 1)], daemon=True).start()


class Direct(tf.keras.callbacks.Callback):
    def on_epoch_end(self, e, logs=None):
        post("/callback_direct")


class Database(tf.keras.callbacks.Callback):
    def on_epoch_end(self, e, logs=None):
        db.sendall(b"callback_insert\n")


class Queued(tf.keras.callbacks.Callback):
    def on_epoch_end(self, e, logs=None):
        jobs.put("/callback_queued")


x = np.zeros((1024, 4), "f4")
m = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
m.compile("sgd", "mse")
m.fit(
    tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(32),
    epochs=3,
    verbose=0,
    callbacks=[Direct(), Database(), Queued()],
)
