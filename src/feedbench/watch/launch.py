"""Runs a command to its end as if the user had started it, with the observer on the path of each Python."""

import contextlib
import ctypes
import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from feedbench.model.errors import FeedbenchError
from feedbench.observer.bounded_log import TICK_S

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_POLL_S = 0.05
"""Also how long a sender gets to signal the job's other processes."""
_PR_SET_PDEATHSIG = 1


class Job:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        numbers = [getattr(signal, name) for name in _PASSED_ON]
        self._numbers = [each for each in numbers if signal.getsignal(each) != signal.SIG_IGN]  # As under nohup.
        self._received: list[int] = []
        self._handlers = {each: signal.signal(each, lambda n, _: self._received.append(n)) for each in self._numbers}
        self._witness = self._new_witness()
        prctl = ctypes.CDLL(None).prctl
        try:
            self._process = subprocess.Popen(
                command, env=variables, close_fds=False, preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            )
        except OSError as error:
            self._close()
            raise FeedbenchError(
                f"cannot run {command[0]}: {error.strerror}. Write the command as you would type it: "
                "feedbench watch -- python train.py"
            ) from None
        self.pid, self.has_ended = self._process.pid, False

    def wait(self, each_tick: Callable[[], None]) -> int:
        """The exit status, negative for a signal. The last tick comes while the ended process can still be read."""
        due = 0.0
        while not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            received = self._received[:]
            del self._received[: len(received)]
            if time.monotonic() >= due:
                due = time.monotonic() + TICK_S
                each_tick()
            time.sleep(_POLL_S)
            self._pass_on(received)
        self.has_ended = True
        each_tick()
        self._close()
        return self._process.wait()

    def _pass_on(self, numbers: Sequence[int]) -> None:
        """A terminal or a scheduler signals every process of the job. The job must not get such a signal twice."""
        if not numbers:
            return
        pending = 0
        with contextlib.suppress(OSError):
            masks = re.findall(r"^ShdPnd:\s*(\w+)", Path(f"/proc/{self._witness.pid}/status").read_text(), re.M)
            pending = int(masks[0], 16)
        for number in numbers:
            if not pending >> (number - 1) & 1:
                os.kill(self.pid, number)
        if pending:
            old, self._witness = self._witness, self._new_witness()
            old.communicate()

    def _new_witness(self) -> "subprocess.Popen[bytes]":
        """A process that keeps each signal that it gets pending."""
        return subprocess.Popen(
            ["cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers),
        )

    def _close(self) -> None:
        self._witness.communicate()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)


def die_by(number: int) -> NoReturn:
    """Ends this process as the job has ended."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # It would replace the job's own dump.
    with contextlib.suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    os._exit(128 + number)
