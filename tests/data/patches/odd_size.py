import argparse
import glob

import keras
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--files", default="data/train-*.tfrecord")
args = parser.parse_args()
FEATURES = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}


def parse(record):
    example = tf.io.parse_single_example(record, FEATURES)
    image = tf.image.resize(tf.io.decode_png(example["image"], channels=3), (8, 8)) / 255.0
    image = tf.image.random_flip_left_right(image)
    image = tf.image.random_flip_up_down(image)
    for _ in range(3):  # Colour jitter.
        image = image * tf.random.uniform([3], 0.9, 1.1) + tf.random.uniform([], -0.05, 0.05)
        mean = tf.reduce_mean(image)
        image = tf.clip_by_value((image - mean) * tf.random.uniform([], 0.9, 1.1) + mean, 0.0, 1.0)
    return (image - 0.5) / 0.25, tf.one_hot(example["label"], 10)


ds = tf.data.TFRecordDataset(sorted(glob.glob(args.files)))
ds = ds.shuffle(1000).map(parse, num_parallel_calls=tf.data.AUTOTUNE).batch(128).prefetch(tf.data.AUTOTUNE)

model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(10, activation="softmax")])
model.compile("adam", "categorical_crossentropy")
model.fit(ds, epochs=1, verbose=0)
print("TRUTH trained", int(model.optimizer.iterations), "steps")
