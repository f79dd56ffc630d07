"""Writes data/ in the working folder, for the scripts beside this one."""

import wave
from pathlib import Path

import cv2
import numpy as np
import tensorflow as tf

chance = np.random.default_rng(0)


def new_file(name):
    (path := Path("data", name)).parent.mkdir(parents=True, exist_ok=True)
    return str(path)


def record(size, label):
    png = cv2.imencode(".png", chance.integers(0, 256, (size, size, 3)).astype("uint8"))[1].tobytes()
    image, number = tf.train.BytesList(value=[png]), tf.train.Int64List(value=[label])
    features = {"image": tf.train.Feature(bytes_list=image), "label": tf.train.Feature(int64_list=number)}
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


for split, counts in (("train", (480, 480, 40)), ("test", (32, 32, 16))):
    for channel, (name, count) in enumerate(zip(("cat", "dog", "ferret"), counts, strict=True)):
        for number in range(count):
            pixels = chance.integers(0, 150, (24, 24, 3)).astype("uint8")
            pixels[..., channel] += 80
            cv2.imwrite(new_file(f"photos/{split}/{name}/{number:04}.jpg"), cv2.resize(pixels, (96, 96)))
for number in range(48):
    with wave.open(new_file(f"wav/{number:04}.wav"), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(chance.integers(-9000, 9000, 30 * 16000, dtype="int16").tobytes())
rows = chance.normal(size=(4096, 256)).astype("float32")
rows[:, 0] = np.arange(4096)
rows.tofile(new_file("rows.bin"))
for number in range(64):
    pixels = cv2.resize(chance.integers(0, 256, (8, 8)).astype("uint8"), (48, 48))
    cv2.imwrite(new_file(f"seg_small/{number:04}_img.png"), np.dstack([pixels] * 3))
    cv2.imwrite(new_file(f"seg_small/{number:04}_mask.png"), (pixels > 127).astype("uint8"))
with tf.io.TFRecordWriter(new_file("train-0.tfrecord")) as writer:
    for number in range(512):
        writer.write(record(16, number % 10))
