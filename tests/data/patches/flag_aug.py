import argparse
import glob

import keras
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--augment", action="store_true")
args = parser.parse_args()
paths = sorted(glob.glob("data/photos/train/*/*.jpg"))[::2]
labels = [["cat", "dog", "ferret"].index(p.split("/")[-2]) for p in paths]


def load(path, label):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.image.resize(image, (32, 32)) / 255.0, label


def augment(image, label):
    return tf.image.random_brightness(tf.image.random_flip_left_right(image), 0.2), label


ds = tf.data.Dataset.from_tensor_slices((paths, labels))
ds = ds.map(load, num_parallel_calls=tf.data.AUTOTUNE)
if args.augment:
    ds = ds.map(augment, num_parallel_calls=tf.data.AUTOTUNE)
ds = ds.shuffle(1000).batch(32).prefetch(tf.data.AUTOTUNE)

model = keras.Sequential(
    [keras.Input((32, 32, 3)), keras.layers.Flatten(), keras.layers.Dense(3, activation="softmax")]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(ds, epochs=2, verbose=0)

seen = {x.tobytes() for _ in range(3) for xs, _ in ds for x in xs.numpy()}
print("TRUTH distinct images in 3 epochs of", len(paths), ":", len(seen))
