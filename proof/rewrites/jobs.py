"""Nine training jobs as tutorials write them. Each has a tuned twin, written before feedbench saw the job.

They read the files that make_data.py writes to the working folder.
"""

import time
from pathlib import Path

import numpy as np
import tensorflow as tf

AUTOTUNE = tf.data.AUTOTUNE
layers = tf.keras.layers


def image_network():
    convolution = layers.Conv2D(8, 3, strides=2, activation="relu")
    return tf.keras.Sequential(
        [tf.keras.Input((48, 48, 3)), convolution, layers.GlobalAveragePooling2D(), layers.Dense(4)]
    )


def table_network():
    return tf.keras.Sequential([tf.keras.Input((24,)), layers.Dense(64, "relu"), layers.Dense(4)])


def text_network():
    words = [tf.keras.Input((None,), dtype="int64"), layers.Embedding(4096, 16), layers.GlobalAveragePooling1D()]
    return tf.keras.Sequential([*words, layers.Dense(4)])


LOSS = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def image_model():
    model = image_network()
    model.compile(optimizer="adam", loss=LOSS)
    return model


def table_model():
    model = table_network()
    model.compile(optimizer="adam", loss=LOSS)
    return model


def text_model():
    model = text_network()
    model.compile(optimizer="adam", loss=LOSS)
    return model


def tuned(network):
    network.compile(optimizer="adam", loss=LOSS, steps_per_execution=32)
    return network


def image_model_twin():
    return tuned(image_network())


def table_model_twin():
    return tuned(table_network())


def text_model_twin():
    return tuned(text_network())


def decode_image(path):
    label = tf.strings.to_number(tf.strings.split(path, "/")[-2], tf.int64)
    return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), (56, 56)), label


def augment(image, label):
    image = tf.image.random_flip_left_right(tf.image.random_crop(image, (48, 48, 3)))
    return image / 255, label


def jpeg_files():
    ds = tf.data.Dataset.list_files("images/*/*.jpg", shuffle=False)
    ds = ds.shuffle(2000)
    ds = ds.map(decode_image)
    ds = ds.map(augment)
    return ds.batch(32)


def jpeg_files_twin():
    decoded = tf.data.Dataset.list_files("images/*/*.jpg", shuffle=False).map(decode_image, AUTOTUNE).cache()
    return decoded.shuffle(2000).map(augment, AUTOTUNE).batch(32).prefetch(AUTOTUNE)


def image_directory():
    train_ds = tf.keras.utils.image_dataset_from_directory("images", image_size=(48, 48), batch_size=32, seed=1)
    return train_ds.map(lambda x, y: (x / 255, y))


def image_directory_twin():
    images = tf.keras.utils.image_dataset_from_directory("images", image_size=(48, 48), batch_size=None, shuffle=False)
    return images.map(lambda x, y: (x / 255, y)).cache().shuffle(2000).batch(32).prefetch(AUTOTUNE)


PIXELS = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}


def parse_pixels(record):
    example = tf.io.parse_single_example(record, PIXELS)
    image = tf.reshape(tf.io.decode_raw(example["image"], tf.uint8), (48, 48, 3))
    return tf.cast(image, tf.float32) / 255, example["label"]


def brighten(image, label):
    return image + tf.random.uniform([], -0.1, 0.1), label


def image_records():
    return (
        tf.data.TFRecordDataset(sorted(map(str, Path("pixels").iterdir())))
        .map(parse_pixels)
        .map(brighten)
        .shuffle(1000)
        .batch(32)
        .prefetch(AUTOTUNE)
    )


def image_records_twin():
    def parse(records):
        examples = tf.io.parse_example(records, PIXELS)
        images = tf.reshape(tf.io.decode_raw(examples["image"], tf.uint8), (-1, 48, 48, 3))
        change = tf.random.uniform([tf.shape(images)[0], 1, 1, 1], -0.1, 0.1)
        return tf.cast(images, tf.float32) / 255 + change, examples["label"]

    records = tf.data.TFRecordDataset(sorted(map(str, Path("pixels").iterdir()))).cache()
    return records.shuffle(1000).batch(32).map(parse, AUTOTUNE).prefetch(AUTOTUNE)


FEATURES = {f"f{index}": tf.io.FixedLenFeature([], tf.float32) for index in range(24)}
FEATURES["label"] = tf.io.FixedLenFeature([], tf.int64)


