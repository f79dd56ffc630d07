"""`python fork_server.py FOLDER boot.py DESCRIPTOR` starts feedbench's fork server over the CUDA stand-in.

Kernels compute nothing there, so this supplies what is read back from a GPU: the counts of steps, the conditions of
loops, and shapes. It also logs the bytes that the stand-in itself counts during each call of a job.
"""

import ctypes
import gc
import json
import os
import runpy
import shutil
import sys
import weakref
from pathlib import Path

FOLDER, BOOT, DESCRIPTOR = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
del sys.argv[1:]
sys.path.append(str(FOLDER / "packages"))
runpy.run_path(BOOT)["_load_package"]()
gc.disable()

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
from tensorflow.python.client import device_lib  # noqa: E402
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function  # noqa: E402
from tensorflow.python.ops import math_ops  # noqa: E402

from feedbench.isolation import entry  # noqa: E402
from feedbench.resident_data import ResidentData  # noqa: E402
from feedbench.worker.server import commands, fork_server  # noqa: E402
from feedbench.worker.training import loops  # noqa: E402
from feedbench.worker.training.instrumented_model import InstrumentedModel  # noqa: E402

DRIVER = ctypes.CDLL("libcuda.so.1")
compiling = []
"""The XLA function that is being called, if any."""
xla_programs = set()
"""The ids of the XLA functions that have been called."""
counters = weakref.WeakKeyDictionary()
"""The counter of each InstrumentedModel, and of each XLA function that holds its step."""


def around(owner, name):
    """Replaces `owner.name` with the decorated function, which gets the original first."""

    def replace(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **keywords: wrapper(original, *args, **keywords))

    return replace


class HostCounter:
    """Counts on the host, beside the counter on the device, which still runs and is still read."""

    def __init__(self, instrumented):
        self._instrumented = weakref.ref(instrumented)
        self.epoch = (0, 0)
        """The steps and examples of an epoch that is one XLA program."""
        self.batch_size = 0
        self.seen = (0, 0)
        with tf.device("/CPU:0"):
            self.total = tf.Variable([0, 0], trainable=False)

    def add(self, counts):
        with tf.device("/CPU:0"):
            self.total.assign_add(counts)

    def add_step(self, batch):
        leaf = None if self._instrumented()._fixed_batch else tf.nest.flatten(batch)[0]
        if isinstance(leaf, tf.RaggedTensor):
            self.add([1, tf.shape(leaf.row_splits)[0] - 1])
        else:
            self.add([1, 1 if leaf is None or leaf.shape.rank == 0 else tf.shape(leaf)[0]])


@around(InstrumentedModel, "__init__")
def count_steps(original, instrumented, *args, **keywords):
    original(instrumented, *args, **keywords)
    counter = counters[instrumented] = HostCounter(instrumented)
    train_step = getattr(instrumented.model, instrumented.step_name)

    def step(batch):
        if compiling:  # An XLA program cannot reach a variable on the host.
            counters[compiling[0]] = counter
        else:
            counter.add_step(batch)
        return train_step(batch)

    setattr(instrumented.model, instrumented.step_name, tf.autograph.experimental.do_not_convert(step))


@around(Function, "__call__")
@tf.autograph.experimental.do_not_convert
def count_xla_steps(original, function, *args, **keywords):
    if compiling or not function._jit_compile:
        return original(function, *args, **keywords)
    compiling.append(function)
    xla_programs.add(id(function))
    try:
        result = original(function, *args, **keywords)
    finally:
        compiling.clear()
    if counter := counters.get(function):
        if len(args) == 2:  # A part of a resident epoch. The stand-in has copied the count of its steps.
            counter.add((int(args[1]), int(args[1]) * counter.batch_size))
        else:
            counter.add_step(args[0]) if args else counter.add(counter.epoch)
    return result


@around(loops, "in_graph_loop")
def note_resident_epoch(original, instrumented, for_each_batch, *args):
    if resident := getattr(for_each_batch, "__self__", None):
        counters[instrumented].epoch = (resident.steps, resident.rows)
    return original(instrumented, for_each_batch, *args)


@around(ResidentData, "trainer")
def note_resident_parts(original, resident, model):
    """The short last batch is an XLA program of its own."""
    for instrumented, counter in list(counters.items()):
        if getattr(instrumented, "model", None) is model:
            counter.batch_size, counter.epoch = resident.size, (1, resident.rows % resident.size)
    return original(resident, model)


@around(loops, "fixed_batch_loop")
def note_fixed_epoch(original, instrumented, steps, *args, **keywords):
    counters[instrumented].epoch = (steps, steps)
    return original(instrumented, steps, *args, **keywords)


@around(InstrumentedModel, "take_counts")
def supply_counts(original, instrumented):
    original(instrumented)
    counter = counters[instrumented]
    before, counter.seen = counter.seen, counter.total.numpy().tolist()
    return (counter.seen[0] - before[0]) // instrumented.replicas, counter.seen[1] - before[1]


@around(tf.Graph, "_create_op_internal")
def decide_on_the_host(original, *args, **keywords):
    operation = original(*args, **keywords)
    if operation.type.startswith("Logical") and operation.outputs[0].shape.rank == 0:
        operation._set_device("/CPU:0")
    return operation


@around(math_ops, "reduced_shape")
def reduce_shape_on_the_host(original, shape, axes):
    """The gradient of a sum needs this shape. Unlike TensorFlow's DynamicStitch, int32 arithmetic runs on the host."""
    shape, known_axes = tf.convert_to_tensor(shape), tf.get_static_value(axes)
    if known_axes is None or shape.shape[0] is None:
        return original(shape, axes)
    reduced = np.zeros(shape.shape[0], shape.dtype.as_numpy_dtype)
    reduced[np.asarray(known_axes)] = 1
    return shape * (1 - reduced) + reduced


if tf.keras.Model.__module__.startswith("keras.src.engine"):

    @around(sys.modules["keras.src.engine.data_adapter"].DataHandler, "_infer_steps")
    def compare_lengths_on_the_host(original, *args):
        """Keras 2 compares the length of a dataset as a tensor."""
        with tf.device("/CPU:0"):
            return original(*args)


@around(entry, "enter")
def keep_the_machine_real(original, plan, *args):
    """The stand-in's files are its devices, which an isolated job keeps."""
    object.__setattr__(plan, "writable", (*plan.writable, str(FOLDER.resolve())))
    return original(plan, *args)


def copied():
    return [ctypes.c_long.in_dll(DRIVER, f"stand_in_{way}_bytes").value for way in ("h2d", "d2h")]


@around(commands, "_apply")
def log_call(original, function, call, *args):
    # NVML shows a busy GPU while `feedbench doctor` keeps it busy.
    spell = FOLDER / {"start_capture": "state.busy", "stop_capture": "state.idle"}.get(call.name, "state.none")
    if spell.exists():
        Path(shutil.copy(spell, FOLDER / "state.next")).replace(FOLDER / "state")
    before = copied()
    result = original(function, call, *args)
    h2d, d2h = (now - then for now, then in zip(copied(), before, strict=True))
    with (FOLDER / "calls.jsonl").open("a") as log:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        seen = {"h2d": h2d, "d2h": d2h, "visible": visible, "xla_programs": len(xla_programs)}
        print(json.dumps({"call": call.name, **seen}), file=log)
    return result


if (FOLDER / "without_device_lib").exists():
    del device_lib.list_local_devices
if (FOLDER / "starts_cuda_at_import").exists():
    DRIVER.cuInit(0)
fork_server.main(DESCRIPTOR)
