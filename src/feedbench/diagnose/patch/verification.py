"""Checks a patch: that it builds the pipeline whose data was compared, and that the whole program does as before."""

import contextlib
import functools
import itertools
import math
from dataclasses import replace

from feedbench.diagnose.patch.placement import stores
from feedbench.diagnose.patch.run_comparison import changed_results, difference, result_difference
from feedbench.diagnose.rewrites.fix import Fix
from feedbench.measure.prepared import PreparedPipeline
from feedbench.model.pipeline import Access, Pipeline
from feedbench.model.rewrites import Chain, Recipe
from feedbench.model.stages import StageCall
from feedbench.model.whole_run import Switch, WholeRun
from feedbench.process.protocol import RewriteJob, WholeRunJob
from feedbench.process.worker_handle import OutOfTime, WorkerError, WorkerTimeout

_EPOCH_S, _FEWEST_STEPS, _MOST_STEPS = 1.0, 8, 512
"""An epoch of a whole run is cut to about this time, within these numbers of steps."""
_SWITCHES_S = 40.0
"""No further switch is tried after this time, which keeps a whole diagnosis within four minutes."""
_AS_GIVEN = Switch()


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
        self._tried: dict[Recipe, list[Switch]] = {}

    def difference(self, fix: Fix) -> str | None:
        """With the given arguments, and then with each switch of the script. Raises Unverified."""
        old = self._original(_group_of(fix.recipe), 0, _AS_GIVEN)
        if problem := self._difference(fix, _AS_GIVEN):
            return problem
        if old.error and (old.has_more_calls or not old.uses):
            raise Unverified(
                f"the code after {old.ended_at} does not notice the change, since the shortened original ends there "
                f"with {old.error}"
            )
        self._tried[fix.recipe] = tried = []
        now = self._prepared.pool.host.now
        until = now() + min(_SWITCHES_S, self._prepared.pool.seconds_left / 3)
        for switch in itertools.takewhile(lambda _: now() < until, old.switches):
            with contextlib.suppress(Unverified):  # The proof then names the switch as not tried.
                if problem := self._difference(fix, switch):
                    return f"with {switch}, {problem}"
                run = self._original(_group_of(fix.recipe), 0, switch)
                tried += [switch] if run.uses and not (run.error and run.has_more_calls) else []
        return None

    def _difference(self, fix: Fix, switch: Switch) -> str | None:
        recipe = fix.recipe
        group = _group_of(recipe)
        old = self._original(group, 0, switch)
        try:
            new = self._run(replace(self._pipeline, patched=fix.patched), group, 0, switch)
        except WorkerTimeout as error:
            raise Unverified(
                f"the patched program does as the original, which was not shown ({error.summary})"
            ) from None
        except WorkerError as error:
            return f"the patched program fails: {error.summary[:200]}"
        new_caches = sum(step.origin is None and stores(step) for step in recipe.steps) + bool(recipe.validation)
        problem = difference(old, new, new_caches)
        keeps_results = not recipe.uses_xla and not recipe.resident  # It draws its own order.
        if not problem and keeps_results and any(changed_results(old, new)):
            return result_difference(old, new, self._original(group, 1, switch))
        return problem

    def proof(self, recipe: Recipe) -> str:
        """For a recipe in which `difference` has found none."""
        old, tried = self._original(_group_of(recipe), 0, _AS_GIVEN), self._tried[recipe]
        text = "The original and the patched script both ran to their end, shortened, and did the same."
        if old.error:
            text = (
                f"The original and the patched script, shortened, did the same up to {old.ended_at}, where the "
                f"original stops with {old.error}. No call that trains, evaluates or predicts follows."
            )
        text += f" They also did the same with {'; '.join(map(str, tried))}." if tried else ""
        left = [switch for switch in old.switches if switch not in tried]
        return text + (f" Only the source was read for {'; '.join(map(str, left))}." if left else "")

    def _run_original(self, group: int, chance: int, switch: Switch) -> WholeRun:
        try:
            return self._run(self._pipeline, group, chance, switch)
        except WorkerError as error:
            raise Unverified(
                f"the later code does not notice the change, which was not shown ({error.summary})"
            ) from None

    def _run(self, pipeline: Pipeline, group: int, chance: int, switch: Switch) -> WholeRun:
        pipeline = self._prepared.pool.with_learned_start(self._prepared.side, pipeline)
        assert pipeline.script
        pipeline = replace(pipeline, script=replace(pipeline.script, args=(*pipeline.script.args, *switch.arguments)))
        steps = math.ceil((self._steps if switch == _AS_GIVEN else _FEWEST_STEPS) / group) * group
        pool, side = self._prepared.pool, self._prepared.side

        def run() -> WholeRun:
            with pool.job(side, WholeRunJob, pipeline, steps, group, chance, switch.constant) as worker:
                if switch != _AS_GIVEN:  # It may start a server, or work on far more data.
                    worker.timeout_s = _SWITCHES_S / 2
                return worker.job.run()

        return pool.with_room(run)


def _group_of(recipe: Recipe) -> int:
    return int(dict(recipe.compile).get("steps_per_execution", 1))


def difference_of_patched(prepared: PreparedPipeline, fix: Fix, chain: Chain) -> str | None:
    def outline() -> tuple[StageCall, ...]:
        with prepared.pool.job(prepared.side, RewriteJob, fix.applied_to(prepared.pipeline)) as worker:
            return worker.job.outline()

    try:
        calls = prepared.pool.with_room(outline)
    except OutOfTime:
        raise
    except WorkerError as error:
        return f"the patched copy fails: {error.summary[:200]}"
    steps = fix.recipe.steps
    if len(calls) != len(steps):
        return f"the patched copy builds {len(calls)} stages, and {len(steps)} were planned"
    for step, built in zip(steps, calls, strict=True):
        if step.origin is not None:
            own = chain.calls[step.origin]
            has_own_function = built.function == own.function or "map_func" in dict(step.arguments)
            shuffles_alike = built.reshuffles == own.reshuffles or own.count == 1  # Such a buffer shows nothing.
            if (built.kind, built.count) != (own.kind, own.count) or not (shuffles_alike and has_own_function):
                return f"in the patched copy, {own.label_at} gets other arguments"
    return None
