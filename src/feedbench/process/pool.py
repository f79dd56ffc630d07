"""The worker pool, which owns each side's fork servers and a scratch folder. Closing it removes them all."""

import logging
import math
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ParamSpec, cast

from feedbench import nvml
from feedbench.isolation.removal import remove_scratch
from feedbench.model.errors import FeedbenchError
from feedbench.model.layout import within_packages
from feedbench.model.pipeline import Pipeline, Target
from feedbench.model.reading import Unavailable
from feedbench.model.side import Side
from feedbench.process.host import Host
from feedbench.process.isolator import Isolator
from feedbench.process.protocol import DescribeJob, Job
from feedbench.process.results import EnvironmentInfo
from feedbench.process.server_handle import Server
from feedbench.process.worker_handle import J, OutOfTime, Timeout, Worker, WorkerError
from feedbench.profiler.executor_log import VERBOSE_MODULES

_log = logging.getLogger(__name__)

MOST_DEVICES = 64

_FORK_TIMEOUT_S = 90.0

P = ParamSpec("P")


class WorkerPool:
    def __init__(self, devices: int = 1, timeout: Timeout | None = None, host: Host | None = None) -> None:
        self.devices = devices
        self.host = host or Host()
        self.scratch = Path(tempfile.mkdtemp(prefix="feedbench-")).resolve()
        self._isolator = Isolator(self.scratch)
        self._timeout = timeout or Timeout()
        self._servers: dict[tuple[Side, bool], Server] = {}
        self._infos: dict[Side, EnvironmentInfo] = {}
        self._cutoff = math.inf
        self._sharing = False
        self._shared: dict[bool, Worker[Any]] = {}
        """By whether the script is patched."""
        self.script_runs: Counter[Side] = Counter()
        """How many workers have run a script's set-up."""

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
        remove_scratch(self.scratch)

    @contextmanager
    def until(self, cutoff: float) -> Iterator[None]:
        """Within the block, workers raise OutOfTime from that value of `Host.now` on."""
        before, self._cutoff = self._cutoff, min(self._cutoff, cutoff)
        try:
            yield
        finally:
            self._cutoff = before

    @property
    def seconds_left(self) -> float:
        """Before the cutoff of `until`."""
        return self._cutoff - self.host.now()

    @contextmanager
    def sharing_a_worker(self) -> Iterator[None]:
        """Within the block, the jobs of one script on one side run in one process, so its set-up runs only once."""
        self._sharing = True
        try:
            yield
        finally:
            self._sharing = False
            self.end_shared_worker()

    def end_shared_worker(self, patched_only: bool = False) -> None:
        for patched in [each for each in self._shared if each or not patched_only]:
            self._shared.pop(patched).close()

    def warm_up(self, *sides: Side, counting: bool = True) -> None:
        """Imports TensorFlow on all sides in parallel, and waits until every import has finished."""
        kinds = (False, True) if counting and isinstance(nvml.driver_version(), Unavailable) else (False,)
        for server in [self._server(side, verbose) for side in sides for verbose in kinds]:
            server.wait_until_ready()

    def describe(self, side: Side) -> EnvironmentInfo:
        key = _server_key(side)
        if key not in self._infos:
            server = self._server(side, verbose=False)
            info = self._first_worker(server, side)
            driver = nvml.driver_version()
            environment = {**info.environment, **({"driver": driver} if isinstance(driver, str) else {})}
            self._infos[key] = replace(
                info, environment=environment, forks=server.fork, import_rss_bytes=server.import_rss_bytes
            )
            _log.debug("%s: workers are %s, with %s", side.label, "forked" if server.fork else "spawned", environment)
        return self._infos[key]

    def job(
        self, side: Side, interface: Callable[P, J], *args: P.args, **keywords: P.kwargs
    ) -> AbstractContextManager[Worker[J]]:
        """Starts a new worker and builds the job `interface` in it."""
        return self.logged_job(side, None, interface, *args, **keywords)

    @contextmanager
    def logged_job(
        self, side: Side, log: int | None, interface: Callable[P, J], *args: P.args, **keywords: P.kwargs
    ) -> Iterator[Worker[J]]:
        """Like `job`. If `log` is a file descriptor, the worker logs every op to it."""
        if self.seconds_left < 0:
            raise OutOfTime("the time budget ran out")
        located = [
            replace(_for_side(side, each), devices=self.devices) if isinstance(each, Pipeline) else each
            for each in args
        ]
        pipeline = next((each for each in located if isinstance(each, Pipeline)), Pipeline(Target(""), access=None))
        has_script, patched = bool(pipeline.script), bool(pipeline.patched)
        shares = has_script and self._sharing and cast(type[Job], interface).can_share_a_worker
        if shares and patched in self._shared and not self._shared[patched].closed:
            worker = self._shared[patched].guest()
        else:
            worker = self.new_worker(side, log, pipeline)
            self.script_runs[side] += has_script
            if shares:
                self._shared[patched], worker = worker, worker.guest()
        with worker:
            worker.seconds_left = lambda: self.seconds_left
            worker.start(interface, located, keywords)
            yield worker

    def new_worker(self, side: Side, log: int | None, pipeline: Pipeline) -> Worker[Any]:
        """A process that has no job yet, and is isolated as the pipeline needs."""
        server, access = self._server(side, verbose=log is not None), pipeline.access
        server.fork = self.describe(side).forks
        return self._isolator.worker(server, log, pipeline, access) if access else server.worker(log)

    def _first_worker(self, server: Server, side: Side) -> EnvironmentInfo:
        """Describes the environment, and leaves the server forking only if a forked worker is as good as a spawned one.

        If a library starts threads or CUDA as it is imported, a forked worker fails, hangs or silently sees no GPU.
        """
        forked = None
        if os.environ.get("FEEDBENCH_START") != "spawn":
            try:
                forked = self._describe(server, fork=True)
            except WorkerError as error:
                _log.debug("a forked worker does not work, so a spawned one is tried: %s", error.summary)
        if forked and (forked.gpus or not forked.cuda_build or not _driver_has_gpus(side)):
            return forked
        try:
            spawned = self._describe(server, fork=False)
        except WorkerError as error:
            if forked:
                server.fork = True
                return forked
            raise FeedbenchError(f"TensorFlow does not start in {side.python}: {error}") from None
        server.fork = forked is not None and not spawned.gpus
        return spawned

    def _describe(self, server: Server, fork: bool) -> EnvironmentInfo:
        """A spawned worker gets the whole timeout, since a GPU that is newer than TensorFlow compiles for minutes."""
        server.fork = fork
        worker: Worker[DescribeJob]
        with server.worker() as worker:
            worker.timeout_s = _FORK_TIMEOUT_S if fork else max(_FORK_TIMEOUT_S, worker.timeout_s)
            worker.start(DescribeJob, [self.devices], {})
            return worker.job.describe()

    def _server(self, side: Side, verbose: bool) -> Server:
        key = (_server_key(side), verbose)
        if key not in self._servers:
            self._servers[key] = Server(side.python, _env_vars(side, verbose), self.scratch, self._timeout)
        return self._servers[key]


