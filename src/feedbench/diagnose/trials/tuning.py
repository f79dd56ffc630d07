"""Finds the best fixes in three stages: a search on the input alone, one round of training, and a final of the best."""

import functools
import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from feedbench.diagnose.planning.fix_context import FixContext
from feedbench.diagnose.planning.planner import Addition
from feedbench.diagnose.planning.selection import NOT_CHOSEN
from feedbench.diagnose.rewrites.fix import Fix
from feedbench.diagnose.rewrites.refusal import Refusal, refusing_on_failure
from feedbench.diagnose.trials.offers import Offers
from feedbench.diagnose.trials.outcomes import Outcomes
from feedbench.diagnose.trials.screening import Screening, distinct
from feedbench.diagnose.trials.search import Search
from feedbench.diagnose.trials.trials import Budget, Trials
from feedbench.measure.lasting_job import LastingJob
from feedbench.measure.measurement import Measurement
from feedbench.model.findings import Remedy
from feedbench.model.inspection import Inspection
from feedbench.model.rewrites import TOLERANCE, ValidationData
from feedbench.model.runs import Case
from feedbench.process.protocol import RewriteJob
from feedbench.process.worker_handle import OutOfTime

_log = logging.getLogger(__name__)

_SEARCH_SHARE, _SCREENING_SHARE = 0.3, 0.45
"""Of the time that is left when the stage begins."""
_LONGEST_TRY_S = 30.0
_MOST_PATCHES_CHECKED = 3


