"""Compares cases with a saved baseline: measures all briefly, then possible regressions again, within a budget."""

import re
import sys
from dataclasses import replace
from pathlib import Path

from feedbench.compare.confirm import Confirmer
from feedbench.compare.interleaved import AddFindings
from feedbench.compare.judge.confirmation import drop_confirm_hint
from feedbench.compare.reference import Reference, choose
from feedbench.compare.sampling import Sampler, may_have_regressed, resample, screen
from feedbench.compare.settings import SUSPECTS_BUDGET_S, Settings
from feedbench.measure.measurement import Measurement
from feedbench.measure.request import Request
from feedbench.measure.runner import Runner
from feedbench.measure.timing import SamplingPlan
from feedbench.model.errors import FeedbenchError
from feedbench.model.progress import ProgressCallback
from feedbench.model.reading import Measured, Unavailable
from feedbench.model.runs import Case, Hardware
from feedbench.model.side import Side
from feedbench.store.store import Store

BUILT_IN_PLANS = {"smoke": SamplingPlan(1, 2), "quick": SamplingPlan(2, 3, seconds=0.3), "full": SamplingPlan(3, 3)}
USERS_PLAN = SamplingPlan(6, 3, seconds=0.9)

_CASE_SHARE = 1 / 3
"""One case's share of the budget, so that a noisy case leaves time for the others."""


class BaselineGate:
    def __init__(self, settings: Settings, cases: int, say: ProgressCallback, add_findings: AddFindings) -> None:
        self._add_findings = add_findings
        self.runner = Runner(settings, say)
        self.reference: Reference | None = None
        self.settings = settings
        self._cases = cases
        self._side = Side("today", settings.python)
        self._budget_s = SUSPECTS_BUDGET_S if settings.budget_s is None else settings.budget_s
        self._spent_s = 0.0

    def open(self) -> None:
        """Starts TensorFlow and loads the baseline, so that errors are raised before measuring."""
        settings, store = self.settings, Store(self.settings.storage)
        if not settings.disabled:
            store.check_writable()
        if settings.judge:  # Fail before the slow start of TensorFlow.
            store.load(settings.against) if settings.against else store.baseline(settings.suite, Hardware("", 0))
        self.runner.say("Starting TensorFlow")
        self.runner.pool.warm_up(self._side, counting=not settings.disabled)
        self.header = self.runner.header(self._side)
        if settings.judge:
            self.reference = choose(store, self.header, settings.against)
            self.header = replace(self.header, notes=self.reference.warnings)
        self._confirmer = Confirmer(self.runner, settings, self._side, self.header, self._cases)

    def measure(self, request: Request) -> list[Case]:
        if refused := self.runner.check_requirements(request, self._side):
            return [self.judged(refused)]
        try:
            measurement = self.runner.measurement(request, self._side)
            measure = self._one_epoch if self.settings.disabled else self._measure_case
            return [measure(request, measurement)]
        except FeedbenchError as error:
            return [self.judged(self.runner.failed(request, error))]

    def _measure_case(self, request: Request, measurement: Measurement) -> Case:
        plan = self._plan(request)
        measurement.count_copies(self._profile_path(request.case))

        def measure_process() -> bool:
            measurement.time(replace(plan, processes=1))
            return True

        def judged() -> Case:
            return self.judged(self.runner.measured(request, measurement))

        sampler = Sampler(measure_process)
        screen(sampler, plan.processes, exactly=self.settings.processes is not None)
        case, began = judged(), sampler.clock()
        left_s = min(self._budget_s - self._spent_s, self._budget_s * (_CASE_SHARE if self._cases > 1 else 1))
        if self.reference and may_have_regressed(case) and left_s > sampler.round_s:
            self.runner.say(f"{case.id} may have regressed after {sampler.rounds} processes; measuring more")
            resample(sampler, self.reference.cases[case.id], judged, left_s)
            case = judged()
            self._spent_s += sampler.clock() - began

        if self.settings.confirm and self.reference:
            case = drop_confirm_hint(self._confirmer.confirm(case, request, self.reference))
        if request.shows_images:
            case = replace(case, exhibits=replace(case.exhibits, images_png=measurement.prepared.image_grid()))
        # The built-in suite has faults on purpose.
        return case if request.built_in else self._add_findings(measurement, case)

    def _plan(self, request: Request) -> SamplingPlan:
        settings, reference = self.settings, self.reference
        plan = BUILT_IN_PLANS[settings.suite.size] if request.built_in else USERS_PLAN
        # A baseline gets twice the processes, because its noise affects every later comparison.
        if request.built_in:  # A new user's first run of the suite stays short.
            creates_baseline = bool(settings.save) and settings.suite.size != "smoke"
        else:
            unknown = reference and (reference.kind != "same-hardware" or request.case.id not in reference.cases)
            creates_baseline = bool(settings.save or unknown)
        return replace(plan, processes=settings.processes or plan.processes * (2 if creates_baseline else 1))

    def judged(self, case: Case) -> Case:
        return self.reference.judge(case, self.header, self.settings.limits, self._cases) if self.reference else case

    def _one_epoch(self, request: Request, measurement: Measurement) -> Case:
        with measurement.prepared.fresh_timer() as timer:
            timer.first_epoch()
        readings = {"examples": Measured(timer.first.examples), "steps": Measured(timer.first.steps)}
        return replace(request.case, readings={"epoch_s": Unavailable("benchmarks are disabled"), **readings})

    def _profile_path(self, case: Case) -> Path | None:
        encoding = sys.getfilesystemencoding()
        name = re.sub(r"[^\w.=-]+", "_", case.id.encode(encoding, "backslashreplace").decode(encoding))
        folder = self.settings.captures
        return folder and folder / name.encode(encoding)[-200:].decode(encoding, "ignore")
