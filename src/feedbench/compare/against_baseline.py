"""Compares cases with a saved baseline: measures all briefly, then possible regressions again, within a budget."""

import logging
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from feedbench.compare.confirm import Confirmer
from feedbench.compare.head_start import HeadStart
from feedbench.compare.interleaved import AddFindings
from feedbench.compare.judge.confirmation import drop_confirm_hint
from feedbench.compare.reference import Reference, choose
from feedbench.compare.sampling import Sampler, may_have_regressed, resample, screen
from feedbench.compare.settings import SUSPECTS_BUDGET_S, Settings
from feedbench.measure.measurement import Measurement
from feedbench.measure.request import Request
from feedbench.measure.runner import Runner
from feedbench.measure.timing.samples import is_scaled
from feedbench.measure.timing.timed_process import SamplingPlan
from feedbench.model.errors import FeedbenchError
from feedbench.model.progress import Heartbeat, ProgressCallback
from feedbench.model.reading import Measured, Unavailable
from feedbench.model.runs import Case, Hardware, Run
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool
from feedbench.store.store import Store

_log = logging.getLogger(__name__)

BUILT_IN_PLANS = {
    "smoke": SamplingPlan(1, 2),
    "quick": SamplingPlan(3, 3, seconds=0.3, floors=1),
    "full": SamplingPlan(3, 1, seconds=0.9, floors=1, short_floors=True),
}
USERS_PLAN = SamplingPlan(6, 3, seconds=0.9)

_CASE_SHARE = 1 / 3
"""One case's share of the budget, so that a noisy case leaves time for the others."""
_CASE_S = 25.0
"""One case's time, unless the user gave a budget."""