def _driver_has_gpus(side: Side) -> bool:
    return "CUDA_VISIBLE_DEVICES" not in dict(side.env) and bool(nvml.visible_gpus())


def _server_key(side: Side) -> Side:
    """Sides that differ only in their code share servers, since a worker imports that code after the fork."""
    return Side("", side.python, side.env)


def _env_vars(side: Side, verbose: bool) -> dict[str, str]:
    # Fix the hash seed, or data that depends on the order of a set would differ between runs.
    variables = {"PYTHONHASHSEED": "0", **os.environ, "KERAS_BACKEND": "tensorflow", **dict(side.env)}
    variables["TF_CPP_MIN_LOG_LEVEL"] = "0" if verbose else "1"
    variables["TF_CPP_VMODULE"] = VERBOSE_MODULES if verbose else ""
    return variables


def _for_side(side: Side, pipeline: Pipeline) -> Pipeline:
    """Points the pipeline at the code in the side's commit. Data paths and the working folder do not change."""

    def source_of(file: Path) -> Path:
        """A project that is installed without -e has a copy of its files among the packages."""
        within = within_packages(file) if side.tree else None
        sources = (Path(folder, within) for folder in pipeline.import_paths if within)
        return next((source for source in sources if source.is_file()), file)

    def locate(file: str) -> str:
        return str(side.locate(source_of(Path(file))))

    def located(target: Target) -> Target:
        return replace(target, where=locate(target.where)) if target.is_in_a_file else target

    return replace(
        pipeline,
        input=located(pipeline.input),
        model=pipeline.model and located(pipeline.model),
        fit_kwargs=pipeline.fit_kwargs and located(pipeline.fit_kwargs),
        script=pipeline.script and replace(pipeline.script, file=locate(pipeline.script.file)),
        import_paths=tuple(str(side.locate(Path(path))) for path in pipeline.import_paths),
        relocated=(side.repository, side.tree) if side.repository and side.tree else None,
    )
