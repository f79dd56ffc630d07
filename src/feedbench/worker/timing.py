"""The job that times epochs, with profiling and logging off. It takes a turn only when it is called."""

import dataclasses
import pickle
import time
from pathlib import Path
from typing import Any

import tensorflow as tf

from feedbench.worker import resources
from feedbench.worker.drops import DropClock
from feedbench.worker.loops import Epoch
from feedbench.worker.stopwatch import Stopwatch
from feedbench.worker.targets import OnlyOneModel, Targets
from feedbench.worker.training import Training


class Job:
    def __init__(self, pipeline: dict[str, Any], endless: bool) -> None:
        self._rss_before = resources.memory_status("VmRSS")
        self._targets = Targets(pipeline, apart=False)
        self._drops = DropClock()
        with Stopwatch() as self._setting_up:
            self._training = Training(self._targets, endless)
        self._floor: Epoch | None = None

    def epochs(self, at_least_s: float = 0.0) -> list[dict[str, float]]:
        """One epoch, or as many back to back as fill `at_least_s`."""
        results: list[dict[str, float]] = []
        until = time.perf_counter() + at_least_s
        while not results or time.perf_counter() < until:
            active = resources.ActiveTime()
            self._drops.take()
            trained = self._training.epoch()
            idle_s, drop_s = max(0.0, trained.seconds - active.seconds()), self._drops.take()
            # The garbage collector may drop one just outside the epoch, which then has no reading.
            drop = {"drop_s": drop_s} if drop_s < trained.seconds else {}
            results.append({**dataclasses.asdict(trained), "idle_s": idle_s, **drop})
        return results

    def build_floor(self, batch_file: str, steps: int, second_model: bool) -> bool:
        """False if the pipeline has no second model to give."""
        layout, leaves = pickle.loads(Path(batch_file).read_bytes())
        batch = tf.nest.pack_sequence_as(layout, [tf.constant(leaf) for leaf in leaves], expand_composites=True)
        try:
            self._floor = self._training.floor(batch, steps, second_model)
        except OnlyOneModel:
            return False
        self._floor()
        return True

    def floors(self, count: int) -> list[float]:
        assert self._floor
        return [self._floor() for _ in range(count)]

    def usage(self) -> dict[str, Any]:
        peak, devices = resources.memory_status("VmHWM"), self._targets.devices
        return {
            "setup_s": self._setting_up.seconds,
            "setup_idle_s": self._setting_up.idle_s,
            "import_s": self._targets.importing.seconds,
            "import_idle_s": self._targets.importing.idle_s,
            "peak_rss_bytes": None if peak is None or self._rss_before is None else peak - self._rss_before,
            "peak_device_bytes": {
                name: tf.config.experimental.get_memory_info(name[1:])["peak"] for name in devices.names if devices.gpu
            },
        }
