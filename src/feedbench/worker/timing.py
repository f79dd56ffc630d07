"""Implements `TimingJob`."""

import time
from dataclasses import replace

import tensorflow as tf

from feedbench.process.protocol import EpochTiming, TimingJob, Usage
from feedbench.worker import resources, tf_compat
from feedbench.worker.inputs import load_batch
from feedbench.worker.iterator_teardown import TeardownTimer
from feedbench.worker.loaded_pipeline import LoadedPipeline, OnlyOneModel
from feedbench.worker.loops import Epoch
from feedbench.worker.stopwatch import Stopwatch
from feedbench.worker.training import Training


class Timing(TimingJob):
    def __post_init__(self) -> None:
        self._rss_before = resources.memory_status("VmRSS")
        self._loaded = LoadedPipeline(self.pipeline)
        self._teardown = TeardownTimer()
        with Stopwatch() as self._setup:
            self._training = Training(self._loaded, self.endless)
        self._model_only: Epoch | None = None

    def epochs(self, at_least_s: float = 0.0) -> tuple[EpochTiming, ...]:
        epochs: list[EpochTiming] = []
        until = time.perf_counter() + at_least_s
        while not epochs or time.perf_counter() < until:
            active = resources.ActiveTime()
            self._teardown.take()
            epoch = self._training.epoch()
            idle_s, teardown_s = max(0.0, epoch.seconds - active.seconds()), self._teardown.take()
            # The garbage collector may destroy an iterator just outside the epoch. That delay is not counted.
            inside = teardown_s is not None and teardown_s < epoch.seconds
            epochs.append(replace(epoch, idle_s=idle_s, teardown_s=teardown_s if inside else None))
        return tuple(epochs)

    def build_floor(self, batch_file: str, steps: int, second_model: bool) -> bool:
        try:
            self._model_only = self._training.model_only_loop(load_batch(batch_file), steps, second_model)
        except tf_compat.Moved as moved:
            if not second_model:
                raise
            moved.warn("the model-only time is measured in a second process")
            return False
        except OnlyOneModel:
            return False
        self._model_only()
        return True

    def floors(self, count: int) -> tuple[float, ...]:
        assert self._model_only
        return tuple(self._model_only() for _ in range(count))

    def usage(self) -> Usage:
        peak, devices, importing = resources.memory_status("VmHWM"), self._loaded.devices, self._loaded.importing
        metrics = {"setup_s": self._setup.seconds, "import_s": importing.seconds}
        if peak is not None and self._rss_before is not None:
            metrics["peak_rss_bytes"] = peak - self._rss_before
        peaks = {
            name: tf.config.experimental.get_memory_info(name[1:])["peak"] for name in devices.names if devices.gpu
        }
        return Usage(metrics, self._setup.idle_s, importing.idle_s, peaks)

    def warnings(self) -> tuple[str, ...]:
        return tuple(tf_compat.warnings)