class Tuning:
    def __init__(
        self, measurement: Measurement, case: Case, inspection: Inspection, context: FixContext, budget: Budget
    ) -> None:
        self._measurement, self._case, self._inspection, self._budget = measurement, case, inspection, budget
        self._offers, self._selection = Offers(measurement.prepared, case, inspection, context), context.selection
        self._planner, self._now = self._offers.planner, measurement.prepared.pool.host.now
        self._search: Search | None = None
        self._outcomes = Outcomes()
        self.notes: list[str] = []

    def run(self, wants_patch: bool, say: Callable[[str], None]) -> None:
        try:
            with LastingJob(self._measurement.prepared, RewriteJob, _LONGEST_TRY_S) as job:
                finalists, lesser = self._screen(self._search_inputs(job, say), job, say)
                if not finalists:
                    return
                finalists = list(filter(self._is_proven, finalists))
                lesser = list(filter(self._is_proven, lesser)) if wants_patch else []
            if wants_patch:
                finalists = self._with_a_patch(finalists, lesser, say)
            for fix in finalists:
                why_not = "; ".join(fix.assumptions) or self._offers.why_no_patch(fix)
                _log.debug("%s is in the final; against a default patch: %s", fix.name, why_not or "nothing")
            say("Measuring the best fixes")
            Trials(self._measurement, self._case, self._budget, self._outcomes).run(self._inspection, finalists, say)
        except OutOfTime:
            self.notes.append("the time ran out while fixes were tried; raise --budget")

    def remedies(self) -> tuple[Remedy, ...]:
        """Helpful fixes come first, by speed-up, and unmeasured fixes come last."""
        remedies = (
            Remedy(name, reason=outcome.reason, applies=outcome.applies or self._selection.asks_for(name))
            if isinstance(outcome, Refusal)
            else self._described(*outcome)
            for name, outcome in self._outcomes.by_name.items()
        )
        return tuple(sorted(remedies, key=lambda remedy: (not remedy.helps, -(remedy.speedup or 0))))

    def _search_inputs(self, job: Callable[[], RewriteJob], say: Callable[[str], None]) -> list[Fix]:
        """The best rewrites with and without a cache, and if those may not enter the patch, the best that may."""
        planner = self._planner
        if not (self._inspection.chain and (planner.is_for_a_dataset or planner.chain.sequence)):
            return []
        say("Trying rewrites of the input")
        stages, deadline = self._inspection.stages, self._after(_SEARCH_SHARE)
        self._search = search = Search(
            job, planner.chain, stages, planner.room, self._outcomes, lambda: self._now() > deadline
        )
        ways = [search.storing_nothing, search.with_a_cache] if planner.input_matters else [search.for_memory]
        found: list[Fix] = []
        for way in ways if planner.is_for_a_dataset else ():
            best = way(self._is_chosen)
            found += [best, *([] if not best.names or self._is_patchable(best) else [way(self._is_patchable)])]
        if search.is_cut_short:
            self.notes.append("not all rewrites were tried; raise --budget")
        inputs = [fix for fix in dict.fromkeys(found) if fix.names]
        fastest = max(inputs, key=search.speed, default=None)
        return sorted(inputs, key=lambda fix: fix is not fastest)

    def _screen(
        self, inputs: Sequence[Fix], job: Callable[[], RewriteJob], say: Callable[[str], None]
    ) -> tuple[list[Fix], list[Fix]]:
        @functools.cache
        def validation_data() -> ValidationData:
            with refusing_on_failure():
                return job().validation_data()

        planner, last_stages = self._planner, dict[str, Addition]()
        may_gain = planner.input_matters and planner.is_for_a_dataset
        if self._search and may_gain and (option := self._search.best_option(next(iter(inputs), planner.original))):
            last_stages["tf.data options"] = option
        last_stages |= planner.last_stages()
        last_stages["validation cache"] = functools.partial(planner.validation_cache, validation_data)
        screening = Screening(planner, self._outcomes, self._is_patchable, inputs, last_stages)
        budget = Budget(0.0, self._after(_SCREENING_SHARE))
        trials = Trials(self._measurement, self._case, budget, self._outcomes, rounds=(1, 1))
        trials.run(self._inspection, screening.candidates, say)
        return screening.best(trials.gain)

    def _with_a_patch(self, finalists: list[Fix], lesser: list[Fix], say: Callable[[str], None]) -> list[Fix]:
        """The patched copy comes first, so that it is measured even if time is short."""
        offers, patched = self._offers, None
        for fix in itertools.islice(filter(offers.is_for_the_patch, (*finalists, *lesser)), _MOST_PATCHES_CHECKED):
            say(f"Checking the patched copy: {fix.name}")
            # If no patch is wrong, the original does not run far enough, so no other could be checked either.
            if (patched := offers.verified(fix)) or not (reason := offers.why_wrong(fix)):
                break
            self._outcomes.refuse(fix.name, Refusal(reason))
        return distinct([patched, *(fix for fix in finalists if fix != patched and not offers.why_wrong(fix))])

    def _is_chosen(self, fix: Fix) -> bool:
        if not (is_chosen := self._selection.allows(*fix.names)):
            self._outcomes.refuse(fix.names[-1], Refusal(NOT_CHOSEN, applies=False), replaces=False)
        return is_chosen

    def _is_patchable(self, fix: Fix) -> bool:
        return self._selection.allows(*fix.names) and self._offers.is_for_the_patch(fix)

    def _is_proven(self, fix: Fix) -> bool:
        if not (fix.replayed or fix.recipe.wrapper):
            return True
        if self._search:
            return self._search.is_proven(fix)
        self._outcomes.refuse(fix.name, Refusal("its data could not be compared"))
        return False

    def _described(self, fix: Fix, remedy: Remedy) -> Remedy:
        return self._offers.described(fix, replace(remedy, proof=self._proof_text(fix)))

    def _proof_text(self, fix: Fix) -> str:
        if not (self._search and (proof := self._search.proof_of(fix))) or proof.problem:
            passes, recipe = self._inspection.passes, fix.recipe
            if recipe.validation and not recipe.resident and recipe.steps == self._planner.original.recipe.steps:
                return "Two whole validations gave the same examples, so one can be stored."
            if fix.stores and passes and not fix.replayed:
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
