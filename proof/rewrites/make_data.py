"""Writes the seeded data of jobs.py to the working folder."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

random = np.random.default_rng(0)


def record(**values: Any) -> bytes:
    example = tf.train.Example()
    for name, value in values.items():
        feature = example.features.feature[name]
        kind = {bytes: feature.bytes_list, float: feature.float_list, int: feature.int64_list}[type(value)]
        kind.value.append(value)
    return example.SerializeToString()


for number in range(1024):
    pixels = tf.cast(tf.image.resize(random.random((12, 16, 3)) * 255, (240, 320)), tf.uint8)
    tf.io.write_file(f"images/{number % 4}/{number}.jpg", tf.io.encode_jpeg(pixels))

Path("pixels").mkdir()
for shard in range(4):
    with tf.io.TFRecordWriter(f"pixels/{shard}.tfrecord") as writer:
        for number in range(1024):
            writer.write(record(image=random.bytes(48 * 48 * 3), label=number % 4))

table = np.column_stack([random.random((20_480, 24)), random.integers(0, 4, 20_480)])
header = ",".join([*(f"f{index}" for index in range(24)), "label"])
np.savetxt("table.csv", table, ["%.5f"] * 24 + ["%d"], ",", header=header, comments="")
with tf.io.TFRecordWriter("table.tfrecord") as writer:
    for *row, label in table.tolist():
        writer.write(record(label=int(label), **{f"f{index}": value for index, value in enumerate(row)}))

words = ["".join(random.choice(list("abcdefghijKLM,."), 6)) for _ in range(3000)]
reviews = (" ".join(random.choice(words, random.integers(20, 120))) for _ in range(8192))
Path("reviews.txt").write_text("".join(f"{number % 4} {review}\n" for number, review in enumerate(reviews)))
