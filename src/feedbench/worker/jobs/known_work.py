"""Implements `KnownWorkJob`, and provides an input of known size."""

import re
import time
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.process.protocol import KnownWorkJob
from feedbench.worker.devices import HOST, configure, rows_on_host
from feedbench.worker.probes.profiling import Profiler

_MATRIX_SIZES = (256, 512, 1024, 2048, 4096, 8192)
_MIN_ROUND_S = 0.02
"""The minimum time of one round of matrix products, so that the gap between rounds is negligible."""
_PRODUCTS = 8
_GREY = 100


def known_input(batches: int, batch_bytes: int) -> Any:
    return rows_on_host(np.random.default_rng(0).random((batches, 1, batch_bytes // 4), np.float32))


class KnownWork(KnownWorkJob):
    def __post_init__(self) -> None:
        self._devices = configure(self.device_count)
        self._profiler = Profiler(self._devices)
        self._matrices: dict[str, Any] = {}

    def prepare(self) -> int:
        for size in _MATRIX_SIZES:
            for name in self._devices.names:
                with tf.device(name):
                    self._matrices[name] = tf.random.uniform([size, size])
            if min(self._round(), self._round()) > _MIN_ROUND_S:  # The first round may load a kernel.
                break
        return 4 * size * size

    def start_capture(self, folder: str) -> None:
        self._profiler.start(folder)

    def stop_capture(self) -> None:
        self._profiler.stop()

    def keep_busy(self, seconds: float) -> float:
        began = time.perf_counter()
        while time.perf_counter() - began < seconds:
            self._round()
        return time.perf_counter() - began

    def rest(self, seconds: float) -> None:
        time.sleep(seconds)

    def cupti(self) -> str | None:
        loaded = re.search(r"/.*/libcupti\.so\S*", Path("/proc/self/maps").read_text(errors="replace"))
        return loaded[0] if loaded else None

    def dali(self) -> str:
        import nvidia.dali.plugin.tf as dali_tf
        from nvidia.dali import Pipeline, fn, types

        with tf.device(HOST):
            jpeg = np.frombuffer(tf.io.encode_jpeg(np.full((16, 16, 3), _GREY, np.uint8)).numpy(), np.uint8)
        # With any device_id but None, DALI aborts the process where there is no driver.
        arguments = {"batch_size": 2, "num_threads": 1, "device_id": 0 if self._devices.gpu else None}
        pipeline = Pipeline(**arguments)
        with pipeline:
            # Decoding on a GPU needs CUDA libraries that DALI loads only then.
            where = "mixed" if self._devices.gpu else "cpu"
            pipeline.set_outputs(fn.decoders.image(types.Constant(jpeg.copy(), device="cpu"), device=where))
        device = self._devices.first if self._devices.gpu else HOST
        with tf.device(device):
            (batch,) = next(iter(dali_tf.DALIDataset(pipeline, output_dtypes=tf.uint8, **arguments)))
        if batch.shape != (2, 16, 16, 3) or not np.allclose(batch.numpy(), _GREY, atol=2):
            raise FeedbenchError("a batch came out with other values than went in")
        return "/" + batch.backing_device.rpartition("device:")[2]

    def _round(self) -> float:
        began = time.perf_counter()
        for _ in range(_PRODUCTS):
            for name, matrix in self._matrices.items():
                with tf.device(name):
                    tf.matmul(matrix, matrix)
        tf.test.experimental.sync_devices()
        return time.perf_counter() - began
