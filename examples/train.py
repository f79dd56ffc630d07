"""Trains a small image classifier on JPEGs that it makes itself. Its input is slower than it needs to be."""

import numpy as np
import tensorflow as tf

IMAGES, CLASSES = 1024, 4

random = np.random.default_rng(0)
labels = random.integers(CLASSES, size=IMAGES)
pictures = (random.integers(64, size=(192, 192, 3), dtype="uint8") + np.uint8(50 * label) for label in labels)
jpegs = [tf.io.encode_jpeg(picture).numpy() for picture in pictures]


def decode(jpeg, label):
    image = tf.io.decode_jpeg(jpeg, channels=3)
    return tf.image.resize(image, (32, 32)) / 255, label


def augment(image, label):
    return tf.image.random_flip_left_right(image), label


dataset = tf.data.Dataset.from_tensor_slices((jpegs, labels))
dataset = dataset.map(decode)
dataset = dataset.shuffle(IMAGES).map(augment).batch(32)

model = tf.keras.Sequential(
    [
        tf.keras.Input((32, 32, 3)),
        tf.keras.layers.Conv2D(8, 3, strides=2, activation="relu"),
        tf.keras.layers.GlobalAveragePooling2D(),
        tf.keras.layers.Dense(CLASSES),
    ]
)
model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
model.fit(dataset, epochs=5)
