"""Counts transfers without a GPU: logical CPUs act as the devices, and TensorFlow logs each tensor sent to them."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace

from feedbench.measure.input_scan import InputScan
from feedbench.measure.transfers.copies import Copies, weighted_total
from feedbench.measure.transfers.counted_parts import CountedParts, chunked_for_counting, count_parts
from feedbench.model.inspection import LARGE_UPLOAD_BYTES
from feedbench.model.pipeline import Pipeline
from feedbench.model.reading import CORRECTED_IN, Reading, Unavailable
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool
from feedbench.process.protocol import CountingJob
from feedbench.process.results import Counted
from feedbench.process.worker_handle import Worker, WorkerError
from feedbench.profiler.executor_log import ExecutorLog

METHOD = "logical-device"

_KEPT_LINES = 40
_DRAIN_S = 10.0
"""How long to wait for the rest of the log after its pipe is closed."""


def count_transfers(
    pool: WorkerPool, side: Side, pipeline: Pipeline, scan: InputScan, check_log: bool, longest_s: float
) -> Copies:
    """Counts the bytes transferred in the first epoch and in an epoch after warm-up.

    A model that is built outside the model function lands on the host, although a GPU would be its default device. Such
    a model is counted in a second worker, with the logical device as the default. A pipeline can change how TensorFlow
    logs, so `check_log` may be false only for a known pipeline, in an environment whose log has passed the check.
    """

    def train(worker: Worker[CountingJob]) -> CountedParts:
        parts = count_parts(worker.job, scan, longest_s=longest_s)
        if check_log:
            worker.job.send_known_tensors()
        return parts

    with _logged_job(pool, side, pipeline, scan) as (worker, log):
        model = worker.job.set_up(name="first")
        on_host = (model.built_earlier or model.weights_on_host) and not pipeline.script
        parts = None if on_host else train(worker)
    moved = False
    if parts is None:
        with _logged_job(pool, side, pipeline, scan, default_device=True) as (worker, log):
            moved = worker.job.set_up(name="first").weights_on_host < model.weights_on_host
            parts = train(worker)
    last = parts.last
    since = CORRECTED_IN if moved or model.built_earlier or last.log_defended or last.distributed else None

    def reading(weights: Mapping[str, float], direction: str) -> Reading:
        if not last.log_connected:
            return Unavailable("the pipeline redirects or closes file descriptor 2, where TensorFlow logs copies")
        if last.on_other_devices and pipeline.script:
            return Unavailable(
                "without a GPU, copies are counted at a logical device, and this strategy or loop runs on another"
            )
        if check_log and (missed := log.missed()):
            return Unavailable(f"this TensorFlow's log miscounts a tensor of known size ({', '.join(missed)})")
        counts = {name: getattr(log.window(name), direction) for name in weights}
        return replace(weighted_total(counts, weights, last.devices, METHOD, parts.margin), since=since)

    readings = {
        "h2d_bytes": reading(parts.epoch, "h2d"),
        "first_epoch_h2d_bytes": reading(parts.first_epoch, "h2d"),
        "d2h_bytes": reading(parts.epoch, "d2h"),
    }
    return Copies(readings, last.distributed, notes=tuple(_differences_from_a_gpu(last, scan, pipeline)))


def _differences_from_a_gpu(counted: Counted, scan: InputScan, pipeline: Pipeline) -> Iterator[str]:
    if pipeline.model and scan.host_types:
        yield (
            f"with a GPU, the H2D bytes may be higher: the batches hold {' and '.join(scan.host_types)}, and "
            "TensorFlow copies each result that the model computes from them on the host"
        )
    if counted.uploaded_bytes >= LARGE_UPLOAD_BYTES:
        yield (
            f"with a GPU, the first epoch would copy {counted.uploaded_bytes:,} more bytes, because TensorFlow uploads "
            "the arrays that a dataset is made from"
        )


@contextlib.contextmanager
def _logged_job(
    pool: WorkerPool, side: Side, pipeline: Pipeline, scan: InputScan, default_device: bool = False
) -> Iterator[tuple[Worker[CountingJob], ExecutorLog]]:
    """Starts a counting worker and parses its log. The log is complete after the block ends."""
    log = ExecutorLog()
    other_lines: deque[bytes] = deque(maxlen=_KEPT_LINES)
    reading_end, writing_end = os.pipe()

    def read() -> None:  # Streams the log, because a long epoch writes gigabytes.
        with os.fdopen(reading_end, "rb") as lines:
            other_lines.extend(line for line in lines if not log.read(line))

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        with pool.logged_job(
            side,
            writing_end,
            CountingJob,
            pipeline,
            scan.endless,
            chunked_for_counting(scan),
            default_device=default_device,
        ) as worker:
            yield worker, log
    except WorkerError as error:
        error.log += b"".join(other_lines.copy()).decode(errors="replace")
        raise
    finally:
        os.close(writing_end)
        reader.join(_DRAIN_S)
