"""Implements `CountingJob`."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.process.protocol import CountingJob
from feedbench.process.results import Counted, ModelPlacement, Stretch
from feedbench.profiler.executor_log import KNOWN_BYTES, MARK
from feedbench.worker.jobs.loading import AnyTraining, load, training_of
from feedbench.worker.probes import eager_copies
from feedbench.worker.probes.log_pipe import LogPipe
from feedbench.worker.probes.profiling import Profiler
from feedbench.worker.resources import ActiveTime
from feedbench.worker.stages.uploads import uploads
from feedbench.worker.training.stream import Stream

_QUIET_S = 0.05
_QUIET_SHARE = 0.3
_LONGEST_READ_AHEAD_S = 3.0


class Counting(CountingJob):
    def __post_init__(self) -> None:
        self._log = None if self.profiled else LogPipe()
        self._uploads = uploads()
        self._loaded = load(self.pipeline, use_logical_device=not self.profiled, default_device=self.default_device)
        self._training: AnyTraining | None = None
        self._profiler = Profiler(self._loaded.devices) if self.profiled else None
        if self._log:
            eager_copies.report_to_log(self._loaded.devices, self._log)

    def set_up(self, name: str) -> ModelPlacement:
        self._mark(name)
        self._training = training_of(self._loaded, self.endless, self.chunked, bare=True)
        weights = [] if self._training.strategy else self._training.weights
        on_host = [weight for weight in weights if not self._loaded.devices.name_of(weight.handle.device)]
        return ModelPlacement(self._loaded.has_one_model, len(on_host))

    def first_epoch(self, name: str, folder: str, longest_s: float | None, steps: int | None) -> Counted:
        return self._counted(name, folder, lambda stream: stream.first_epoch(longest_s, steps))

    def train(self, name: str, folder: str, steps: int | None = None, restart: bool = False) -> Counted:
        def train(stream: Stream) -> Stretch:
            if restart:
                stream.abandon_epoch()
            stream.run(steps=steps or math.inf)
            return stream.take()

        return self._counted(name, folder, train)

    def _counted(self, name: str, folder: str, train: Callable[[Stream], Stretch]) -> Counted:
        profiler = self._profiler if folder else None
        if profiler:
            profiler.start(folder)
        self._mark(name)
        self._training = self._training or training_of(self._loaded, self.endless, self.chunked, bare=True)
        stretch = train(self._training.stream)
        if self.endless or not stretch.ended:
            _await_read_ahead()
        self._mark("between")
        if profiler:
            profiler.stop()
        connected, defended = (self._log.connected, self._log.defended) if self._log else (False, False)
        devices, strategy = self._loaded.devices, self._training.strategy
        elsewhere = strategy is not None and not all(map(devices.name_of, strategy.extended.worker_devices))
        elsewhere |= not self._training.can_be_placed
        return Counted(
            stretch, devices.names, bool(strategy), connected, defended, self._uploads.total_bytes, elsewhere
        )

    def send_known_tensors(self) -> None:
        device = self._loaded.devices.first
        known = np.ones(KNOWN_BYTES // 4, np.float32)
        self._mark("known-constant")
        with tf.device(device):
            variable = tf.Variable(known)
        on_host = tf.constant(known)

        def assign(value: Any) -> None:
            variable.assign(value)

        self._mark("known-eager")
        variable.assign(on_host)
        self._mark("known-function")
        tf.function(assign, autograph=False)(on_host)
        self._mark("known-prefetch")
        list(tf.data.Dataset.from_tensors(on_host).apply(tf.data.experimental.prefetch_to_device(device)))
        self._mark("between")

    def _mark(self, name: str) -> None:
        if self._log:
            self._log.write(f"{MARK} {name}")


def _await_read_ahead() -> None:
    """Waits for the prefetch buffers to fill, so that no transfer falls between two counting windows."""
    deadline = time.monotonic() + _LONGEST_READ_AHEAD_S
    while time.monotonic() < deadline:
        active = ActiveTime()
        time.sleep(_QUIET_S)
        if active.seconds() < _QUIET_SHARE * _QUIET_S:
            return
