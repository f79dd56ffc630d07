"""The parent's handle on a fork server: a process that has imported TensorFlow and forks workers."""

import contextlib
import functools
import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from feedbench.isolation.plan import Plan
from feedbench.model.codec import encode
from feedbench.model.errors import FeedbenchError
from feedbench.process.channel import Channel
from feedbench.process.descendants import end_worker, signal_group
from feedbench.process.messages import IMPORT_LATER, ServerRequest
from feedbench.process.supervision import Supervision
from feedbench.process.worker_handle import Timeout, Worker

_BOOT = Path(__file__).resolve().parents[1] / "worker" / "server" / "boot.py"
_IMPORT_TIMEOUT_S = 300.0


class IsolationRefused(Exception):
    """The kernel does not allow the plan's method. None of the user's code has run."""


class Server:
    """Starts importing at once and is waited for only when needed, so several servers start in parallel."""

    def __init__(self, python: str, variables: Mapping[str, str], scratch: Path, timeout: Timeout) -> None:
        self.fork = True
        """If false, the server itself becomes the worker, and the next worker needs a new server."""
        self.import_rss_bytes = 0
        self.python = python
        self.variables = {**variables, "FEEDBENCH_SCRATCH": str(scratch), "TMPDIR": str(scratch)}
        self._scratch = scratch
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._ready = False
        self._requesting = threading.Lock()
        self._launch()

    def worker(self, errors: int | None = None, plan: Plan | None = None, cwd: str = "") -> Worker[Any]:
        """Starts a worker. Its standard error goes to the descriptor `errors`, or by default to its log.

        With a plan, which gets the worker's folder here, the worker is isolated for a job that runs in `cwd`.
        """
        if plan and not self.fork:
            self.close()
            self._launch(import_later=True)
        self.wait_until_ready()
        process = self._process
        assert process
        folder = Path(tempfile.mkdtemp(prefix="worker-", dir=self._scratch))
        plan = plan and replace(plan, folder=str(folder))
        ours, theirs = socket.socketpair()
        with theirs, (folder / "log").open("ab") as log:
            descriptors = [theirs.fileno(), log.fileno(), log.fileno() if errors is None else errors]
            pid = self._request(ServerRequest(self.fork, str(folder), plan=plan and encode(plan)), descriptors)
        channel, end = Channel(ours), functools.partial(self._end_fork, pid, process)
        if not self.fork:
            self._channel.close()
            self._process, end = None, functools.partial(_end_spawned, process)
        worker: Worker[Any] = Worker(pid, channel, folder, self._timeout, end)
        with contextlib.ExitStack() as on_error:
            on_error.callback(worker.end_process)
            if plan:
                self._supervise(worker, channel, plan, cwd)
            on_error.pop_all()
        return worker

    def _supervise(self, worker: Worker[Any], channel: Channel, plan: Plan, cwd: str) -> None:
        try:
            refusal, listeners = channel.receive(_IMPORT_TIMEOUT_S)
            if refusal:
                raise IsolationRefused(refusal)
            worker.supervision = Supervision(plan, worker.pid, next(iter(listeners), None), self.variables, cwd)
            if listeners and plan.method != "namespaces" and not _can_read_memory(worker.pid):
                raise IsolationRefused("a process may not read the memory of its children")
            channel.send("guarded")
            channel.receive(_IMPORT_TIMEOUT_S)
        except (EOFError, OSError):
            last = (worker.log().strip().splitlines() or ["it printed nothing"])[-1]
            raise IsolationRefused(f"the worker ended while it was isolated with {plan.method}: {last}") from None

    def wait_until_ready(self) -> None:
        if self._process is None or (self._ready and self._process.poll() is not None):
            self._launch()
        if self._ready:
            return
        assert self._process
        try:
            self._channel.receive(_IMPORT_TIMEOUT_S)
        except (EOFError, TimeoutError):
            self.close()
            last = (self._log.read_text(errors="replace").strip().splitlines() or ["it printed nothing"])[-1]
            raise FeedbenchError(
                f"{self.python} cannot start a worker: {last}. It needs Python 3.10 or later and a working TensorFlow."
            ) from None
        self._ready = True
        self.import_rss_bytes = psutil.Process(self._process.pid).memory_info().rss

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            if process.returncode is None:
                with contextlib.suppress(psutil.Error):
                    for descendant in psutil.Process(process.pid).children(recursive=True):
                        signal_group(descendant.pid, signal.SIGKILL)
                signal_group(process.pid, signal.SIGKILL)
            process.wait()
            self._channel.close()

    def _launch(self, import_later: bool = False) -> None:
        ours, theirs = socket.socketpair()
        descriptor, name = tempfile.mkstemp(prefix="server-", dir=self._scratch)
        self._log, self._channel, self._ready = Path(name), Channel(ours), False
        with theirs, os.fdopen(descriptor, "wb") as log:
            try:
                # In a separate session, Ctrl-C reaches only the parent, which then ends everything in order.
                self._process = subprocess.Popen(
                    [self.python, str(_BOOT), str(theirs.fileno())],
                    env={**self.variables, IMPORT_LATER: "1" if import_later else ""},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            except OSError as error:
                ours.close()
                raise FeedbenchError(f"cannot start {self.python}: {error.strerror}. Give a Python's path.") from None

    def _request(self, request: ServerRequest, descriptors: list[int]) -> int:
        try:
            with self._requesting:
                self._channel.send(request, descriptors)
                return self._channel.receive(_IMPORT_TIMEOUT_S)[0]
        except (EOFError, OSError):
            self.close()
            raise FeedbenchError("the fork server died, most likely for lack of memory. Run again.") from None
        except KeyboardInterrupt:
            self.close()  # The pending reply would be mistaken for the reply to the next request.
            raise

    def _end_fork(self, pid: int, parent: "subprocess.Popen[bytes]") -> int:
        if parent is self._process:
            with contextlib.suppress(FeedbenchError):
                return self._request(ServerRequest(end_pid=pid), [])
        return -signal.SIGKILL  # The worker died with its server.


def _can_read_memory(pid: int) -> bool:
    """A guard reads the paths and addresses of held calls there. Yama can forbid it."""
    with contextlib.suppress(PermissionError), Path(f"/proc/{pid}/mem").open("rb"):
        return True
    return False


def _end_spawned(process: "subprocess.Popen[bytes]") -> int:
    end_worker(process.pid)
    return process.wait()
