"""Loads the runner and reporter plugins only when a run uses `feed`.

The runner works where tests run, and the reporter where their reports arrive. Cases travel on the reports even without
xdist, so there is one code path.
"""

import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from feedbench.model.errors import FeedbenchError
from feedbench.model.layout import CACHE_RECORD
from feedbench.plugin.collection import Uncollected, uses_benchmark, uses_feed
from feedbench.plugin.pytest_benchmark_compat import PytestBenchmarkAdapter

if TYPE_CHECKING:
    from feedbench.plugin.reporter_plugin import ReporterPlugin
    from feedbench.plugin.runner_plugin import RunnerPlugin


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except FeedbenchError as error:
        raise pytest.UsageError(str(error)) from None


class LazyPlugin:
    def __init__(self, config: pytest.Config, adapter: PytestBenchmarkAdapter) -> None:
        self._config = config
        self._adapter = adapter
        self._runner: RunnerPlugin | None = None
        self._reporter: ReporterPlugin | None = None
        self._uncollected = Uncollected()
        self._cases = 0

    def runner(self) -> "RunnerPlugin":
        if self._runner is None:
            from feedbench.plugin.runner_plugin import RunnerPlugin

            self._runner = RunnerPlugin(self._config, self._adapter, max(1, self._cases), self._uncollected)
            self._config.pluginmanager.register(self._runner, "feedbench.runner")
            if not hasattr(self._config, "workerinput"):
                self._runner.say = self.reporter().progress.say
        return self._runner

    def reporter(self) -> "ReporterPlugin":
        if self._reporter is None:
            from feedbench.plugin.reporter_plugin import ReporterPlugin

            self._reporter = ReporterPlugin(self._config, self._adapter)
            self._config.pluginmanager.register(self._reporter, "feedbench.reporter")
            self._config.pluginmanager.register(self._reporter.progress, "feedbench.progress")
        return self._reporter

    def pytest_sessionstart(self) -> None:
        named = self._adapter.compare
        if named and isinstance(named, str) and (named.partition("::")[0].endswith(".py") or _holds_tests(Path(named))):
            raise pytest.UsageError(
                f"--benchmark-compare took {named} for the name of a baseline. "
                f"Put the tests first: pytest {named} --benchmark-compare"
            )
        if self._config.option.feedbench_against is not None and not hasattr(self._config, "workerinput"):
            from feedbench.plugin.against import check_against

            with as_usage_error():
                check_against(self._config, self._adapter)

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
                narrow(self._config, self._adapter, items, ours)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        option = self._config.option
        if option.collectonly or option.setuponly or (session.testsfailed and not option.continue_on_collection_errors):
            return (yield)
        items = getattr(session, "items", [])
        # Under xdist, pytest-benchmark measures nothing and would fail on feedbench's saved runs.
        distributed = hasattr(self._config, "workerinput") or self._config.pluginmanager.has_plugin("dsession")
        with as_usage_error():
            if self._is_ours(items):
                self._open(list(filter(uses_feed, items)))
            elif not distributed:
                self._adapter.hand_back()
        finished = False
        try:
            if self._runner and not distributed:
                self._runner.give_head_start(items)
            result = yield
            finished = True
            return result
        finally:
            if self._reporter:
                with as_usage_error():
                    if self._runner and not finished:
                        self._reporter.add_unfinished(self._runner.unfinished(), self._runner.secrets)
                    self._reporter.close(session, finished)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "feedbench") and not hasattr(self._config, "workerinput"):
            self.reporter().receive(report)

    def _is_ours(self, items: list[pytest.Item]) -> bool:
        """Whether feedbench handles this run. It may even if every `feed` test is skipped, deselected or gone."""
        option = self._config.option
        required = any(word in text for text in option.feedbench_require for word in ("baseline", "verdict"))
        comparing = (
            required
            or self._adapter.compare
            or getattr(option, "benchmark_compare_fail", None)
            or option.feedbench_confirm
            or option.feedbench_against
            or option.feedbench_fail_on
        )
        if self._cases:
            return bool(comparing or option.feedbench_turns) or not self._adapter.skipped
        if not items or required or option.feedbench_turns:
            return bool(items)
        if not comparing:
            return False
        from feedbench.plugin.expectation import comparison_is_ours

        return comparison_is_ours(self._config, self._adapter, items, self._uncollected)

    def _open(self, items: list[pytest.Item]) -> None:
        runner = self.runner()
        runner.begin(items)
        if self._reporter:  # Under xdist the error travels on a report instead.
            self._reporter.progress.expect(items)
            self._reporter.begin(runner.opening())


def _holds_tests(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return any(path.glob("*.py")) or any(path.glob("*/*.py"))
    return False
