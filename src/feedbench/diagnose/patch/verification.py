"""Checks a patch: that it builds the pipeline whose data was compared, and that the whole program does as before."""

import functools
import math
from dataclasses import replace

from feedbench.diagnose.patch.placement import stores
from feedbench.diagnose.patch.run_comparison import changed_results, difference, result_difference
from feedbench.diagnose.plan import Plan
from feedbench.measure.prepared import PreparedPipeline
from feedbench.model.pipeline import Access, Pipeline
from feedbench.model.rewrites import Chain, Recipe
from feedbench.model.whole_run import WholeRun
from feedbench.process.protocol import RewriteJob, WholeRunJob
from feedbench.process.worker_handle import OutOfTime, WorkerError, WorkerTimeout

_EPOCH_S, _FEWEST_STEPS, _MOST_STEPS = 1.0, 8, 512


class Unverified(Exception):
    """The original could not be run far enough. The text completes the sentence "It assumes that"."""


class WholeProgram:
    """Runs a script to its end with and without a patch.

    Such a run may save or upload a model, so it has no network and no writable folder, whatever the options are.
    """

    def __init__(self, prepared: PreparedPipeline, step_s: float) -> None:
        self._prepared, self._pipeline = prepared, replace(prepared.pipeline, access=Access())
        self._steps = min(max(round(_EPOCH_S / step_s), _FEWEST_STEPS), _MOST_STEPS)
        self._original = functools.cache(self._run_original)

    def difference(self, plan: Plan) -> str | None:
        """Raises Unverified."""
        assert plan.rewrite
        recipe = plan.rewrite.recipe
        group = _group_of(recipe)
        old = self._original(group, 0)
        try:
            new = self._run(replace(self._pipeline, patched=plan.patched), group, 0)
        except WorkerTimeout as error:
            raise Unverified(
                f"the patched program does as the original, which was not shown ({error.summary})"
            ) from None
        except WorkerError as error:
            return f"the patched program fails: {error.summary[:200]}"
        new_caches = sum(step.origin is None and stores(step) for step in recipe.steps) + bool(recipe.validation)
        problem = difference(old, new, new_caches)
        keeps_results = "jit_compile" not in dict(recipe.compile) and not recipe.resident  # It draws its own order.
        if not problem and keeps_results and any(changed_results(old, new)):
            problem = result_difference(old, new, self._original(group, 1))
        if not problem and old.error and (old.has_more_calls or not old.uses):
            raise Unverified(
                f"the code after {old.ended_at} does not notice the change, since the shortened original ends there "
                f"with {old.error}"
            )
        return problem

    def proof(self, recipe: Recipe) -> str:
        """For a recipe in which `difference` has found none."""
        if not (old := self._original(_group_of(recipe), 0)).error:
            return "The original and the patched script both ran to their end, shortened, and did the same."
        return (
            f"The original and the patched script, shortened, did the same up to {old.ended_at}, where the original "
            f"stops with {old.error}. No call that trains, evaluates or predicts follows."
        )

    def _run_original(self, group: int, chance: int) -> WholeRun:
        try:
            return self._run(self._pipeline, group, chance)
        except WorkerError as error:
            raise Unverified(
                f"the later code does not notice the change, which was not shown ({error.summary})"
            ) from None

    def _run(self, pipeline: Pipeline, group: int, chance: int) -> WholeRun:
        steps = math.ceil(self._steps / group) * group
        with self._prepared.pool.job(self._prepared.side, WholeRunJob, pipeline, steps, group, chance) as worker:
            return worker.job.run()


def _group_of(recipe: Recipe) -> int:
    return int(dict(recipe.compile).get("steps_per_execution", 1))


def difference_of_patched(prepared: PreparedPipeline, plan: Plan, chain: Chain) -> str | None:
    assert plan.rewrite
    try:
        with prepared.pool.job(prepared.side, RewriteJob, plan.applied_to(prepared.pipeline)) as worker:
            calls = worker.job.outline()
    except OutOfTime:
        raise
    except WorkerError as error:
        return f"the patched copy fails: {error.summary[:200]}"
    steps = plan.rewrite.recipe.steps
    if len(calls) != len(steps):
        return f"the patched copy builds {len(calls)} stages, and {len(steps)} were planned"
    for step, built in zip(steps, calls, strict=True):
        if step.origin is not None:
            own = chain.calls[step.origin]
            has_own_function = built.function == own.function or "map_func" in dict(step.arguments)
            if (built.method, built.number, built.reshuffles) != (
                own.method,
                own.number,
                own.reshuffles,
            ) or not has_own_function:
                return f"in the patched copy, {own.label} gets other arguments"
    return None
