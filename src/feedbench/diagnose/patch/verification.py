"""Checks that the patched source builds the pipeline whose data was compared."""

from feedbench.diagnose.plan import Plan
from feedbench.measure.prepared import PreparedPipeline
from feedbench.model.rewrites import Chain
from feedbench.process.protocol import RewriteJob
from feedbench.process.worker_handle import OutOfTime, WorkerError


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
