"""A line per case, with the time that remains, in place of pytest's dots."""

import contextlib
import time
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from feedbench.model.runs import Case
from feedbench.report.sides import progress_line
from feedbench.report.text import plain


class Progress:
    def __init__(self, config: pytest.Config) -> None:
        self.total = 0
        self._config = config
        self._ours: set[str] = set()
        self._began: float | None = None
        self._done: set[str] = set()
        self._pending: list[str] = []

    @property
    def _terminal(self) -> Any:
        return self._config.pluginmanager.get_plugin("terminalreporter") if self._config.option.verbose >= 0 else None

    def expect(self, items: Sequence[pytest.Item]) -> None:
        self._ours = {item.nodeid for item in items}

    def say(self, text: str) -> None:
        """Prints at once, even while pytest captures the test's output."""
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        if self._terminal:
            with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
                self._terminal.write_line(plain(text))
                self._terminal.flush()

    def done(self, report: pytest.TestReport, cases: Sequence[Case]) -> None:
        self._began = self._began or time.monotonic() - report.duration
        self._done.add(report.nodeid)
        done, total = len(self._done), max(self.total, len(self._done))
        left_s = (time.monotonic() - self._began) / done * (total - done)
        self._pending = [progress_line(done, total, cases, report.nodeid, report.outcome, left_s)]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self, nodeid: str) -> Generator[None, None, None]:
        terminal = self._terminal
        if not (terminal and nodeid in self._ours and terminal.showfspath):
            return (yield)
        terminal.showfspath = False
        try:
            return (yield)
        finally:
            terminal.showfspath = True

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: Any) -> Generator[None, Any, Any]:
        status = yield
        # pytest calls this again, for the status word, when it lists failures.
        replaced = self._pending and self._terminal and self._config.option.verbose == 0
        silent = replaced or vars(report).pop("feedbench_problem", False)
        return (status[0], "", "") if silent else status

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None, None, None]:
        yield
        while self._pending:
            self.say(self._pending.pop())