class BaselineGate:
    def __init__(
        self, pool: WorkerPool, settings: Settings, cases: int, say: ProgressCallback, add_findings: AddFindings
    ) -> None:
        self._add_findings = add_findings
        self.runner = Runner(pool, settings, say)
        self._now = pool.host.now
        self.reference: Reference | None = None
        self.settings = settings
        self._cases = cases
        self._side = Side("today", settings.python)
        self._budget_s = SUSPECTS_BUDGET_S if settings.budget_s is None else settings.budget_s
        share = _CASE_SHARE if cases > 1 else 1
        self._case_budget_s = _CASE_S if settings.budget_s is None else settings.budget_s * share
        self._spent_s = 0.0
        self._head_start = HeadStart(self.runner, self._side)
        self._log_works = False

    def open(self) -> Run:
        """Starts TensorFlow, and returns the run without its cases. Raises FeedbenchError before any measuring."""
        settings, store = self.settings, Store(self.settings.storage)
        if not settings.disabled:
            store.check_writable()
        if settings.judge:  # Fail before the slow start of TensorFlow.
            store.load(settings.against) if settings.against else store.baseline(settings.suite, Hardware("", 0))
        self.runner.say("Starting TensorFlow")
        self.runner.pool.warm_up(self._side, counting=not settings.disabled)
        self._header = self.runner.header(self._side)
        if settings.judge:
            self.reference = choose(store, self._header, settings.against)
            _log.debug("the reference is %s (%s), in %s", self.reference.name, self.reference.kind, store.root)
            self._header = replace(self._header, notes=self.reference.warnings)
        self._confirmer = Confirmer(self.runner, settings, self._side, self._header, self._cases)
        return self._header

    def start(self, requests: Sequence[Request]) -> None:
        """Gives a head start to cases that are known before their tests run."""
        runnable = [request for request in requests if not self.runner.check_requirements(request, self._side)]
        if len(runnable) > 1 and not self.settings.disabled:
            self._head_start.run(runnable, self._prepare, self._plan(runnable[0]))

    def so_far(self) -> list[Case]:
        """The cases that have timings, but whose tests have not ended."""
        begun = [(request, each) for request, each in self._head_start.begun.values() if isinstance(each, Measurement)]
        return [self.judged(self.runner.measured(request, each)) for request, each in begun if each.timers]

    def measure(self, request: Request) -> list[Case]:
        if refused := self.runner.check_requirements(request, self._side):
            return [self.judged(refused)]
        begun, began = self._head_start.begun, self._now()
        try:
            if self.settings.disabled:
                return [self._first_steps(request, self.runner.measurement(request, self._side))]
            _, measurement = begun.get(request.case.id) or begun.setdefault(
                request.case.id, (request, self._prepare(request))
            )
            if isinstance(measurement, FeedbenchError):
                raise measurement
            case = self._measure_case(request, measurement, self._now() - began)
        except FeedbenchError as error:
            case = self.judged(self.runner.failed(request, error))
        begun.pop(request.case.id, None)
        return [case]

    def _prepare(self, request: Request) -> Measurement:
        measurement = self.runner.measurement(request, self._side)
        if self.reference and (old := self.reference.cases.get(request.case.id)) and old.samples:
            sample = old.samples[0]
            windowed = 0 < (sample.timed_steps or 0) < (old.value("steps") or 0) * len(sample.epochs_s)
            epoch = old.readings.get("epoch_s")
            windowed &= isinstance(epoch, Measured) and epoch.estimated
            measurement.pace.lean_towards(windowed, restarted=windowed and sample.boundary_s is not None)
        measurement.count_copies(self._profile_path(request.case), check_log=not (request.built_in and self._log_works))
        self._log_works |= isinstance(measurement.copies and measurement.copies.readings["h2d_bytes"], Measured)
        return measurement

    def _measure_case(self, request: Request, measurement: Measurement, spent_s: float) -> Case:
        plan, heartbeat = self._plan(request), Heartbeat(self.runner.say)

        def measure_process() -> bool:
            # A possible regression gets the model-only time in every process, to tell a slower step from slower input.
            measurement.time(
                replace(plan, processes=1, floors=plan.floors if sampler.rounds < plan.processes else None)
            )
            heartbeat(f"{request.case.id}: {len(measurement.timers)} processes are timed")
            return True

        def judged() -> Case:
            return self.judged(self.runner.measured(request, measurement))

        def is_suspect() -> bool:
            # The built-in suite stays short by leaving unclear what chance can explain.
            quickly = request.built_in and "verdict" not in self.settings.require
            return may_have_regressed(judged(), self._cases if quickly else 1)

        _log.debug("%s: %d processes of at least %d turns are planned", request.case.id, plan.processes, plan.turns)
        sampler = Sampler(measure_process, self._now)
        sampler.rounds = len(measurement.timers)
        screen(sampler, plan.processes, self.settings.processes is not None, spent_s)
        case, began = judged(), sampler.clock()
        left_s = min(self._budget_s - self._spent_s, self._case_budget_s)
        if self.reference and is_suspect() and left_s > sampler.round_s:
            self.runner.say(f"{case.id} may have regressed after {sampler.rounds} processes; measuring more")
            resample(sampler, self.reference.cases[case.id], is_suspect, left_s)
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
        more = 2 if creates_baseline else 1
        return replace(
            plan, processes=settings.processes or plan.processes * more, floors=plan.floors and plan.floors * more
        )

    def judged(self, case: Case) -> Case:
        """Also for a case that was measured elsewhere, as by pytest-benchmark."""
        return self.reference.judge(case, self._header, self.settings.limits, self._cases) if self.reference else case

    def _first_steps(self, request: Request, measurement: Measurement) -> Case:
        with measurement.fresh_timer() as timer:
            timer.first_epoch()
        work = timer.scan if is_scaled(timer) else timer.first
        readings = {"examples": Measured(work.examples), "steps": Measured(work.steps)}
        return replace(request.case, readings={"epoch_s": Unavailable("benchmarks are disabled"), **readings})

    def _profile_path(self, case: Case) -> Path | None:
        encoding = sys.getfilesystemencoding()
        name = re.sub(r"[^\w.=-]+", "_", case.id.encode(encoding, "backslashreplace").decode(encoding))
        folder = self.settings.captures
        return folder and folder / name.encode(encoding)[-200:].decode(encoding, "ignore")
