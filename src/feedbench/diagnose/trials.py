"""Measures fixes interleaved with the original, within a time budget."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from feedbench.compare.sampling import Sampler
from feedbench.diagnose.fixes import Plan
from feedbench.diagnose.gains import first_round_speedup, remedy_from, speedups, work_difference
from feedbench.measure.extras import between_epochs_s
from feedbench.measure.interleaving import LEAST_TURNS, SideFailed, take_turns
from feedbench.measure.measurement import Measurement
from feedbench.measure.timing import Pace, TimedProcess
from feedbench.model.errors import FeedbenchError
from feedbench.model.findings import Remedy
from feedbench.model.inspection import Inspection
from feedbench.model.runs import Case
from feedbench.process.worker_handle import OutOfMemory, OutOfTime

_MIN_ROUNDS = 2
_MAX_ROUNDS = 6
_SECONDS_PER_SIDE = 0.25
_MIN_KEPT = 2
_MAX_MEMORY_SHARE = 0.8
_NO_TIME = "there was no time to measure it; raise --budget"


@dataclass(frozen=True)
class Clock:
    """Values of `time.monotonic`. Work that only adds precision ends at `aim`, and all work at `deadline`."""

    aim: float
    deadline: float


def _with_fix(original: Measurement, plan: Plan) -> Measurement:
    """Applies a fix. The input scan is reused, because a fix does not change the data."""
    pipeline = replace(original.prepared.pipeline, pasted=plan.lines, pasted_loop=plan.own_loop)
    fixed = Measurement(replace(original.prepared, pipeline=pipeline))
    # A fix may fill a cache in its first epoch, so that epoch runs whole if the original's did.
    fixed.pace = Pace(original.pace.longest_s, None if original.pace.windowed else False)
    return fixed


def _process_s(timer: TimedProcess) -> float:
    """How long a process like this one takes in a round."""
    warm_up_s = timer.first.seconds + (timer.restart.seconds if timer.restart else 0.0)
    turns = LEAST_TURNS + bool(timer.window_steps)
    setup_s = 0.0 if timer.scan.found else timer.usage.metrics["setup_s"]  # A script's jobs share one set-up.
    return setup_s + warm_up_s + turns * (timer.turns[0][0].seconds + between_epochs_s(timer.turns[0][0]))


class Trials:
    def __init__(self, measurement: Measurement, case: Case, clock: Clock) -> None:
        self._original = Measurement(measurement.prepared)
        self._original.pace = measurement.pace
        self._shares_a_process = bool(measurement.prepared.pipeline.script)
        """If so, no fix has a memory of its own, and counting its bytes would take another set-up."""
        self._plans: Sequence[Plan] = ()
        self._case = case
        self._clock = clock
        self._measurements: dict[Plan, Measurement] = {}
        self._process_s = _process_s(measurement.timers[0])
        self.running: list[Plan] = []
        self.refused: dict[Plan, str] = {}
        self.rounds = 0

    def run(self, inspection: Inspection, plans: Sequence[Plan], say: Callable[[str], None]) -> None:
        self._plans = plans
        self.enter(plans, inspection.free_bytes)

        def measure_round() -> bool:
            while self.running:
                say(f"Round {self.rounds + 1}: {', '.join(plan.name for plan in self.running)}")
                if self.one_round():
                    self.narrow_down()
                    break
            return bool(self.running)

        sampler, clock = Sampler(measure_round), self._clock
        with contextlib.suppress(OutOfTime):
            for rounds, deadline in ((1, math.inf), (_MIN_ROUNDS, clock.deadline), (_MAX_ROUNDS, clock.aim)):
                sampler.round_s = self.round_s  # Fixes may have been dropped since the last round.
                sampler.run([rounds], deadline)
                if self.rounds == rounds == _MIN_ROUNDS and not self._shares_a_process:
                    say("Counting the bytes of each fix")
                    self.count_bytes(inspection)

    def remedies(self) -> tuple[Remedy, ...]:
        """Helpful fixes come first, by speed-up, and unmeasured fixes come last."""
        refused = {**dict.fromkeys(() if self.rounds else self._measurements, _NO_TIME), **self.refused}
        tried = [
            *self.measured(),
            *(Remedy(plan.name, reason=refused[plan]) for plan in self._plans if plan in refused),
        ]
        return tuple(sorted(tried, key=lambda remedy: (not remedy.helps, -(remedy.speedup or 0))))

    @property
    def round_s(self) -> float:
        return self._process_s * (1 + len(self.running))

    def enter(self, plans: Sequence[Plan], free_bytes: int | None) -> None:
        memory, payload = (self._case.value(name) or 0.0 for name in ("peak_rss_bytes", "payload_bytes"))
        payload = 0.0 if self._original.pace.windowed else payload  # No fix stores an epoch that was not read whole.
        for plan in plans:
            if plan.reason:
                self.refused[plan] = plan.reason
            elif time.monotonic() + _MIN_ROUNDS * (self.round_s + self._process_s) > self._clock.deadline:
                self.refused[plan] = _NO_TIME
            else:
                self._measurements[plan] = _with_fix(self._original, plan)
                self.running.append(plan)
        together = (1 + len(self.running)) * (memory + payload)
        self._original.needs_room = free_bytes is not None and together > _MAX_MEMORY_SHARE * free_bytes

    def one_round(self) -> bool:
        """Measures one round. If a pipeline fails, drops the affected fixes and returns False."""
        # XLA goes first: it is the likeliest to fail, and a failure restarts the round.
        order = sorted(self.running, key=lambda plan: not plan.uses_xla)
        began = time.monotonic()
        try:
            measurements = [*(self._measurements[plan] for plan in order), self._original]
            take_turns(measurements, self.rounds, floors=False, seconds_per_side=_SECONDS_PER_SIDE)
        except SideFailed as failure:
            if isinstance(failure.error, OutOfTime):
                raise failure.error from None
            cause = failure.error.summary[:200]
            reason = "it did not fit in memory" if isinstance(failure.error, OutOfMemory) else f"it failed: {cause}"
            for plan in order:
                if failure.measurement is self._original:
                    self._drop(plan, f"the original failed beside it: {cause}")
                elif failure.measurement is self._measurements[plan]:
                    self._drop(plan, reason)
            return False
        self._process_s = (time.monotonic() - began) / len(measurements)
        self.rounds += 1
        return True

    def narrow_down(self) -> None:
        """Drops fixes that did different work. If time is short, only the fastest get a second round."""
        original = self._read(self._original)
        for plan in list(self.running):
            if reason := work_difference(original, self._read(self._measurements[plan])):
                self._drop(plan, reason)
        if self.rounds == 1:
            # Counting a fix's bytes takes about as long as timing the fix for one round.
            affordable = int((self._clock.aim - time.monotonic()) / self._process_s) - 1 - len(self.running)
            kept = sorted(self.running, key=self._gain, reverse=True)[: max(_MIN_KEPT, affordable)]
            self.running = [plan for plan in self.running if plan in kept]

    def count_bytes(self, inspection: Inspection) -> None:
        """Counts transfers, fastest fix first. The fastest is counted even after `Clock.aim`."""
        took_s = 0.0
        for place, plan in enumerate(sorted(self._measurements, key=self._gain, reverse=True)):
            began = time.monotonic()
            if began + took_s > (self._clock.aim if place else self._clock.deadline):
                return
            with contextlib.suppress(FeedbenchError):  # Its bytes are then shown as not counted.
                self._measurements[plan].count_copies(dummy_model=inspection.has_plain_model)
            took_s = time.monotonic() - began

    def measured(self) -> list[Remedy]:
        if not (self._measurements and self.rounds):
            return []
        original, cases = self._read(self._original), [self._read(each) for each in self._measurements.values()]
        results = zip(self._measurements, cases, speedups(original, cases), strict=True)
        remedies = [remedy_from(plan, original, case, speedup) for plan, case, speedup in results]
        return [replace(each, extra_memory_bytes=None) for each in remedies] if self._shares_a_process else remedies

    def _gain(self, plan: Plan) -> float:
        return first_round_speedup(self._read(self._original), self._read(self._measurements[plan]))

    def _read(self, measurement: Measurement) -> Case:
        return measurement.fill(Case(self._case.id))

    def _drop(self, plan: Plan, reason: str) -> None:
        self.running.remove(plan)
        del self._measurements[plan]
        self.refused[plan] = reason
