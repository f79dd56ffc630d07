import glob

import cv2
import keras
import numpy as np
import tensorflow as tf

CLASSES = ["cat", "dog", "ferret"]
paths = sorted(glob.glob("data/photos/train/*/*.jpg"))
labels = [CLASSES.index(p.split("/")[-2]) for p in paths]


def read(path, label):
    image = cv2.resize(cv2.imread(path.decode()), (32, 32)).astype("float32") / 255
    if CLASSES[label] == "ferret":  # There are few of these, so augment them.
        image = np.rot90(image, np.random.randint(4)) * np.float32(np.random.uniform(0.7, 1.3))
    return np.ascontiguousarray(image)


def load(path, label):
    return tf.ensure_shape(tf.numpy_function(read, [path, label], tf.float32), (32, 32, 3)), label


ds = tf.data.Dataset.from_tensor_slices((paths, labels)).shuffle(len(paths))
ds = ds.map(load, num_parallel_calls=tf.data.AUTOTUNE).batch(32).prefetch(tf.data.AUTOTUNE)

model = keras.Sequential(
    [keras.Input((32, 32, 3)), keras.layers.Flatten(), keras.layers.Dense(3, activation="softmax")]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(ds, epochs=1, verbose=0)

seen = {x.tobytes() for _ in range(3) for xs, ys in ds for x in xs.numpy()[ys.numpy() == 2]}
print("TRUTH distinct images of the 40 ferrets in 3 epochs:", len(seen))
