"""Prints what the DALI strategies deliver, on logical devices."""

import contextlib
import itertools
import json
import os
import struct
from pathlib import Path

import numpy as np
import tensorflow as tf
from nvidia.dali import fn

from feedbench.model.errors import FeedbenchError
from fixtures import conv, conv_dali, dali, images, images_dali
from fixtures.recordio import RecordIOWriter, index_of

CONV = {"examples": 12, "batch": 4, "side": 6, "channels": 2}
IMAGES = {"examples": 64, "batch": 4, "side": 48, "crop": 28}
HOST = "/CPU:0"


def conv_error(strategy):
    """The largest difference from the workload's arrays, over two epochs."""
    batches = list(strategy(CONV, HOST).take(2 * CONV["examples"] // CONV["batch"]))
    columns = zip(zip(*batches, strict=True), conv.arrays(CONV, "float32"), strict=True)
    return max(float(np.abs(np.concatenate(got) - np.concatenate([due, due])).max()) for got, due in columns)


def shards(strategy, count):
    """The labels by epoch and device. An image's label is its index."""
    batches = strategy(IMAGES, [f"/CPU:{index + 1}" for index in range(count)])
    epochs = []
    for _ in range(3):
        labels = [labels.numpy() for _, labels in itertools.islice(batches, IMAGES["examples"] // IMAGES["batch"])]
        epochs.append([np.concatenate(labels[shard::count]).tolist() for shard in range(count)])
    return epochs


def colours(batches):
    """Each label's mean colour, over enough random crops to tell the images apart."""
    means = {}
    for pixels, labels in itertools.islice(batches, 12 * IMAGES["examples"] // IMAGES["batch"]):
        for mean, label in zip(np.mean(pixels, (1, 2)), labels.numpy(), strict=True):
            means.setdefault(int(label), []).append(mean)
    return {
        "layout": [[leaf.dtype.name, *leaf.shape] for leaf in (pixels, labels)],
        "means": [np.mean(means[label], 0).tolist() for label in sorted(means)],
    }


def recordio_round_trip():
    """Records that hold the format's own magic number, on and off a word boundary."""
    magic = struct.pack("<I", 0xCED7230A)
    written = [b"plain", b"abcd" + magic + b"e", b"a" + magic, magic + magic + b"abcd" + magic]
    path = Path(os.environ["FEEDBENCH_SCRATCH"], "magic.rec")
    with contextlib.closing(RecordIOWriter(path)) as writer:
        for label, record in enumerate(written):
            writer.write(record, label)
    pipeline = dali.Place(HOST, len(written)).pipeline(
        lambda: fn.readers.mxnet(path=str(path), index_path=str(index_of(path)))
    )
    records, _ = pipeline.run()
    return {"written": [each.hex() for each in written], "read": [np.array(each).tobytes().hex() for each in records]}


def refusal(strategy, device):
    try:
        next(iter(strategy(IMAGES, device)))
    except FeedbenchError as error:
        return str(error)
    return "it was started"


def main():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 9)
    found = {
        "conv": {name: conv_error(getattr(conv_dali, name)) for name in ("from_files", "with_inputs")},
        "shards": {
            f"{name} {count}": shards(getattr(images_dali, name), count)
            for name in ("host_sharded", "host_iterator")
            for count in (2, 8)
        },
        "colours": {
            "parallel": colours(images.parallel(IMAGES).repeat()),
            "fused": colours(images.fused(IMAGES).repeat()),
            "host": colours(images_dali.host(IMAGES, HOST)),
            "host_tfrecord": colours(images_dali.host_tfrecord(IMAGES, HOST)),
            "host_iterator": colours(images_dali.host_iterator(IMAGES, [HOST])),
        },
        "recordio": recordio_round_trip(),
        "refusals": {
            "decoding without a GPU": refusal(images_dali.gpu, HOST),
            "a GPU that is absent": refusal(images_dali.host, "/GPU:0"),
            "sharded, a GPU that is absent": refusal(images_dali.gpu_iterator, ["/GPU:0"]),
        },
    }
    print(json.dumps(found))


main()
