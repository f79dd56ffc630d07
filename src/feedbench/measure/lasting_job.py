"""A job that outlives its workers, for a series of calls of which any may crash or hang."""

import contextlib
from collections.abc import Callable
from typing import Any, Generic

from feedbench.measure.prepared import PreparedPipeline
from feedbench.model.pipeline import Pipeline
from feedbench.process.worker_handle import J, Worker


class LastingJob(contextlib.ExitStack, Generic[J]):
    def __init__(
        self,
        prepared: PreparedPipeline,
        interface: Callable[[Pipeline], J],
        timeout_s: float,
        recover: Callable[[J], Any] = lambda job: None,
    ) -> None:
        """`recover` brings the job of a new worker to the state that the earlier calls had left."""
        super().__init__()
        self._prepared, self._interface, self._timeout_s, self._recover = prepared, interface, timeout_s, recover
        self._worker: Worker[J] | None = None

    def __call__(self) -> J:
        """Starts a worker unless the last one still runs."""
        if not self._worker or self._worker.closed:
            prepared, is_first = self._prepared, self._worker is None
            self._worker = self.enter_context(prepared.pool.job(prepared.side, self._interface, prepared.pipeline))
            self._worker.timeout_s = self._timeout_s
            if not is_first:
                self._recover(self._worker.job)
        return self._worker.job
