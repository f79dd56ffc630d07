import argparse
import time

import keras
import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--rows", type=int, default=6400)
args = parser.parse_args()
keras.utils.set_random_seed(0)
BATCH = 32
x = np.random.rand(args.rows + 960, 20).astype("float32")
y = (x.sum(1) > 10).astype("float32")


def make_dataset(x, y, training):
    ds = tf.data.Dataset.from_tensor_slices((x, y))
    if training:
        ds = ds.shuffle(len(x))
    return ds.repeat().batch(BATCH).prefetch(tf.data.AUTOTUNE)


train, test = make_dataset(x[960:], y[960:], True), make_dataset(x[:960], y[:960], False)
model = keras.Sequential(
    [keras.Input((20,)), keras.layers.Dense(32, activation="relu"), keras.layers.Dense(1, activation="sigmoid")]
)
model.compile(optimizer="adam", loss="binary_crossentropy")
model.fit(train, epochs=2, steps_per_epoch=args.rows // BATCH, verbose=0)
print("TRUTH steps trained:", int(model.optimizer.iterations), "asked for:", 2 * (args.rows // BATCH))
began = time.time()
predictions = model.predict(test, steps=960 // BATCH, verbose=0)
print("TRUTH predictions for 960 test rows:", len(predictions), f"in {time.time() - began:.1f} s")
