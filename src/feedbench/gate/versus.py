"""A run in which every case is measured on several sides."""

from dataclasses import replace

from feedbench.core.run import Case
from feedbench.core.say import Say
from feedbench.gate.bench import Bench
from feedbench.gate.request import Request
from feedbench.gate.settings import TURNS_BUDGET_S, Settings
from feedbench.gate.turns import measure_in_turns, unlike_hardware
from feedbench.judge.differences import differences
from feedbench.store.store import Store


class VersusGate:
    reference = None

    def __init__(self, settings: Settings, cases: int, say: Say) -> None:
        self.bench = Bench(settings, say)
        self._sides = settings.sides
        self._comparisons = cases * (len(settings.sides) - 1)
        self._budget_s = TURNS_BUDGET_S * len(settings.sides) / 2 if settings.budget_s is None else settings.budget_s

    def open(self) -> None:
        Store(self.bench.settings.storage).check_writable()
        self.bench.say("Starting TensorFlow on each side")
        self.bench.lab.warm_up(*self._sides, counting=False)
        first = self._sides[0]
        others = {side.label: self.bench.software(side) for side in self._sides}
        changed = [
            f"{side.label}: {line}"
            for side in self._sides[1:]
            for line in differences(others[first.label], others[side.label])
        ]
        unlike = filter(None, (unlike_hardware(self.bench, first, side) for side in self._sides[1:]))
        self.header = replace(
            self.bench.header(first),
            others=others,
            against=first.label,
            differences=tuple(changed),
            notes=tuple(f"TIMES WERE NOT COMPARED: {each.reason}. Only counts were judged." for each in unlike),
        )

    def measure(self, request: Request) -> list[Case]:
        findings = bool(self.bench.settings.fail_on) and not request.shipped
        return measure_in_turns(self.bench, request, self._sides, self._budget_s, self._comparisons, findings)
