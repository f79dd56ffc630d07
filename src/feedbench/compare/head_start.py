"""Measures the built-in cases in rounds before their tests run, so that each case's samples span the whole run.

A machine's speed drifts over minutes. Samples that follow each other share that drift, and so hide it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from feedbench.measure.measurement import Measurement
from feedbench.measure.request import Request
from feedbench.measure.runner import Runner
from feedbench.measure.side_by_side import side_by_side
from feedbench.measure.timing.timed_process import SamplingPlan
from feedbench.model.errors import FeedbenchError
from feedbench.model.progress import Heartbeat
from feedbench.model.side import Side


class HeadStart:
    def __init__(self, runner: Runner, side: Side) -> None:
        self.begun: dict[str, tuple[Request, Measurement | FeedbenchError]] = {}
        """By case id."""
        self._runner = runner
        self._side = side

    def run(self, requests: Sequence[Request], prepare: Callable[[Request], Measurement], plan: SamplingPlan) -> None:
        """Times all processes of each case but the last, which its test adds."""
        heartbeat, total = Heartbeat(self._runner.say), len(requests)
        self._runner.say(f"Reading the input and counting the bytes of {total} cases")

        def prepared(request: Request) -> None:
            self.begun[request.case.id] = request, prepare(request)
            heartbeat(f"{len(self.begun)} of {total} cases are counted")

        for request, error in zip(
            requests, side_by_side(self._runner.pool, [self._side], prepared, requests), strict=True
        ):
            if error:
                self.begun[request.case.id] = request, error
        for number in range(1, plan.processes):
            self._runner.say(f"Round {number} of {plan.processes}: timing one process of each case")
            for done, request in enumerate(requests, start=1):
                if isinstance(measurement := self.begun[request.case.id][1], Measurement):
                    try:
                        measurement.time(replace(plan, processes=1))
                    except FeedbenchError as error:
                        self.begun[request.case.id] = request, error
                heartbeat(f"Round {number} of {plan.processes}: {done} of {total} cases are timed")
