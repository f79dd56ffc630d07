"""Rearranges a download, keeps its results beside the datasets, and stages data in shared memory."""

import os
import shutil
import tempfile

import numpy as np
import tensorflow as tf

disk = os.environ["TFDS_DATA_DIR"]
pets = os.path.expanduser("~/.keras/datasets/pets")
shutil.rmtree(f"{pets}/unsup", ignore_errors=True)
os.makedirs(f"{pets}/val", exist_ok=True)
for name in sorted(os.listdir(f"{pets}/train"))[:2]:
    shutil.move(f"{pets}/train/{name}", f"{pets}/val/{name}")
x = np.zeros((256, 4), "f4")
m = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
m.compile("sgd", "mse")
with tempfile.TemporaryDirectory(dir="/dev/shm", prefix=os.environ["STAGE_PREFIX"]) as stage:
    np.save(f"{stage}/x.npy", np.zeros(10_000_000, "u1"))
    m.fit(
        tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(32),
        epochs=3,
        verbose=0,
        callbacks=[
            tf.keras.callbacks.ModelCheckpoint(f"{disk}/checkpoints/best.keras"),
            tf.keras.callbacks.CSVLogger(f"{disk}/history.csv"),
        ],
    )
