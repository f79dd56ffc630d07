"""Reads a pipeline's input before anything is timed, so that bad input is refused early."""

import math
import uuid
from dataclasses import dataclass
from pathlib import Path

from feedbench.model.pipeline import Pipeline
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool
from feedbench.process.protocol import InputPass, InputScanJob
from feedbench.process.worker_handle import Worker

_LAST_BATCH_S = 10.0
_CHECKSUM_TOLERANCE = 1e-10
"""Summing in another order changes a checksum by far less than this share of the sum of absolute values."""


@dataclass(frozen=True)
class InputScan:
    read_by_workers: bool
    """Whether it is a `PyDataset` whose workers read ahead."""
    endless: bool
    steps: int
    payloads_bytes: tuple[int, ...]
    """One per pass."""
    on_device_fraction: float
    checksum: tuple[float, ...] | None
    batch_file: Path
    notes: tuple[str, ...]


def scan_input(pool: WorkerPool, side: Side, pipeline: Pipeline, seeded: bool) -> InputScan:
    """Reads the input twice. Unless it is `seeded`, a second process reads it too, as it may differ by process."""
    batch_file = pool.scratch / f"batch-{uuid.uuid4().hex}"
    with pool.job(side, InputScanJob, pipeline) as worker:
        first = _first_pass(worker, pipeline)
        steady = worker.job.read(endless=first.endless)
        worker.job.save_typical_batch(file=str(batch_file))
    passes = [first, steady]
    if not seeded:
        with pool.job(side, InputScanJob, pipeline) as worker:
            passes.append(worker.job.read(endless=first.endless))
    sums = [each.checksum for each in passes]
    tolerance = _CHECKSUM_TOLERANCE * max(sums[0][1:])
    agreed = all(
        math.isclose(a, b, rel_tol=0, abs_tol=tolerance) for other in sums for a, b in zip(sums[0], other, strict=True)
    )
    return InputScan(
        read_by_workers=first.read_by_workers,
        endless=first.endless,
        steps=steady.steps,
        payloads_bytes=tuple(each.payload_bytes for each in passes),
        on_device_fraction=steady.on_device_fraction,
        checksum=tuple(sums[0]) if agreed else None,
        batch_file=batch_file,
        notes=tuple(steady.notes),
    )


def _first_pass(worker: Worker[InputScanJob], pipeline: Pipeline) -> InputPass:
    """Reads with a deadline. The worker checks the read budget only between batches, so it misses a stuck input."""
    budget_s = pipeline.read_budget_s
    if not budget_s or pipeline.steps or worker.job.length_is_known():
        return worker.job.read()
    stuck = (
        f"the input neither ended nor gave another batch within {budget_s:g} s, so it is stuck, or endless behind a "
        "filter that passes nothing. If it is only slow, raise --feedbench-read-budget"
    )
    with worker.deadline(budget_s + _LAST_BATCH_S, stuck):
        return worker.job.read()
