"""A thread of the parent that answers the system calls that the kernel holds for one worker and its children."""

import contextlib
import errno
import os
import select
import threading
from collections.abc import Callable, Iterable

from feedbench.isolation import network
from feedbench.isolation.data_folders import DataFolders
from feedbench.isolation.file_changes import FileChanges
from feedbench.isolation.plan import Plan
from feedbench.isolation.seccomp import HeldCall, Listener


class Guard:
    def __init__(self, plan: Plan, pid: int, descriptor: int, processes: Callable[[], Iterable[int]]) -> None:
        """`descriptor` is the worker's listener. `processes` gives the ids of the worker and of all that it started."""
        self._listener = Listener(descriptor)
        self._sealed = plan.method == "namespaces"
        self._network = network.Network(plan, self._listener, processes)
        self._files = FileChanges(plan) if plan.method == "landlock" else None
        self._data = DataFolders(plan, pid, self._listener) if self._sealed and plan.data else None
        self._stop_signal, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._answer_calls, name="feedbench-guard", daemon=True)
        self._thread.start()

    @property
    def wanted_addresses(self) -> list[str]:
        return list(self._network.wanted)

    @property
    def refused_files(self) -> list[str]:
        return list(self._files.refused) if self._files else []

    def close(self) -> None:
        """Call this once the worker has ended. A held call of any process that is left then fails."""
        os.write(self._stop, b"\0")
        self._thread.join()
        for descriptor in (self._stop, self._stop_signal, self._listener.descriptor):
            os.close(descriptor)
        for lookup in self._network.lookups:
            lookup.close()
        if self._data:
            self._data.close()

    def _answer_calls(self) -> None:
        while True:
            poll = select.poll()
            for source in (
                self._stop_signal,
                self._listener.descriptor,
                *(each.fileno() for each in self._network.lookups),
            ):
                poll.register(source, select.POLLIN)
            events = dict(poll.poll())
            if self._stop_signal in events or events.get(self._listener.descriptor, 0) & select.POLLHUP:
                return
            for lookup in [each for each in self._network.lookups if each.fileno() in events]:
                self._network.read_lookup(lookup)
            if events.get(self._listener.descriptor, 0) & select.POLLIN:
                with contextlib.suppress(FileNotFoundError, InterruptedError):
                    call = self._listener.receive()
                    self._listener.answer(call, self._decide(call))

    def _decide(self, call: HeldCall) -> int | None:
        """A call that cannot be understood fails, unless a namespace keeps it within the job anyway."""
        try:
            if call.name in network.CALLS:
                return self._network.decide(call)
            if self._data:
                self._data.prepare(call)
            return self._files.decide(call) if self._files else None
        except Exception as error:
            return None if self._sealed else getattr(error, "errno", None) or errno.EPERM
