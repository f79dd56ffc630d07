"""A run in which every case is measured on several sides."""

from dataclasses import replace

from feedbench.compare.interleaved import AddFindings, measure_interleaved, unlike_hardware
from feedbench.compare.judge.differences import differences
from feedbench.compare.settings import TURNS_BUDGET_S, Settings
from feedbench.measure.request import Request
from feedbench.measure.runner import Runner
from feedbench.model.progress import ProgressCallback
from feedbench.model.runs import Case
from feedbench.store.store import Store


class VersusGate:
    reference = None

    def __init__(self, settings: Settings, cases: int, say: ProgressCallback, add_findings: AddFindings) -> None:
        self.runner = Runner(settings, say, has_sides=True)
        self.settings = settings
        self._add_findings = add_findings
        self._sides = settings.sides
        self._comparisons = cases * (len(settings.sides) - 1)
        self._budget_s = TURNS_BUDGET_S * len(settings.sides) / 2 if settings.budget_s is None else settings.budget_s

    def open(self) -> None:
        Store(self.settings.storage).check_writable()
        self.runner.say("Starting TensorFlow on each side")
        self.runner.pool.warm_up(*self._sides, counting=False)
        first = self._sides[0]
        others = {side.label: self.runner.software(side) for side in self._sides}
        changed = [
            f"{side.label}: {line}"
            for side in self._sides[1:]
            for line in differences(others[first.label], others[side.label])
        ]
        unlike = filter(None, (unlike_hardware(self.runner, first, side) for side in self._sides[1:]))
        self.header = replace(
            self.runner.header(first),
            others=others,
            against=first.label,
            differences=tuple(changed),
            notes=tuple(f"TIMES WERE NOT COMPARED: {each.reason}. Only counts were judged." for each in unlike),
        )

    def so_far(self) -> list[Case]:
        return self.runner.so_far()

    def measure(self, request: Request) -> list[Case]:
        findings = self._add_findings if self.settings.fail_on and not request.built_in else None
        return measure_interleaved(
            self.runner, request, self._sides, self.settings.limits, self._budget_s, self._comparisons, findings
        )
