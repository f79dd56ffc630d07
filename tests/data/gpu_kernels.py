"""Prints, for each way of feeding, the ops that are meant for the device and those of them that lack a GPU kernel."""

import importlib.util
import json
from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

from fixtures import conv, generator, images
from fixtures.resident import Resident

SIZE = {"examples": 8, "batch": 4, "side": 32, "channels": 2, "crop": 28}
DEVICE = "/CPU:1"


def has_gpu_kernel(node):
    def allows(constraint):
        given = node.attr[constraint.name]
        return set(given.list.type or [given.type]) <= set(constraint.allowed_values.list.type)

    kernels = get_registered_kernels_for_op(node.op).kernel
    return any(each.device_type in ("GPU", "DEFAULT") and all(map(allows, each.constraint)) for each in kernels)


def nodes_of(function, *arguments):
    graph = tf.function(function).get_concrete_function(*arguments).graph.as_graph_def()
    return [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]


def resident(dtype):
    data = Resident([np.zeros((10, 3), dtype)], 4, DEVICE)
    return nodes_of(lambda: data.for_each_batch(lambda batch: None))


def after_the_copy(strategy):
    """The dataset's ops from the last back to the one that receives the batches on the device."""
    with tf.Graph().as_default():
        chain = [strategy(SIZE, DEVICE)._variant_tensor.op]
    while chain[-1].type not in ("GeneratorDataset", "DALIDataset"):
        chain.append(chain[-1].inputs[0].op)
    return [op.node_def for op in chain]


def normalising():
    model = images.normalising_model(SIZE)
    return nodes_of(lambda pixels: model(pixels), tf.TensorSpec((4, 28, 28, 3), tf.uint8))


def dali_ways():
    from fixtures import conv_dali, images_dali

    # The files are written now, since that cannot be done inside a graph.
    batches = images_dali.host_iterator(SIZE, [DEVICE])
    next(batches)
    conv_dali.from_files(SIZE, DEVICE)
    return {
        "dali images": partial(after_the_copy, images_dali.host),
        "dali files": partial(after_the_copy, conv_dali.from_files),
        "dali inputs": partial(after_the_copy, conv_dali.with_inputs),
        "dali iterator": lambda: nodes_of(lambda: next(batches)),
    }


def examine():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    ways = {
        **{
            f"resident {dtype}": partial(resident, dtype) for dtype in ("float32", "float64", "uint8", "int32", "int64")
        },
        "conv prefetch_to_device": partial(after_the_copy, conv.prefetch_to_device),
        "conv copy_to_device": partial(after_the_copy, conv.copy_to_device),
        "generator prefetch_to_device": partial(after_the_copy, generator.prefetch_to_device),
        "normalising": normalising,
        "wrong: repeat": partial(after_the_copy, conv.prefetch_to_device_repeat),
        "wrong: shuffle": lambda: nodes_of(tf.random.shuffle, tf.zeros([4])),
        "wrong: type": lambda: nodes_of(lambda texts: tf.gather(texts, [0]), tf.constant(["a"])),
        **(dali_ways() if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali") else {}),
    }
    found = {}
    for name, way in ways.items():
        nodes = way()
        missing_requirements = {node.op for node in nodes if not has_gpu_kernel(node)}
        found[name] = {"ops": sorted({node.op for node in nodes}), "lacking": sorted(missing_requirements)}
    return found


print(json.dumps(examine() if tf.test.is_built_with_cuda() else None))
