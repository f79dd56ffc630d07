"""Records what the devices under test do, with TensorFlow's profiler."""

import ctypes
import sys
from pathlib import Path

import tensorflow as tf

from feedbench.profiler.end_mark import END_MARK_BYTES
from feedbench.worker.devices import Devices


class Profiler:
    def __init__(self, devices: Devices) -> None:
        # Level 2 adds an event for every cheap host op, without limit. It is needed when there is no GPU:
        # at level 1, TensorFlow 2.15 records no iterator.
        self._options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=1 if devices.gpu else 2)
        self._marks = []
        if devices.gpu and tf.__version__.startswith(("2.15.", "2.16.")):
            _load_cupti_from_pip()
        for name in devices.names if devices.gpu else ():
            with tf.device(name):
                # A variable, since a tensor caches its value on the host and would be copied only once.
                self._marks.append(tf.Variable(tf.zeros([END_MARK_BYTES // 4]), trainable=False))

    def start(self, folder: str) -> None:
        tf.test.experimental.sync_devices()
        tf.profiler.experimental.start(folder, self._options)

    def stop(self) -> None:
        tf.test.experimental.sync_devices()  # Work that is still running would be discarded.
        for mark in self._marks:
            with tf.device(mark.device):  # Otherwise the value would reach the host by way of the first GPU.
                mark.numpy()
        tf.profiler.experimental.stop()


def _load_cupti_from_pip() -> None:
    """These versions look for CUPTI from a library whose search path lacks pip's folder, and then crash."""
    places = (Path(folder, "nvidia/cuda_cupti/lib/libcupti.so.12") for folder in sys.path)
    if library := next(filter(Path.exists, places), None):
        ctypes.CDLL(str(library))