def to_pair(example):
    return tf.stack([example[f"f{index}"] for index in range(24)], axis=-1), example["label"]


def load_records(path):
    raw = tf.data.TFRecordDataset(path)
    return raw.map(lambda record: to_pair(tf.io.parse_single_example(record, FEATURES)))


def configure_for_training(ds):
    ds = ds.shuffle(buffer_size=4096)
    ds = ds.batch(64)
    return ds.prefetch(buffer_size=AUTOTUNE)


def table_records():
    return configure_for_training(load_records("table.tfrecord"))


def table_records_twin():
    parsed = (
        tf.data.TFRecordDataset("table.tfrecord").batch(1024).map(lambda r: to_pair(tf.io.parse_example(r, FEATURES)))
    )
    return parsed.unbatch().cache().shuffle(4096).batch(64).prefetch(AUTOTUNE)


def decode_line(line):
    *columns, label = tf.io.decode_csv(line, [0.0] * 24 + [0])
    return tf.stack(columns, axis=-1), label


def csv_lines():
    lines = tf.data.TextLineDataset("table.csv").skip(1)
    return lines.map(decode_line).shuffle(4096).batch(64)


def csv_lines_twin():
    lines = tf.data.TextLineDataset("table.csv").skip(1).cache()
    return lines.shuffle(4096).batch(64).map(decode_line, AUTOTUNE).prefetch(AUTOTUNE)


def columns():
    table = np.loadtxt("table.csv", "float32", delimiter=",", skiprows=1)
    return {f"f{index}": table[:, index] for index in range(24)}, table[:, 24].astype("int64")


def standardise(features, label):
    return tf.stack([(tf.math.log1p(value) - 0.4) / 0.2 for value in features.values()], axis=-1), label


def csv_features():
    ds = tf.data.Dataset.from_tensor_slices(columns())
    ds = ds.shuffle(buffer_size=len(ds))
    ds = ds.map(standardise, num_parallel_calls=AUTOTUNE)
    ds = ds.batch(64)
    ds = ds.prefetch(AUTOTUNE)
    return ds


def csv_features_twin():
    rows = tf.data.Dataset.from_tensor_slices(standardise(*columns()))
    return rows.shuffle(len(rows)).batch(64).prefetch(AUTOTUNE)


def tokenise(line):
    text = tf.strings.regex_replace(tf.strings.lower(tf.strings.substr(line, 2, -1)), "[^a-z ]", "")
    words = tf.strings.to_hash_bucket_fast(tf.strings.split(text), 4095) + 1
    return words, tf.strings.to_number(tf.strings.substr(line, 0, 1), tf.int64)


def text_lines():
    reviews = tf.data.TextLineDataset("reviews.txt").shuffle(4096).map(tokenise)
    return reviews.padded_batch(32).prefetch(AUTOTUNE)


def text_lines_twin():
    reviews = tf.data.TextLineDataset("reviews.txt").map(tokenise, AUTOTUNE).cache()
    return reviews.shuffle(4096).padded_batch(32).prefetch(AUTOTUNE)


def fetch(index):
    """Waits for remote storage, and adds noise."""
    time.sleep(0.003)
    return (np.full(24, index / 1000) + np.random.normal(0, 0.01, 24)).astype("float32"), np.int64(index % 4)


def load_example(index):
    x, y = tf.numpy_function(fetch, [index], [tf.float32, tf.int64])
    return tf.ensure_shape(x, [24]), tf.ensure_shape(y, [])


def python_loader():
    return tf.data.Dataset.range(1024).shuffle(1024).map(load_example).batch(32).prefetch(AUTOTUNE)


def python_loader_twin():
    options = tf.data.Options()
    options.threading.private_threadpool_size = 32
    examples = tf.data.Dataset.range(1024).shuffle(1024).map(load_example, 32)
    return examples.batch(32).prefetch(AUTOTUNE).with_options(options)


class RemoteBatches(tf.keras.utils.Sequence):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return tuple(map(np.stack, zip(*map(fetch, range(8 * index, 8 * index + 8)), strict=True)))


def py_dataset():
    return RemoteBatches()


def py_dataset_twin():
    return RemoteBatches(workers=16, max_queue_size=32)
