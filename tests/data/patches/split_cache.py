import glob

import keras
import numpy as np
import psutil
import tensorflow as tf

paths = sorted(glob.glob("data/photos/train/*/*.jpg"))[::2]
np.random.default_rng(0).shuffle(paths)
labels = [["cat", "dog", "ferret"].index(p.split("/")[-2]) for p in paths]


def load(path, label):
    return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), channels=3), (32, 32)) / 255.0, label


full = tf.data.Dataset.from_tensor_slices((paths, labels)).map(load, num_parallel_calls=tf.data.AUTOTUNE).cache()
train = full.take(400).shuffle(400).batch(32).prefetch(tf.data.AUTOTUNE)
val = full.skip(400).batch(32).prefetch(tf.data.AUTOTUNE)

model = keras.Sequential(
    [keras.Input((32, 32, 3)), keras.layers.Flatten(), keras.layers.Dense(3, activation="softmax")]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(train, validation_data=val, epochs=2, verbose=0)


before = psutil.Process().io_counters().read_chars
for _ in train:
    pass
print("TRUTH bytes read from files by a third epoch:", psutil.Process().io_counters().read_chars - before)
