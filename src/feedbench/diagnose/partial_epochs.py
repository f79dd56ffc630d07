"""Decides within seconds whether an epoch is too long to run repeatedly, and how many steps to run instead."""

from dataclasses import dataclass

from feedbench.model.pipeline import Pipeline
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool
from feedbench.process.protocol import InspectionJob

_SAMPLE_S = 1.0
_FEWEST_STEPS = 4
_FIRST_PASS_EPOCHS = 3
"""A cache is filled once per process, and a process runs about three epochs."""


@dataclass(frozen=True)
class PartialEpoch:
    steps: int
    length: int | None
    """The steps in a full epoch, if known."""
    step_s: float


def partial_epoch_for(pool: WorkerPool, side: Side, pipeline: Pipeline, longest_epoch_s: float) -> PartialEpoch | None:
    """Returns None if full epochs are short enough."""
    with pool.job(side, InspectionJob, pipeline) as worker:
        size = worker.job.size_up(seconds=longest_epoch_s, to_fill_s=_FIRST_PASS_EPOCHS * longest_epoch_s)
        if size is None:
            return None
        if size.cache_filled:  # A partial epoch would never fill the cache, so its time would mislead.
            longest_epoch_s *= _FIRST_PASS_EPOCHS
        step_s, length = pipeline.step_time_s, size.length
        if pipeline.model:
            enough_s = longest_epoch_s / size.batches_read if size.ended else size.batch_s
            step_s = worker.job.step_s(length or 2**20, enough_s)
    step_s = max(size.batch_s, step_s or 0.0)
    if size.ended and size.batches_read * step_s <= longest_epoch_s:
        return None
    steps = max(_FEWEST_STEPS, round(min(_SAMPLE_S, longest_epoch_s) / step_s))
    return None if length and steps >= length else PartialEpoch(min(steps, size.batches_read), length, step_s)
