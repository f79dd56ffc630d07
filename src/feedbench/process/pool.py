"""Owns what measuring needs: the fork servers of each side, and a scratch folder. Closing it leaves nothing behind."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import ParamSpec

from feedbench import nvml
from feedbench.model.errors import FeedbenchError
from feedbench.model.pipeline import Pipeline
from feedbench.model.reading import Unavailable
from feedbench.model.side import Side
from feedbench.process.protocol import DescribeJob, EnvironmentInfo
from feedbench.process.server_handle import Server
from feedbench.process.worker_handle import J, Timeout, Worker, WorkerError
from feedbench.profiler.executor_log import VERBOSE_MODULES

MOST_DEVICES = 64

_FORK_TIMEOUT_S = 90.0


P = ParamSpec("P")


class WorkerPool:
    def __init__(self, devices: int = 1, timeout: Timeout | None = None) -> None:
        self.devices = devices
        self.scratch = Path(tempfile.mkdtemp(prefix="feedbench-"))
        self._timeout = timeout or Timeout()
        self._servers: dict[tuple[Side, bool], Server] = {}
        self._descriptions: dict[Side, EnvironmentInfo] = {}

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def warm_up(self, *sides: Side, counting: bool = True) -> None:
        """Imports TensorFlow on every side at once, and returns when all is quiet again."""
        kinds = (False, True) if counting and isinstance(nvml.driver_version(), Unavailable) else (False,)
        for server in [self._server(side, verbose) for side in sides for verbose in kinds]:
            server.wait_until_ready()

    def describe(self, side: Side) -> EnvironmentInfo:
        key = _process_of(side)
        if key not in self._descriptions:
            server = self._server(side, verbose=False)
            server.fork = os.environ.get("FEEDBENCH_START") != "spawn"
            try:
                found = self._ask_for_description(server)
            except WorkerError:
                server.fork = False  # A library that started threads or CUDA as it was imported breaks in a fork.
                try:
                    found = self._ask_for_description(server)
                except WorkerError as error:
                    raise FeedbenchError(f"TensorFlow does not start in {side.python}: {error}") from None
            driver = nvml.driver_version()
            environment = {**found.environment, **({"driver": driver} if isinstance(driver, str) else {})}
            self._descriptions[key] = replace(
                found, environment=environment, forks=server.fork, import_rss_bytes=server.import_rss_bytes
            )
        return self._descriptions[key]

    def job(
        self, side: Side, interface: Callable[P, J], *args: P.args, **keywords: P.kwargs
    ) -> AbstractContextManager[Worker[J]]:
        """A fresh worker that has built this job of the protocol."""
        return self.logged_job(side, None, interface, *args, **keywords)

    @contextmanager
    def logged_job(
        self, side: Side, log: int | None, interface: Callable[P, J], *args: P.args, **keywords: P.kwargs
    ) -> Iterator[Worker[J]]:
        """With `log`, a file descriptor, the worker comes from a server that logs every op there."""
        server = self._server(side, verbose=log is not None)
        server.fork = self.describe(side).forks
        located = [
            replace(_as_seen_from(side, each), devices=self.devices) if isinstance(each, Pipeline) else each
            for each in args
        ]
        with server.worker(log) as worker:
            worker.start(interface, located, keywords)
            yield worker

    def _ask_for_description(self, server: Server) -> EnvironmentInfo:
        worker: Worker[DescribeJob]
        with server.worker() as worker:
            worker.timeout_s = _FORK_TIMEOUT_S
            worker.start(DescribeJob, [self.devices], {})
            return worker.job.describe()

    def _server(self, side: Side, verbose: bool) -> Server:
        key = (_process_of(side), verbose)
        if key not in self._servers:
            self._servers[key] = Server(side.python, _variables(side, verbose), self.scratch, self._timeout)
        return self._servers[key]


def _process_of(side: Side) -> Side:
    """Sides that differ only in their code share servers, since a worker imports that code after the fork."""
    return Side("", side.python, side.env)


def _variables(side: Side, verbose: bool) -> dict[str, str]:
    # One hash seed for every run, or data that follows the order of a set would differ between them.
    variables = {"PYTHONHASHSEED": "0", **os.environ, "KERAS_BACKEND": "tensorflow", **dict(side.env)}
    variables["TF_CPP_MIN_LOG_LEVEL"] = "0" if verbose else "1"
    variables["TF_CPP_VMODULE"] = VERBOSE_MODULES if verbose else ""
    return variables


def _as_seen_from(side: Side, pipeline: Pipeline) -> Pipeline:
    """A side that is a commit takes the code from its own tree. Data stays where it is, as does the working folder."""

    def locate(target: str) -> str:
        where, _, name = target.rpartition(":")
        return f"{side.locate(Path(where))}:{name}" if where.endswith(".py") else target

    return replace(
        pipeline,
        input=locate(pipeline.input),
        model=locate(pipeline.model) if pipeline.model else None,
        import_paths=tuple(str(side.locate(Path(path))) for path in pipeline.import_paths),
        relocated=(side.repository, side.tree) if side.repository and side.tree else None,
    )
