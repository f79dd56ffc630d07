"""Watches a run for the first sign of `feed`, and only then loads the two halves of the plugin.

The measuring half lives where tests run, and the recording half where their reports arrive. Without xdist that is one
process, and cases still travel on the reports, so there is one code path.
"""

import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from feedbench.core.errors import FeedbenchError
from feedbench.core.layout import CACHE_RECORD
from feedbench.plugin.fixture_use import uses_benchmark, uses_feed
from feedbench.plugin.stock import Stock
from feedbench.plugin.uncollected import Uncollected

if TYPE_CHECKING:
    from feedbench.plugin.measuring import Measuring
    from feedbench.plugin.recording import Recording


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except FeedbenchError as error:
        raise pytest.UsageError(str(error)) from None


class Dormant:
    def __init__(self, config: pytest.Config, stock: Stock) -> None:
        self._config = config
        self._stock = stock
        self._measuring: Measuring | None = None
        self._recording: Recording | None = None
        self._uncollected = Uncollected()
        self._cases = 0

    def measuring(self) -> "Measuring":
        if self._measuring is None:
            from feedbench.plugin.measuring import Measuring

            self._measuring = Measuring(self._config, self._stock, max(1, self._cases), self._uncollected)
            self._config.pluginmanager.register(self._measuring, "feedbench.measuring")
            self._config.add_cleanup(self._measuring.close)
            if not hasattr(self._config, "workerinput"):
                self._measuring.say = self._recorder().progress.say
        return self._measuring

    def _recorder(self) -> "Recording":
        if self._recording is None:
            from feedbench.plugin.recording import Recording

            self._recording = Recording(self._config, self._stock)
            self._config.pluginmanager.register(self._recording, "feedbench.recording")
            self._config.pluginmanager.register(self._recording.progress, "feedbench.progress")
        return self._recording

    def pytest_sessionstart(self) -> None:
        named = self._stock.compare
        if named and isinstance(named, str) and (named.partition("::")[0].endswith(".py") or _holds_tests(Path(named))):
            raise pytest.UsageError(
                f"--benchmark-compare took {named} for the name of a baseline. "
                f"Put the tests first: pytest {named} --benchmark-compare"
            )

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(self, collection_path: Path) -> Generator[None, bool | None, bool | None]:
        if ignored := (yield):
            self._uncollected.paths.append(collection_path)
        # CI jobs keep the cache inside the project, and its copies of commits hold the same tests.
        cached = collection_path.parent.name == "envs" and (collection_path / CACHE_RECORD).exists()
        return True if cached else ignored

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if not report.passed:
            self._uncollected.paths.append(collector.path)
        if report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
            self._uncollected.skipped[collector.path] = reason.removeprefix("Skipped: ")
        return report

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._uncollected.deselected += [item for item in items if uses_feed(item) or uses_benchmark(item)]

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        yield
        ours = list(filter(uses_feed, items))
        self._cases = len(ours)
        if ours:
            from feedbench.plugin.selection import narrow

            with as_usage_error():
                narrow(self._config, self._stock, items, ours)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        option = self._config.option
        if option.collectonly or option.setuponly or (session.testsfailed and not option.continue_on_collection_errors):
            return (yield)
        items = getattr(session, "items", [])
        # pytest-benchmark measures nothing under xdist, and would only trip over our saved runs.
        distributed = hasattr(self._config, "workerinput") or self._config.pluginmanager.has_plugin("dsession")
        with as_usage_error():
            if self._is_ours(items):
                self._open(list(filter(uses_feed, items)))
            elif not distributed:
                self._stock.hand_back()
        finished = False
        try:
            result = yield
            finished = True
            return result
        finally:
            if self._recording:
                with as_usage_error():
                    self._recording.close(session, finished)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "feedbench") and not hasattr(self._config, "workerinput"):
            self._recorder().receive(report)

    def _is_ours(self, items: list[pytest.Item]) -> bool:
        """A comparison is ours even if no test uses `feed`, since they may all be skipped, deselected or gone."""
        option = self._config.option
        required = any(word in text for text in option.feedbench_require for word in ("baseline", "verdict"))
        comparing = (
            required
            or self._stock.compare
            or getattr(option, "benchmark_compare_fail", None)
            or option.feedbench_confirm
            or option.feedbench_fail_on
        )
        if self._cases:
            return bool(comparing or option.feedbench_turns) or not self._stock.skipped
        if not items or required or option.feedbench_turns:
            return bool(items)
        if not comparing:
            return False
        from feedbench.plugin.expectation import comparison_is_ours

        return comparison_is_ours(self._config, self._stock, items, self._uncollected)

    def _open(self, items: list[pytest.Item]) -> None:
        measuring = self.measuring()
        measuring.begin(items)
        if self._recording:  # Under xdist the error travels on a report instead.
            self._recording.progress.expect(items)
            self._recording.begin(measuring.opening())


def _holds_tests(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return any(path.glob("*.py")) or any(path.glob("*/*.py"))
    return False
