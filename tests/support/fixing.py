"""Every fix that feedbench would consider for a job, with what it decides about each, and without any timing."""

import functools
import subprocess
from dataclasses import replace

from feedbench.diagnose.planning.fix_context import FixContext
from feedbench.diagnose.planning.selection import Selection
from feedbench.diagnose.rewrites import moves
from feedbench.diagnose.rewrites.caching import cached
from feedbench.diagnose.rewrites.refusal import Refusal
from feedbench.diagnose.trials.offers import Offers
from feedbench.measure.request import pipeline_from
from feedbench.model.findings import Remedy
from feedbench.process.protocol import RewriteJob
from feedbench.process.worker_handle import WorkerError
from support.diagnosed import examine, fix_or_refusal, why_not


class Fixing:
    def __init__(self, pool, side, folder, script, unsafe=False, **options):
        """Call it while the pool shares a worker."""
        self.folder, pipeline = folder, replace(pipeline_from(script, base=folder, **options), cwd=str(folder))
        self.script = script
        self.examined = examined = examine(pool, side, pipeline)
        prepared = examined.measurement.prepared
        self._job = functools.partial(pool.job, side, RewriteJob, prepared.pipeline)
        context = FixContext(prepared.pipeline, examined.case.loop, prepared.scan.endless, selection=Selection(unsafe))
        self.offers = Offers(prepared, examined.case, examined.found, context)
        self.planner = self.offers.planner

    def plan(self, name):
        """The fix, or its refusal."""
        return fix_or_refusal(lambda: self._plan(name))

    def _plan(self, name):
        planner = self.planner
        additions = {
            "cache": self._inner_cache,
            "cache of the batches": planner.cache_of_the_batches,
            "validation cache": functools.partial(planner.validation_cache, lambda: self.ask("validation_data")),
            "batch first": functools.partial(self._moved, moves.batch_first),
            "parallel calls": functools.partial(self._moved, moves.parallel_calls),
            "threads": functools.partial(self._moved, moves.more_threads),
        }
        additions |= planner.other_inputs() | planner.last_stages() | planner.options()
        if name not in additions:
            return planner.own_code()[name]()
        plan = planner.plan_with(name, additions[name], planner.original)
        if (plan.replayed or plan.recipe.wrapper) and (problem := self.ask("prove", plan.recipe).problem):
            raise Refusal(problem)
        return plan

    def remedy(self, name):
        plan = self._plan(name)
        return self.offers.described(plan, Remedy(name, assumptions=plan.assumptions))

    def is_for_the_patch(self, name):
        plan = self.plan(name)
        return not why_not(plan) and self.offers.is_for_the_patch(plan)

    def checked_diff(self, name):
        """Of a fix that passes the check of the whole program."""
        plan = self.plan(name)
        assert self.is_for_the_patch(name), why_not(plan) or self.remedy(name)
        assert self.offers.verified(plan), self.remedy(name)
        diff = self.remedy(name).diff
        subprocess.run(["git", "apply", "-p1", "--check", "-"], input=diff, text=True, cwd=self.folder, check=True)
        return diff

    def ask(self, method, *arguments):
        with self._job() as worker:
            try:
                return getattr(worker.job, method)(*arguments)
            except WorkerError as error:
                raise Refusal(str(error)) from None

    def _inner_cache(self, base):
        room = replace(self.planner.room, measure=functools.partial(self.ask, "cache_bytes"))
        return self._first(cached(self.planner.chain, base, room))

    def _moved(self, move, base):
        return self._first(list(move(self.planner.chain, base)))

    @staticmethod
    def _first(rewrites):
        if not rewrites:
            raise Refusal("no stage allows it")
        return rewrites[0]


def added_lines(diff):
    return [line[1:].strip() for line in diff.splitlines() if line.startswith("+") and not line.startswith("+++")]
