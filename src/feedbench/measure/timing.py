"""Times the epochs of one fresh process, with a model-only time and a calibration time next to each."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from feedbench.measure import memory
from feedbench.measure.calibration import IDENTITY, yardstick
from feedbench.measure.gpu_watch import GpuUse
from feedbench.measure.input_scan import InputScan
from feedbench.measure.machine import Load
from feedbench.model.reading import Unavailable
from feedbench.model.runs import Sample
from feedbench.process.protocol import EpochTiming, TimingJob, Usage
from feedbench.process.worker_handle import Worker, WorkerError

SHORTEST_TURN_S = 0.02
"""Shorter epochs are repeated for this long and their median is used, because the first has cold caches."""


@dataclass(frozen=True)
class SamplingPlan:
    """How much to time. Each process runs `epochs`, and more until those after the first have used `seconds`."""

    processes: int
    epochs: int
    seconds: float = 0.0


@dataclass
class TimedProcess:
    """Collects one worker's timings. A turn is one epoch, or several short epochs run back to back."""

    worker: Worker[TimingJob]
    scan: InputScan
    start_worker: Callable[[], Worker[TimingJob]]
    """Starts a second worker, which is closed together with `worker`."""
    floor_worker: Worker[TimingJob] | None = None
    """Measures the model-only time. It is `worker` unless the pipeline cannot build a second model."""
    first: EpochTiming = field(init=False)
    turns: list[tuple[EpochTiming, ...]] = field(default_factory=list)
    floors_s: list[float] = field(default_factory=list)
    yardsticks_s: list[float] = field(default_factory=list)
    """One before the first epoch, and one after each."""
    usage: Usage = field(init=False)
    growth_bytes: list[int] = field(default_factory=list)
    """One value per turn. Empty if the memory cannot be read."""
    has_children: bool = False
    children_bytes: int = 0
    no_floor: Unavailable | None = None
    gpu_use: GpuUse | None = None
    load: Load = field(default_factory=Load)
    warnings: tuple[str, ...] = ()

    def pids(self) -> set[int]:
        return {worker.pid for worker in (self.worker, self.floor_worker) if worker}

    def first_epoch(self) -> None:
        self.first = self.worker.job.epochs()[0]

    def epoch(self) -> None:
        before = memory.snapshot(self.worker.pid)
        self.turns.append(self.worker.job.epochs(at_least_s=SHORTEST_TURN_S))
        after = memory.snapshot(self.worker.pid)
        self.growth_bytes += [after.growth_since(before)] if after.resident_bytes else []
        self.has_children |= after.had_children_since(before)
        if len(self.turns) == 1:  # Read the usage before the second model adds to the memory.
            self.usage = self.worker.job.usage()

    def floor(self) -> None:
        """Measures the model-only time for the earliest turn that has none."""
        if self.no_floor:
            return
        try:
            worker = self.floor_worker or self._build_model_only()
            self.floors_s.append(median(worker.job.floors(count=len(self.turns[len(self.floors_s)]))))
        except WorkerError as error:
            if self.worker.closed:
                raise
            self.no_floor = Unavailable(f"a second model cannot train on one fixed batch: {error.summary}")

    def _build_model_only(self) -> Worker[TimingJob]:
        batch_file, steps = str(self.scan.batch_file), self.turns[0][0].steps
        if self.worker.job.build_floor(batch_file, steps, second_model=True):
            self.floor_worker = self.worker
        else:
            self.floor_worker = self.start_worker()
            self.floor_worker.job.build_floor(batch_file, steps, second_model=False)
        return self.floor_worker

    def run(self, plan: SamplingPlan) -> None:
        self.yardsticks_s.append(yardstick())
        self.first_epoch()
        self.yardsticks_s.append(yardstick())
        self._turn()  # Not on the clock, because the first model-only run builds a model.
        until = time.monotonic() + plan.seconds / (1 + self.scan.endless)
        while len(self.turns) < plan.epochs or time.monotonic() < until:
            self._turn()
        for _ in range(len(self.turns) - len(self.floors_s)):
            self.floor()

    def _turn(self) -> None:
        self.epoch()
        self.yardsticks_s.append(yardstick())
        # An endless iterator would fill its buffers during a model-only run, and make the next epoch look faster.
        if not self.scan.endless:
            self.floor()

    def finish(self) -> None:
        """Call this after all timing. Child processes may live only during an epoch, so an untimed epoch is watched."""
        if self.floor_worker and self.floor_worker is not self.worker:
            self.floor_worker.close()
        self.warnings += self.worker.job.warnings()
        if self.has_children:
            self.children_bytes = memory.peak_of_children(self.worker.pid, lambda: self.worker.job.epochs())

    def sample(self) -> Sample:
        return Sample(
            first_epoch_s=self.first.seconds,
            epochs_s=tuple(median(epoch.seconds for epoch in turn) for turn in self.turns),
            floors_s=() if self.no_floor else tuple(self.floors_s),
            yardsticks_s=tuple(self.yardsticks_s[2:]),
            idle_s=tuple(median(epoch.idle_s for epoch in turn) for turn in self.turns),
            first_yardstick_s=median(self.yardsticks_s[:2]) if self.yardsticks_s else None,
            first_idle_s=self.first.idle_s,
            yardstick=IDENTITY if self.yardsticks_s else "",
            load=round(self.load.others + self.load.stolen, 3),
            lingering_s=self._teardown_delays_s(),
            setup_s=self.usage.metrics["setup_s"],
            setup_idle_s=self.usage.setup_idle_s,
            import_s=self.usage.metrics["import_s"],
            import_idle_s=self.usage.import_idle_s,
        )

    def _teardown_delays_s(self) -> tuple[float, ...]:
        """The iterator teardown delay of each turn. The minimum teardown time counts as the pipeline's own cost."""
        timed = (epoch.teardown_s for turn in self.turns for epoch in turn)
        if (quickest := min((seconds for seconds in timed if seconds is not None), default=None)) is None:
            return ()
        return tuple(
            median(epoch.seconds for epoch in turn)
            - median(epoch.seconds - ((epoch.teardown_s or quickest) - quickest) for epoch in turn)
            for turn in self.turns
        )
