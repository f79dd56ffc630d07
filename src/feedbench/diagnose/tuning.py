"""Finds the best fixes in three stages: a search on the input alone, one round of training, and a final of the best."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from feedbench.diagnose.fix_context import FixContext
from feedbench.diagnose.fixes import Addition
from feedbench.diagnose.offers import Offers
from feedbench.diagnose.plan import Plan
from feedbench.diagnose.refusal import Refusal
from feedbench.diagnose.rewrites.rewrite import Rewrite
from feedbench.diagnose.rewrites.search import Search
from feedbench.diagnose.selection import NOT_CHOSEN
from feedbench.diagnose.trials import Budget, Trials
from feedbench.measure.measurement import Measurement
from feedbench.measure.prepared import PreparedPipeline
from feedbench.model.errors import FeedbenchError
from feedbench.model.findings import Remedy
from feedbench.model.inspection import Inspection
from feedbench.model.rewrites import TOLERANCE, Proof, Recipe, ValidationData
from feedbench.model.runs import Case
from feedbench.process.protocol import RewriteJob
from feedbench.process.worker_handle import OutOfTime, Worker

_SEARCH_SHARE, _SCREENING_SHARE = 0.3, 0.45
"""Of the time that is left when the stage begins."""
_LONGEST_TRY_S = 30.0
_LEAST_GAIN = 1.1
"""In the one round of the screening."""
_MOST_PATCHES_CHECKED = 3


class _Trier:
    """Starts a new worker if a rewrite has crashed or hung the last one."""

    def __init__(self, prepared: PreparedPipeline, stack: contextlib.ExitStack) -> None:
        self._prepared, self._stack = prepared, stack
        self._worker: Worker[RewriteJob] | None = None

    def example_s(self, recipe: Recipe) -> float:
        return self._job().example_s(recipe)

    def prove(self, recipe: Recipe) -> Proof:
        return self._job().prove(recipe)

    def cache_bytes(self, recipe: Recipe, elements: int) -> float | None:
        return self._job().cache_bytes(recipe, elements)

    def validation_data(self) -> ValidationData:
        try:
            return self._job().validation_data()
        except OutOfTime:
            raise
        except FeedbenchError as error:
            raise Refusal(error.summary[:200]) from None

    def _job(self) -> RewriteJob:
        if not self._worker or self._worker.closed:
            prepared = self._prepared
            self._worker = self._stack.enter_context(prepared.pool.job(prepared.side, RewriteJob, prepared.pipeline))
            self._worker.timeout_s = _LONGEST_TRY_S
        return self._worker.job


class Tuning:
    def __init__(
        self, measurement: Measurement, case: Case, inspection: Inspection, context: FixContext, budget: Budget
    ) -> None:
        self._measurement, self._case, self._inspection, self._budget = measurement, case, inspection, budget
        self._offers, self._selection = Offers(measurement.prepared, case, inspection, context), context.selection
        self._planner, self._now = self._offers.planner, measurement.prepared.pool.host.now
        self._search: Search | None = None
        self._trials: list[Trials] = []
        self._refused: list[Plan] = []
        self._lesser_patches: list[Plan] = []
        """Parts of the best patch, to fall back on if that is wrong."""
        self.notes: list[str] = []

    def run(self, wants_patch: bool, say: Callable[[str], None]) -> None:
        with contextlib.suppress(OutOfTime), contextlib.ExitStack() as stack:
            trier = _Trier(self._measurement.prepared, stack)
            inputs = self._search_inputs(trier, say)
            if not (finalists := self._screen(inputs, functools.cache(trier.validation_data), say)):
                return
            finalists = [plan for plan in finalists if self._is_proven(plan)]
            lesser = list(filter(self._is_proven, self._lesser_patches)) if wants_patch else []
            stack.close()
            if wants_patch:
                finalists = self._with_a_patch(finalists, lesser, say)
            say("Measuring the best fixes")
            self._trials.append(final := Trials(self._measurement, self._case, self._budget))
            final.run(self._inspection, finalists, say)

    def _with_a_patch(self, finalists: list[Plan], lesser: list[Plan], say: Callable[[str], None]) -> list[Plan]:
        """The patched copy comes first, so that it is measured even if time is short."""
        offers, patched = self._offers, None
        candidates = (plan for plan in (*finalists, *lesser) if plan.rewrite and offers.is_for_the_patch(plan.rewrite))
        for plan in itertools.islice(candidates, _MOST_PATCHES_CHECKED):
            say(f"Checking the patched copy: {plan.name}")
            if patched := offers.verified(plan):
                break
            if plan.rewrite and (reason := offers.why_wrong(plan.rewrite)):
                self._refused.append(Plan(plan.name, reason=reason))
            else:  # The original does not run far enough, so no other patch could be checked either.
                break
        others = (
            plan for plan in finalists if plan != patched and not (plan.rewrite and offers.why_wrong(plan.rewrite))
        )
        return self._distinct([*filter(None, [patched]), *others])

    def remedies(self) -> tuple[Remedy, ...]:
        """Helpful fixes come first, by speed-up, and unmeasured fixes come last."""
        found = {
            plan.name: Remedy(
                plan.name, reason=plan.reason, applies=plan.applies or self._selection.asks_for(plan.name)
            )
            for plan in self._refused
        }
        for trials in self._trials:
            for plan, remedy in trials.remedies().items():
                if remedy.speedup or plan in trials.refused or plan.name not in found:
                    found[plan.name] = self._described(plan, remedy)
        return tuple(sorted(found.values(), key=lambda remedy: (not remedy.helps, -(remedy.speedup or 0))))

    def _search_inputs(self, trier: _Trier, say: Callable[[str], None]) -> list[Rewrite]:
        """The best rewrites with and without a cache, and if those may not enter the patch, the best that may."""
        planner = self._planner
        if not (self._inspection.chain and (self._inspection.kind == "dataset" or planner.chain.sequence)):
            return []
        say("Trying rewrites of the input")
        stages = self._inspection.stages
        deadline = self._after(_SEARCH_SHARE)
        self._search = search = Search(trier, planner.chain, stages, planner.room, lambda: self._now() > deadline)
        ways = [search.storing_nothing, search.with_a_cache] if planner.input_matters else [search.for_memory]
        found: list[Rewrite] = []
        for way in ways if self._inspection.kind == "dataset" else ():
            best = way(self._is_chosen)
            found += [best, *([] if not best.names or self._is_patchable(best) else [way(self._is_patchable)])]
        self._refused += [Plan(name, reason=why, applies=applies) for name, (why, applies) in search.refused.items()]
        if search.is_cut_short:
            self.notes.append("not all rewrites were tried; raise --budget")
        return [each for each in dict.fromkeys(found) if each.names]

    def _screen(
        self, inputs: Sequence[Rewrite], validation: Callable[[], ValidationData], say: Callable[[str], None]
    ) -> list[Plan]:
        """Measures each input, and each addition to the fastest of them. Returns the best combinations."""
        planner, search = self._planner, self._search
        base = max(inputs, key=search.speed, default=planner.original) if search else planner.original
        of_inputs = self._distinct(map(planner.plan, sorted(inputs, key=lambda each: each is not base)))
        of_inputs += [planner.plan_with(name, each, planner.original) for name, each in planner.other_inputs().items()]
        if any(each.stores for each in inputs) and not any(each.stores and self._is_patchable(each) for each in inputs):
            of_inputs.append(planner.plan_with("cache of the batches", planner.cache_of_the_batches, planner.original))
        option_of_data = (
            search.best_option(base)
            if search and planner.input_matters and self._inspection.kind == "dataset"
            else None
        )
        last_stages = ({"tf.data options": option_of_data} if option_of_data else {}) | planner.last_stages()
        last_stages["validation cache"] = cache_validation = functools.partial(planner.validation_cache, validation)
        stages, options = (
            {each: planner.plan_with(name, each, base) for name, each in additions.items()}
            for additions in (last_stages, planner.options())
        )
        own_code = list(planner.own_code())
        plans = [*of_inputs, *options.values(), *own_code, *stages.values()]
        tried = [plan for plan in plans if not plan.reason]
        self._refused[:0] = [plan for plan in plans if plan.reason]
        budget = Budget(0.0, self._after(_SCREENING_SHARE))
        self._trials.append(screening := Trials(self._measurement, self._case, budget, rounds=(1, 1)))
        screening.run(self._inspection, tried, say)

        def has_helped(plan: Plan, over: float) -> bool:
            return screening.gain(plan) >= _LEAST_GAIN * over

        level = next((screening.gain(plan) for plan in of_inputs if plan.rewrite is base), 0.0) or 1.0
        additions = [each for each, plan in stages.items() if has_helped(plan, level)]
        if cache_validation not in additions and screening.gain(stages[cache_validation]) > level:
            additions.append(cache_validation)  # Its share of the epoch grows once the other fixes have helped.
        option: list[Addition] = []
        good_options = [each for each, plan in options.items() if has_helped(plan, level)]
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
        for_the_patch = [each for each in (*option, *reversed(good_options)) if self._may_add(patchable, each)][:1]
        patch_stages = [each for each in additions if self._may_add(patchable, each)]
        combined = [
            self._combined(patchable, for_the_patch, patch_stages),
            *(self._combined(each, option, additions) for each in (bases[0], lean)),
        ]
        if not (combined[0] and combined[0].rewrite and self._is_patchable(combined[0].rewrite)):
            combined.insert(0, self._combined(patchable, [], []))
        parts = (self._combined(patchable, [], patch_stages), self._combined(planner.original, for_the_patch, []))
        self._lesser_patches = [plan for plan in parts if plan and plan not in combined]
        fastest_code = max(own_code, key=screening.gain)
        if has_helped(fastest_code, 1.0):  # The first that can be a patch becomes the patch.
            combined.insert(0 if has_helped(fastest_code, level) else len(combined), fastest_code)
        return self._distinct(filter(None, combined))

    def _combined(self, base: Rewrite, option: Sequence[Addition], stages: Sequence[Addition]) -> Plan | None:
        """Stages make a dataset of other input, which then has no workers, and cannot be patched."""
        is_dataset, is_alone = self._inspection.kind == "dataset", not (base.names or option)
        additions = [*option, *(stages if is_dataset or is_alone else ())]
        try:
            rewrite = functools.reduce(lambda rewrite, addition: addition(rewrite), additions, base)
            return self._planner.plan(rewrite) if rewrite.names else None
        except Refusal:
            return None

    def _may_add(self, base: Rewrite, addition: Addition) -> bool:
        try:
            return self._is_patchable(addition(base))
        except Refusal:
            return False

    def _is_chosen(self, rewrite: Rewrite) -> bool:
        if not (is_chosen := self._selection.allows(*rewrite.names)):
            self._refused.append(Plan(rewrite.names[-1], reason=NOT_CHOSEN, applies=False))
        return is_chosen

    def _is_patchable(self, rewrite: Rewrite) -> bool:
        return self._selection.allows(*rewrite.names) and self._offers.is_for_the_patch(rewrite)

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

    def _described(self, plan: Plan, remedy: Remedy) -> Remedy:
        if not remedy.speedup:
            return remedy
        remedy = replace(remedy, stores=plan.stores, proof=self._proof_text(plan))
        remedy = replace(remedy, is_patch=bool(plan.patched), ran_as_patch=plan.is_timed_as_patch)
        return self._offers.described(plan, remedy)

    def _proof_text(self, plan: Plan) -> str:
        if not (proof := self._proof(plan)) or proof.problem:
            passes, recipe = self._inspection.passes, plan.rewrite.recipe if plan.rewrite else Recipe()
            if recipe.validation and not recipe.resident and recipe.steps == self._planner.original.recipe.steps:
                return "Two whole validations gave the same examples, so one can be stored."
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
        now = self._now()
        return now + share * (self._budget.deadline - now)

    @staticmethod
    def _distinct(plans: Iterable[Plan]) -> list[Plan]:
        """Two different recipes may have the same name."""
        named: dict[str, Plan] = {}
        for plan in dict.fromkeys(plans):
            name = f"{plan.name} (other stages)" if plan.name in named else plan.name
            named[name] = replace(plan, name=name)
        return list(named.values())
