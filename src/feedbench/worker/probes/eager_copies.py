"""Reports tensors that reach a logical device outside any graph, which the executor's log does not show."""

import contextlib
import sys
import threading
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.profiler.executor_log import EAGER_COPY
from feedbench.worker import main_thread, tf_compat
from feedbench.worker.devices import Devices
from feedbench.worker.probes.log_pipe import LogPipe

_for_ever = contextlib.ExitStack()


def report_to_log(devices: Devices, log: LogPipe) -> None:
    mirrored: weakref.WeakValueDictionary[tuple[int, str], Any] = weakref.WeakValueDictionary()
    """A tensor keeps its copy on a GPU, so a second op that reads it there copies nothing."""

    def on_constant(value: Any, tensor: Any) -> None:
        if not tf.is_tensor(value):
            _report(log, tensor, "/CPU:0", devices.name_of(tensor.device))

    def on_op(
        op_type: str | bytes, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> None:
        if graph is not None or tf.compat.as_str(op_type).startswith("__inference"):
            return
        tensors = [value for value in inputs if hasattr(value, "backing_device")]
        # An op runs on the device of its variable, else of its outputs, else of the enclosing device scope.
        anchors = [tensor for tensor in tensors if tensor.dtype == tf.resource] or list(outputs or ())
        target = devices.name_of(anchors[0].device if anchors else tf_compat.scope_device()) or "/CPU:0"
        for value in inputs:
            if isinstance(value, np.ndarray):
                _report(log, value, "/CPU:0", target)
            elif hasattr(value, "backing_device") and (id(value), target) not in mirrored:
                mirrored[id(value), target] = value
                _report(log, value, devices.name_of(value.backing_device) or "/CPU:0", target)

    def watch_thread() -> None:
        tf_compat.watch_eager_ops(on_op)

    def on_new_thread(*event: Any) -> None:
        sys.setprofile(None)
        watch_thread()

    with contextlib.suppress(tf_compat.Moved):  # The check with known tensors detects this failure.
        _for_ever.enter_context(tf_compat.watching_conversions(on_constant))
        watch_thread()
        if threading.current_thread() is not threading.main_thread():
            main_thread.start(watch_thread)
        threading.setprofile(on_new_thread)  # Callbacks belong to a thread, and `fit` runs in one of its own.


def _report(log: LogPipe, value: Any, source: str, target: str | None) -> None:
    if target is None or source == target:
        return
    dtype = tf.as_dtype(value.dtype)
    if dtype.is_floating or dtype.is_integer or dtype.is_bool or dtype.is_complex:
        size = int(np.prod(tuple(value.shape), dtype=np.int64)) * dtype.size
        log.write(f"{EAGER_COPY} {source} {target} {size}")
