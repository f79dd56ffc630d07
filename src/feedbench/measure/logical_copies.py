"""Counts transfers without a GPU: logical CPUs act as the devices, and TensorFlow logs each tensor sent to them."""

import contextlib
import os
import threading
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace

from feedbench.measure.copies import Copies, total
from feedbench.model.metrics import REVISION
from feedbench.model.pipeline import Pipeline
from feedbench.model.reading import Reading, Unavailable
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool
from feedbench.process.protocol import CountedEpoch, CountingJob
from feedbench.process.worker_handle import Worker, WorkerError
from feedbench.profiler.executor_log import ExecutorLog

METHOD = "logical-device"

_KEPT_LINES = 40
_DRAIN_S = 10.0


def count_transfers(pool: WorkerPool, side: Side, pipeline: Pipeline, endless: bool) -> Copies:
    """Counts the bytes transferred in the first epoch and in an epoch after warm-up.

    A model that is built outside the model function lands on the host, although a GPU would be its default device. Such
    a model is counted in a second worker, with the logical device as the default.
    """
    with _logged_job(pool, side, pipeline, endless=endless) as (worker, log):
        model = worker.job.set_up(name="first")
        steady = None if model.built_earlier or model.weights_on_host else _train(worker)
    moved = False
    if steady is None:
        with _logged_job(pool, side, pipeline, endless=endless, default_device=True) as (worker, log):
            moved = worker.job.set_up(name="first").weights_on_host < model.weights_on_host
            steady = _train(worker)
    since = REVISION if moved or model.built_earlier or steady.log_defended else None

    def reading(transferred: Counter[str]) -> Reading:
        if not steady.log_connected:
            return Unavailable("the pipeline redirects or closes file descriptor 2, where TensorFlow logs copies")
        if missed := log.missed():
            return Unavailable(f"this TensorFlow's log miscounts a tensor of known size ({', '.join(missed)})")
        return replace(total({device: transferred[device] for device in steady.devices}, METHOD), since=since)

    readings = {
        "h2d_bytes": reading(log.window("steady").h2d),
        "first_epoch_h2d_bytes": reading(log.window("first").h2d),
        "d2h_bytes": reading(log.window("steady").d2h),
    }
    return Copies(readings, steady.distributed)


def _train(worker: Worker[CountingJob]) -> CountedEpoch:
    worker.job.epoch(name="first")
    steady = worker.job.epoch(name="steady")
    worker.job.send_known_tensors()  # In every process, since a pipeline can change how TensorFlow logs.
    return steady


@contextlib.contextmanager
def _logged_job(
    pool: WorkerPool, side: Side, pipeline: Pipeline, endless: bool, default_device: bool = False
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
            side, writing_end, CountingJob, pipeline, endless, default_device=default_device
        ) as worker:
            yield worker, log
    except WorkerError as error:
        error.log += b"".join(other_lines.copy()).decode(errors="replace")
        raise
    finally:
        os.close(writing_end)
        reader.join(_DRAIN_S)
