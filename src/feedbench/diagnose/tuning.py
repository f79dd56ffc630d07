"""Finds the best fixes in three stages: a search on the input alone, one round of training, and a final of the best."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from feedbench.diagnose.fixes import Addition, FixContext, NotOffered, Planner
from feedbench.diagnose.patch.patcher import Patcher
from feedbench.diagnose.patch.source_file import Unpatchable
from feedbench.diagnose.patch.verification import difference_of_patched
from feedbench.diagnose.plan import Plan
from feedbench.diagnose.rewrites.rewrite import Rewrite
from feedbench.diagnose.rewrites.search import Search
from feedbench.diagnose.trials import Clock, Trials
from feedbench.measure.measurement import Measurement
from feedbench.measure.prepared import PreparedPipeline
from feedbench.model.findings import Remedy
from feedbench.model.inspection import Inspection
from feedbench.model.rewrites import TOLERANCE, Proof, Recipe
from feedbench.model.runs import Case
from feedbench.process.protocol import RewriteJob
from feedbench.process.worker_handle import OutOfTime, Worker

_SEARCH_SHARE, _SCREENING_SHARE = 0.3, 0.45
"""Of the time that is left when the stage begins."""
_LONGEST_TRY_S = 30.0
_LEAST_GAIN = 1.1
"""In the one round of the screening."""


class _Trier:
    """Starts a new worker if a rewrite has crashed or hung the last one."""

    def __init__(self, prepared: PreparedPipeline, stack: contextlib.ExitStack) -> None:
        self._prepared, self._stack = prepared, stack
        self._worker: Worker[RewriteJob] | None = None

    def example_s(self, recipe: Recipe) -> float:
        return self._job().example_s(recipe)

    def prove(self, recipe: Recipe) -> Proof:
        return self._job().prove(recipe)

    def _job(self) -> RewriteJob:
        if not self._worker or self._worker.closed:
            prepared = self._prepared
            self._worker = self._stack.enter_context(prepared.pool.job(prepared.side, RewriteJob, prepared.pipeline))
            self._worker.timeout_s = _LONGEST_TRY_S
        return self._worker.job


class Tuning:
    def __init__(
        self, measurement: Measurement, case: Case, inspection: Inspection, context: FixContext, clock: Clock
    ) -> None:
        self._measurement, self._case, self._inspection, self._clock = measurement, case, inspection, clock
        self._planner = planner = Planner(case, inspection, context)
        compile_site = inspection.model.compile_site if inspection.model else None
        self._patcher = Patcher(planner.chain, compile_site, Path(context.pipeline.cwd))
        self._texts = functools.cache(self._patcher.texts)
        self._search: Search | None = None
        self._trials: list[Trials] = []
        self._refused: list[Plan] = []
        self._wrong_patches: dict[Recipe, str] = {}
        self.notes: list[str] = []

    def run(self, wants_patch: bool, say: Callable[[str], None]) -> None:
        with contextlib.suppress(OutOfTime), contextlib.ExitStack() as stack:
            inputs = self._search_inputs(stack, say)
            if not (finalists := self._screen(inputs, say)):
                return
            finalists = [plan for plan in finalists if self._is_proven(plan)]
            stack.close()
            best = next((plan for plan in finalists if plan.rewrite and self._is_patchable(plan.rewrite)), None)
            if wants_patch and best:
                say("Checking the patched copy")
                finalists = [self._as_patch(plan) if plan is best else plan for plan in finalists]
            say("Measuring the best fixes")
            self._trials.append(final := Trials(self._measurement, self._case, self._clock))
            final.run(self._inspection, finalists, say)

    def remedies(self) -> tuple[Remedy, ...]:
        """Helpful fixes come first, by speed-up, and unmeasured fixes come last."""
        found = {plan.name: Remedy(plan.name, reason=plan.reason, applies=plan.applies) for plan in self._refused}
        for trials in self._trials:
            for plan, remedy in trials.remedies().items():
                if remedy.speedup or plan in trials.refused or plan.name not in found:
                    found[plan.name] = self._described(plan, remedy)
        return tuple(sorted(found.values(), key=lambda remedy: (not remedy.helps, -(remedy.speedup or 0))))

    def _search_inputs(self, stack: contextlib.ExitStack, say: Callable[[str], None]) -> list[Rewrite]:
        """The best rewrites with and without a cache, and if those cannot be patched, the best that can."""
        prepared, planner = self._measurement.prepared, self._planner
        if not (self._inspection.chain and (self._inspection.kind == "dataset" or planner.chain.sequence)):
            return []
        say("Trying rewrites of the input")
        stages = self._inspection.stages
        self._search = search = Search(
            _Trier(prepared, stack), planner.chain, stages, planner.room, self._after(_SEARCH_SHARE)
        )
        ways = [search.storing_nothing, search.with_a_cache] if planner.input_matters else [search.for_memory]
        found: list[Rewrite] = []
        for way in ways if self._inspection.kind == "dataset" else ():
            best = way(lambda _: True)
            found += [best, *([] if not best.names or self._is_patchable(best) else [way(self._is_patchable)])]
        self._refused += [Plan(name, reason=why, applies=applies) for name, (why, applies) in search.refused.items()]
        if search.is_cut_short:
            self.notes.append("not all rewrites were tried; raise --budget")
        return [each for each in dict.fromkeys(found) if each.names]

    def _screen(self, inputs: Sequence[Rewrite], say: Callable[[str], None]) -> list[Plan]:
        """Measures each input, and each addition to the fastest of them. Returns the best combinations."""
        planner, search = self._planner, self._search
        base = max(inputs, key=search.speed, default=planner.original) if search else planner.original
        of_inputs = self._distinct(map(planner.plan, sorted(inputs, key=lambda each: each is not base)))
        of_inputs += [planner.plan_with(name, each, planner.original) for name, each in planner.other_inputs().items()]
        option_of_data = (
            search.best_option(base)
            if search and planner.input_matters and self._inspection.kind == "dataset"
            else None
        )
        last_stages = ({"tf.data options": option_of_data} if option_of_data else {}) | planner.last_stages()
        stages, options = (
            {each: planner.plan_with(name, each, base) for name, each in additions.items()}
            for additions in (last_stages, planner.options())
        )
        own_code = list(planner.own_code())
        plans = [*of_inputs, *options.values(), *own_code, *stages.values()]
        tried = [plan for plan in plans if not plan.reason]
        self._refused[:0] = [plan for plan in plans if plan.reason]
        clock = Clock(0.0, self._after(_SCREENING_SHARE))
        self._trials.append(screening := Trials(self._measurement, self._case, clock, rounds=(1, 1)))
        screening.run(self._inspection, tried, say)

        def has_helped(plan: Plan, over: float) -> bool:
            return screening.gain(plan) >= _LEAST_GAIN * over

        level = next((screening.gain(plan) for plan in of_inputs if plan.rewrite is base), 0.0) or 1.0
        additions = [each for each, plan in stages.items() if has_helped(plan, level)]
        option: list[Addition] = []
        for each, plan in options.items():
            if has_helped(plan, level):
                option, level = [each], screening.gain(plan)
        # Behind a slow step, faster input shows its gain only together with an option.
        helpful = [
            plan
            for plan in sorted(of_inputs, key=screening.gain, reverse=True)
            if has_helped(plan, 1.0)
            or (screening.gain(plan) and plan.rewrite and (plan.rewrite.saved_bytes or (option and plan.replayed)))
        ]
        bases = [*(plan.rewrite for plan in helpful if plan.rewrite), planner.original]
        patchable = next(each for each in bases if not each.names or self._is_patchable(each))
        lean = next(each for each in bases if not each.stores)
        combined = [self._combined(each, option, additions) for each in (bases[0], patchable, lean)]
        if not (combined[1] and combined[1].rewrite and self._is_patchable(combined[1].rewrite)):
            combined.append(self._combined(patchable, [], []))
        fastest_code = max(own_code, key=screening.gain)
        return self._distinct([*filter(None, combined), *([fastest_code] if has_helped(fastest_code, 1.0) else [])])

    def _combined(self, base: Rewrite, option: Sequence[Addition], stages: Sequence[Addition]) -> Plan | None:
        """Stages make a dataset of other input, which then has no workers, and cannot be patched."""
        is_dataset, is_alone = self._inspection.kind == "dataset", not (base.names or option)
        additions = [*option, *(stages if is_dataset or is_alone else ())]
        try:
            rewrite = functools.reduce(lambda rewrite, addition: addition(rewrite), additions, base)
            return self._planner.plan(rewrite) if rewrite.names else None
        except NotOffered:
            return None

    def _is_patchable(self, rewrite: Rewrite) -> bool:
        return self._why_no_patch(rewrite) is None

    def _why_no_patch(self, rewrite: Rewrite) -> str | None:
        if self._inspection.kind != "dataset" and rewrite.recipe.steps:
            return "the input is no tf.data.Dataset"
        try:
            self._texts(rewrite.recipe)
        except Unpatchable as reason:
            return str(reason)
        return self._wrong_patches.get(rewrite.recipe)

    def _is_proven(self, plan: Plan) -> bool:
        if not (plan.rewrite and (plan.replayed or plan.rewrite.recipe.wrapper)):
            return True
        if self._search and self._search.is_proven(plan.rewrite):
            return True
        proof = self._proof(plan)
        self._refused.append(Plan(plan.name, reason=(proof and proof.problem) or "its data could not be compared"))
        for trials in self._trials:
            trials.forget(plan.name)
        return False

    def _proof(self, plan: Plan) -> Proof | None:
        return self._search.proof_of(plan.rewrite) if self._search and plan.rewrite else None

    def _as_patch(self, plan: Plan) -> Plan:
        assert plan.rewrite
        patched = replace(plan, patched=self._texts(plan.rewrite.recipe))
        prepared = self._measurement.prepared
        if difference := difference_of_patched(prepared, patched, self._planner.chain):
            self._wrong_patches[plan.rewrite.recipe] = difference
            return plan
        return patched

    def _described(self, plan: Plan, remedy: Remedy) -> Remedy:
        if not remedy.speedup:
            return remedy
        remedy = replace(remedy, stores=plan.stores, proof=self._proof_text(plan), ran_as_patch=bool(plan.patched))
        if not (rewrite := plan.rewrite):
            return remedy
        if reason := self._why_no_patch(rewrite):
            return replace(remedy, cautions=(*rewrite.cautions, f"This is no patch, because {reason}."))
        return replace(remedy, cautions=rewrite.cautions, diff=self._patcher.diff(self._texts(rewrite.recipe)))

    def _proof_text(self, plan: Plan) -> str:
        if not (proof := self._proof(plan)) or proof.problem:
            passes = self._inspection.passes
            if plan.stores and passes and not plan.replayed:
                return f"Two whole passes gave the same {passes.repeats.examples:,} examples, so one can be stored."
            return ""
        extent = f"All {proof.examples:,} examples" if proof.whole else f"The first {proof.examples:,} examples"
        random = " Random columns still vary by example and by epoch." if proof.random else ""
        return (
            f"{extent} were compared with the original's: the same batches, with floats within {TOLERANCE:g} of "
            f"their column's largest value.{random}"
        )

    def _after(self, share: float) -> float:
        now = time.monotonic()
        return now + share * (self._clock.deadline - now)

    @staticmethod
    def _distinct(plans: Iterable[Plan]) -> list[Plan]:
        """Two different recipes may have the same name."""
        named: dict[str, Plan] = {}
        for plan in dict.fromkeys(plans):
            name = f"{plan.name} (other stages)" if plan.name in named else plan.name
            named[name] = replace(plan, name=name)
        return list(named.values())
