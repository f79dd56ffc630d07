"""A pytest plugin that puts seeded numbers in place of workers, so that a run of the real gate takes a second.

A case's `params` steer it: `bytes` and `seconds` are factors, `crash` fails it, and `bug` is a fault in feedbench.
"""

import contextlib
import os
from dataclasses import replace
from types import SimpleNamespace

from feedbench.diagnose import in_tests
from feedbench.measure import machine, runner
from feedbench.measure.timing import Pace
from feedbench.model.metrics import REVISION
from feedbench.process.pool import WorkerPool
from feedbench.process.protocol import EnvironmentInfo
from feedbench.process.worker_handle import WorkerError
from support.machine import Machine, case_of


class SeededMeasurement:
    def __init__(self, pipeline, longest_epoch_s, explained):
        self.prepared = self
        self.pace, self.copies = Pace(), None
        self._params = pipeline.params
        if self._params.get("crash"):
            raise WorkerError("the worker crashed with SIGSEGV.")
        if self._params.get("bug"):
            raise ZeroDivisionError("a fault in feedbench")
        self._machine = Machine(0, run_mood=0.01, process_mood=0.01, drift=0.001, process=0.005, epoch=0.01)
        self.timers = []

    def count_copies(self, keep_capture_as=None, check_log=True):
        pass

    def time(self, plan):
        step = 0.04 * self._params.get("seconds", 1)
        self.timers += self._machine.case(processes=plan.processes, step=step).samples if plan.processes else ()

    @contextlib.contextmanager
    def fresh_timer(self):
        work = SimpleNamespace(examples=2048, steps=64, pass_steps=64)
        yield SimpleNamespace(first_epoch=lambda: None, first=work, scan=work, window_steps=None)

    def fill(self, case):
        seeded = case_of(case.id, self.timers, h2d_bytes=532_480 * self._params.get("bytes", 1))
        return replace(case, readings=seeded.readings, samples=seeded.samples, revision=REVISION)


WorkerPool.warm_up = lambda self, *sides, **options: None
WorkerPool.describe = lambda self, side: EnvironmentInfo({"tensorflow": "2.22.0"}, {}, (), (), (), False, True, 1)
machine.cpu_model = lambda: os.environ.get("SEEDED_CPU", "Simulated CPU")
runner.prepare = lambda pool, side, pipeline, *options, **more: pipeline
runner.Measurement = SeededMeasurement
in_tests.findings_of = lambda measurement, case, settings: case
