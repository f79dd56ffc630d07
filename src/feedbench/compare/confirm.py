"""Confirms a possible regression: rebuilds the baseline's software and measures it interleaved with today's."""

from collections.abc import Sequence
from dataclasses import replace

from feedbench.compare.interleaved import measure_interleaved, unlike_hardware
from feedbench.compare.judge.confirmation import confirmed, needs_confirming
from feedbench.compare.judge.differences import differences
from feedbench.compare.judge.limits import STORED_TIME, Limit, limits_for
from feedbench.compare.reference import Reference
from feedbench.compare.settings import TURNS_BUDGET_S
from feedbench.environments.rebuild import relevant, side_from_record
from feedbench.measure.request import Request
from feedbench.measure.runner import Runner
from feedbench.model.errors import FeedbenchError
from feedbench.model.metrics import TIMES
from feedbench.model.runs import Case, Run, Software
from feedbench.model.side import Side

MOST_CASES = 10
"""Each case takes up to a minute. More possible regressions than this have a common cause."""


class Confirmer:
    def __init__(self, runner: Runner, limits: Sequence[Limit], today: Side, header: Run, cases: int) -> None:
        self._limits = limits
        self._runner = runner
        self._today = today
        self._header = header
        self._cases = cases
        self._rebuilt: dict[str | None, Side | FeedbenchError] = {}
        self._done = 0

    def confirm(self, case: Case, request: Request, reference: Reference) -> Case:
        old = reference.cases.get(case.id)
        if not (reference.run and old and needs_confirming(case)):
            return case
        before, now = reference.run.software_of(old), self._header.software
        if before.packages == now.packages and before.commit == now.commit and not now.dirty:
            return case
        if self._done == MOST_CASES:
            return _unconfirmed(case, f"at most {MOST_CASES} cases are confirmed per run")
        if before.dirty:
            return _unconfirmed(case, "the baseline was measured with uncommitted edits, which cannot be rebuilt")
        if old.origin not in self._rebuilt:
            self._rebuilt[old.origin] = self._rebuild(before)
        side = self._rebuilt[old.origin]
        if isinstance(side, FeedbenchError):
            return _unconfirmed(case, str(side))
        if side.python == self._today.python and not side.commit:
            return _unconfirmed(case, "nothing that can be rebuilt differs from the baseline's")
        if unlike := unlike_hardware(self._runner, side, self._today):
            return _unconfirmed(case, unlike.reason)

        self._done += 1
        self._runner.say(f"{case.id}: measuring the baseline's software interleaved with today's")
        # Keep the limit for saved baselines. The default for interleaved runs is tighter.
        limits = limits_for(case, self._limits, STORED_TIME)
        asked = replace(request, case=replace(request.case, limits={name: limits[name] for name in TIMES}))
        results = measure_interleaved(
            self._runner, asked, [side, self._today], self._limits, TURNS_BUDGET_S, self._cases
        )
        if broken := next((each for each in results if each.status != "measured"), None):
            return _unconfirmed(case, f"on the side {broken.side!r}: {(broken.reason or '').splitlines()[0]}")
        rebuilt = self._runner.software(side)
        gaps = differences(*(replace(each, packages=relevant(each.packages)) for each in (before, rebuilt)))
        gaps += ["the arguments of feed"] if old.arguments != case.arguments else []
        gaps += [] if before.commit or request.built_in else ["any edits, as the baseline has no commit"]
        return confirmed(case, results[1], differences(before, now), gaps)

    def _rebuild(self, before: Software) -> Side | FeedbenchError:
        try:
            side = side_from_record(
                before,
                self._header.software,
                python=self._today.python,
                cwd=self._runner.options.project,
                gpu=bool(self._header.hardware.gpus),
                say=self._runner.say,
            )
            self._runner.pool.describe(side)
        except FeedbenchError as error:
            return error
        return side


def _unconfirmed(case: Case, reason: str) -> Case:
    return replace(case, warnings=(*case.warnings, f"not confirmed by an interleaved comparison: {reason}"))
