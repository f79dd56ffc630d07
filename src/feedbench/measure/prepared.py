"""A pipeline whose input has been scanned on one side, so that it can be timed and counted there."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from feedbench.measure.input_scan import LONGEST_PASS_S, InputScan, read_in_new_process, scan_input
from feedbench.measure.timing.timed_process import Pace, TimedProcess
from feedbench.measure.transfers.copies import BYTE_COUNTS, Copies
from feedbench.measure.transfers.gpu_copies import capture_copies, keep_host_capture
from feedbench.measure.transfers.logical_copies import count_transfers
from feedbench.model.pipeline import Pipeline, ScriptCalls
from feedbench.model.reading import Unavailable
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool
from feedbench.process.protocol import InputScanJob, TimingJob
from feedbench.process.results import EnvironmentInfo
from feedbench.process.worker_handle import OutOfTime, Worker, WorkerError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedPipeline:
    """Every method starts fresh workers, and raises WorkerError if the pipeline cannot run."""

    pool: WorkerPool
    side: Side
    pipeline: Pipeline
    description: EnvironmentInfo
    scan: InputScan
    earlier_script_runs: int = 0

    @property
    def script_calls(self) -> ScriptCalls | None:
        set_ups = self.pool.script_runs[self.side] - self.earlier_script_runs
        return replace(self.scan.found.calls, set_ups=set_ups) if self.scan.found else None

    @property
    def running_side(self) -> Side:
        return self.pool.running_side(self.side, self.pipeline)

    @property
    def uses_tensorflow(self) -> bool:
        """For its steps."""
        return not self.scan.found or self.scan.found.framework == "tensorflow" or bool(self.pipeline.step_time_s)

    def read_again(self) -> "PreparedPipeline":
        return replace(self, scan=read_in_new_process(self.pool, self.side, self.pipeline, self.scan))

    def count_copies(
        self, keep_capture_as: Path | None = None, check_log: bool = True, longest_s: float = math.inf
    ) -> Copies:
        """`longest_s` shortens the logged epochs, which are much slower than a GPU's profiled ones."""
        if not self.uses_tensorflow:
            uncounted = Unavailable("bytes are counted only for steps that run in TensorFlow")
            return Copies(dict.fromkeys(BYTE_COUNTS, uncounted), distributed=False)
        job = (self.pool, self.side, self.pipeline, self.scan)
        _log.debug("bytes are counted %s", "with CUPTI" if self.description.gpus else "at a logical device: no GPU")
        if self.description.gpus:
            return capture_copies(*job, keep_capture_as)
        try:
            copies = count_transfers(*job, check_log, longest_s)
        except WorkerError as error:
            if not self.pipeline.script or isinstance(error, OutOfTime):
                raise
            # A script may set devices up in ways that rule out a logical one. If it is broken, timing shows that.
            failed = Unavailable(f"the script fails on a logical device: {error.summary}")
            return Copies(dict.fromkeys(BYTE_COUNTS, failed), distributed=False, notes=(failed.reason,))
        notes = keep_host_capture(*job, keep_capture_as) if keep_capture_as else ()
        return replace(copies, notes=(*copies.notes, *notes))

    def image_grid(self) -> str:
        with self.pool.job(self.side, InputScanJob, self.pipeline) as worker:
            return worker.job.image_grid()

    @contextmanager
    def fresh_timer(self, pace: Pace | None = None) -> Iterator[TimedProcess]:
        with ExitStack() as workers:

            def start(chunked: bool) -> Worker[TimingJob]:
                endless, shortened = self.scan.endless, self.scan.caches.shortened
                job = self.pool.job(self.side, TimingJob, self.pipeline, endless, chunked, shortened)
                return workers.enter_context(job)

            is_graph, on_gpu = self.pipeline.running_loop == "graph", bool(self.description.gpus)
            yield TimedProcess(self.pool.host, self.scan, pace or Pace(), start, is_graph, on_gpu)


def prepare(
    pool: WorkerPool,
    side: Side,
    pipeline: Pipeline,
    seeded: bool = False,
    longest_pass_s: float = LONGEST_PASS_S,
    search_s: float | None = None,
    has_peers: bool = False,
) -> PreparedPipeline:
    """With `has_peers`, other sides read the input too, and the caller decides whether to `read_again`."""
    runs_before = pool.script_runs[side]
    given = replace(pipeline, devices=pool.devices)
    scan = pool.with_room(lambda: scan_input(pool, side, given, seeded, longest_pass_s, search_s))
    end = "no known end" if scan.endless else f"{scan.pass_steps:,} batches"
    _log.debug(
        "%s: the input is of kind %s, with %s; an epoch is %d steps, of which %d were read; "
        "caches to fill: %d, shortened: %d",
        *(
            side.label,
            scan.kind,
            end,
            scan.steps,
            scan.read_steps,
            len(scan.caches.filling),
            len(scan.caches.shortened),
        ),
    )
    description = pool.describe(pool.running_side(side, pipeline))
    prepared = PreparedPipeline(pool, side, scan.pipeline, description, scan, runs_before)
    return prepared if seeded or has_peers else prepared.read_again()
