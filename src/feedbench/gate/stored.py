"""Measures cases and judges them against a stored run: all of them cheaply, then suspects again, within a budget."""

import re
import sys
from dataclasses import replace
from pathlib import Path

from feedbench.core.errors import FeedbenchError
from feedbench.core.reading import Measured, Unavailable
from feedbench.core.run import Case, Hardware
from feedbench.core.say import Say
from feedbench.core.side import Side
from feedbench.gate.bench import Bench
from feedbench.gate.confirm import Confirmer
from feedbench.gate.findings import findings_of
from feedbench.gate.reference import Reference, choose
from feedbench.gate.request import Request
from feedbench.gate.settings import SUSPECTS_BUDGET_S, Settings
from feedbench.judge.confirmation import beyond_turns
from feedbench.judge.sampling import Sampler, may_have_regressed, resample, screen
from feedbench.measure.subject import Subject
from feedbench.measure.timing import Effort
from feedbench.store.store import Store

SHIPPED_EFFORT = {"smoke": Effort(1, 2), "quick": Effort(2, 3, seconds=0.3), "full": Effort(3, 3)}
USERS_EFFORT = Effort(6, 3, seconds=0.9)

_ONE_CASES_SHARE = 1 / 3
"""Of the budget, so that one noisy case cannot starve the suspects after it."""


class StoredGate:
    def __init__(self, settings: Settings, cases: int, say: Say) -> None:
        self.bench = Bench(settings, say)
        self.reference: Reference | None = None
        self._settings = settings
        self._cases = cases
        self._side = Side("today", settings.python)
        self._budget_s = SUSPECTS_BUDGET_S if settings.budget_s is None else settings.budget_s
        self._spent_s = 0.0

    def open(self) -> None:
        """Raises all that can be known to be wrong before anything is measured."""
        settings, store = self._settings, Store(self._settings.storage)
        if not settings.disabled:
            store.check_writable()
        if settings.judge:  # Before the wait for TensorFlow.
            store.load(settings.against) if settings.against else store.baseline(settings.suite, Hardware("", 0))
        self.bench.say("Starting TensorFlow")
        self.bench.lab.warm_up(self._side, counting=not settings.disabled)
        self.header = self.bench.header(self._side)
        if settings.judge:
            self.reference = choose(store, self.header, settings.against)
            self.header = replace(self.header, notes=self.reference.warnings)
        self._confirmer = Confirmer(self.bench, self._side, self.header, self._cases)

    def measure(self, request: Request) -> list[Case]:
        if refused := self.bench.turned_away(request, self._side):
            return [self.judged(refused)]
        try:
            subject = self.bench.subject(request, self._side)
            return [self._one_epoch(request, subject) if self._settings.disabled else self._settle(request, subject)]
        except FeedbenchError as error:
            return [self.judged(self.bench.failed(request, error))]

    def _settle(self, request: Request, subject: Subject) -> Case:
        effort = self._effort(request)
        subject.count_copies(self._capture_path(request.case))

        def measure_process() -> bool:
            subject.time(replace(effort, processes=1))
            return True

        def judged() -> Case:
            return self.judged(self.bench.measured(request, subject))

        sampler = Sampler(measure_process)
        screen(sampler, effort.processes, exactly=self._settings.processes is not None)
        case, began = judged(), sampler.clock()
        left_s = min(self._budget_s - self._spent_s, self._budget_s * (_ONE_CASES_SHARE if self._cases > 1 else 1))
        if self.reference and may_have_regressed(case) and left_s > sampler.round_s:
            self.bench.say(f"{case.id} may have regressed after {sampler.rounds} processes; measuring more")
            resample(sampler, self.reference.cases[case.id], judged, left_s)
            case = judged()
            self._spent_s += sampler.clock() - began

        if self._settings.confirm and self.reference:
            case = beyond_turns(self._confirmer.confirm(case, request, self.reference))
        if request.shows_images:
            case = replace(case, exhibits=replace(case.exhibits, images_png=subject.image_grid()))
        # The shipped suite holds its faults on purpose.
        return case if request.shipped else findings_of(subject, case, self._settings)

    def _effort(self, request: Request) -> Effort:
        settings, reference = self._settings, self.reference
        effort = SHIPPED_EFFORT[settings.suite.size] if request.shipped else USERS_EFFORT
        # A baseline's noise is in every later comparison, and no later run can make up for it.
        if request.shipped:  # A newcomer's first run of the suite stays short.
            founding = bool(settings.save) and settings.suite.size != "smoke"
        else:
            unknown = reference and (reference.kind != "same-hardware" or request.case.id not in reference.cases)
            founding = bool(settings.save or unknown)
        return replace(effort, processes=settings.processes or effort.processes * (2 if founding else 1))

    def judged(self, case: Case) -> Case:
        return self.reference.judge(case, self.header, self._settings.limits, self._cases) if self.reference else case

    def _one_epoch(self, request: Request, subject: Subject) -> Case:
        with subject.fresh_timer() as timer:
            timer.first_epoch()
        readings = {"examples": Measured(timer.first.examples), "steps": Measured(timer.first.steps)}
        return replace(request.case, readings={"epoch_s": Unavailable("benchmarks are disabled"), **readings})

    def _capture_path(self, case: Case) -> Path | None:
        encoding = sys.getfilesystemencoding()
        name = re.sub(r"[^\w.=-]+", "_", case.id.encode(encoding, "backslashreplace").decode(encoding))
        return self._settings.captures and self._settings.captures / name.encode(encoding)[-200:].decode(
            encoding, "ignore"
        )
