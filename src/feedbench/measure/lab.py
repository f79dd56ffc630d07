"""Owns what measuring needs: the fork servers of each side, and a scratch folder. Closing it leaves nothing behind."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from feedbench.capture.executor_log import VERBOSE_MODULES
from feedbench.core.errors import FeedbenchError
from feedbench.core.pipeline import Pipeline
from feedbench.core.reading import Unavailable
from feedbench.core.side import Side
from feedbench.measure import nvml
from feedbench.measure.server import Server
from feedbench.measure.worker import Worker, WorkerError

TIMEOUT_S = 600.0
MOST_DEVICES = 64

_FORK_TIMEOUT_S = 90.0


@dataclass(frozen=True)
class Description:
    """A side's environment, as a worker there reports it."""

    environment: dict[str, str]
    packages: dict[str, str]
    local: tuple[str, ...]
    gpus: tuple[str, ...]
    bus_ids: tuple[str, ...]
    cuda_build: bool
    forks: bool
    import_rss_bytes: int


class Lab:
    def __init__(self, devices: int = 1, timeout_s: float = TIMEOUT_S) -> None:
        self.devices = devices
        self.scratch = Path(tempfile.mkdtemp(prefix="feedbench-"))
        self._timeout_s = timeout_s
        self._servers: dict[tuple[Side, bool], Server] = {}
        self._descriptions: dict[Side, Description] = {}

    def __enter__(self) -> "Lab":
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

    def describe(self, side: Side) -> Description:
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
            self._descriptions[key] = Description(
                environment=found["environment"] | ({"driver": driver} if isinstance(driver, str) else {}),
                packages=found["packages"],
                local=tuple(found["local"]),
                gpus=tuple(gpu["name"] for gpu in found["gpus"]),
                bus_ids=tuple(gpu["bus_id"] for gpu in found["gpus"]),
                cuda_build=found["cuda_build"],
                forks=server.fork,
                import_rss_bytes=server.import_rss_bytes,
            )
        return self._descriptions[key]

    @contextmanager
    def job(
        self, side: Side, name: str, pipeline: Pipeline | None = None, verbose_log: int | None = None, **arguments: Any
    ) -> Iterator[Worker]:
        """A fresh worker that has built the `Job` of `feedbench.worker.<name>`.

        With `verbose_log`, a descriptor, it comes from a server that logs every op there.
        """
        server = self._server(side, verbose=verbose_log is not None)
        server.fork = self.describe(side).forks
        if pipeline:
            arguments["pipeline"] = asdict(replace(_as_seen_from(side, pipeline), devices=self.devices))
        with server.worker(verbose_log) as worker:
            worker.call(name, **arguments)
            yield worker

    def _ask_for_description(self, server: Server) -> dict[str, Any]:
        with server.worker() as worker:
            worker.timeout_s = _FORK_TIMEOUT_S
            worker.call("describe")
            return worker.call("describe", devices=self.devices)

    def _server(self, side: Side, verbose: bool) -> Server:
        key = (_process_of(side), verbose)
        if key not in self._servers:
            self._servers[key] = Server(side.python, _variables(side, verbose), self.scratch, self._timeout_s)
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
