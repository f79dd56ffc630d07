"""All use of pytest-benchmark's internals. Its options also apply to the tests that use `feed`."""

import argparse
import contextlib
import json
import os
from pathlib import Path
from typing import Any

import pytest
from pytest_benchmark.storage.file import FileStorage
from pytest_benchmark.utils import PercentageRegressionCheck, parse_compare_fail, safe_dumps, time_unit

from feedbench.model.errors import FeedbenchError
from feedbench.model.metrics import CALL_TIMES
from feedbench.model.quantities import parse_percent
from feedbench.store.ownership import holds_a_run

_DEFAULT_STORAGE = "file://./.benchmarks"
_ONLY = "--benchmark-only active"


class CompareFail:
    """Lets `--benchmark-compare-fail` take `median:2.5%`, and keeps every value where argparse keeps the last."""

    NAME = "feedbench.compare_fail"

    def __init__(self, parser: pytest.Parser) -> None:
        self._parser = parser
        self.given: dict[str, Any] = {}

    def pytest_plugin_registered(self) -> None:
        for argument in self._parser.getgroup("benchmark").options:
            if "--benchmark-compare-fail" in argument.names():
                argument.attrs()["type"] = self._parse

    def _parse(self, text: str) -> Any:
        try:
            self.given[text] = parse_compare_fail(text)
        except argparse.ArgumentTypeError:
            field, _, percent = text.partition(":")
            if field.strip() not in CALL_TIMES:
                raise argparse.ArgumentTypeError(
                    f"cannot read {text!r}. Write --benchmark-compare-fail=median:5%, with the = and after any folder."
                ) from None
            try:
                self.given[text] = PercentageRegressionCheck(field.strip(), 100 * parse_percent(percent, text))
            except FeedbenchError as error:
                raise argparse.ArgumentTypeError(str(error)) from None
        return self.given[text]


class PytestBenchmarkAdapter:
    """Must be created before pytest-benchmark configures itself."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # pytest-benchmark would load its baseline now, before it is known which plugin compares.
        given = getattr(config.option, "benchmark_compare", None)
        self.compare: bool | str = given if isinstance(given, str) else bool(given)
        config.option.benchmark_compare = []

    @property
    def _session(self) -> Any:
        if not hasattr(self._config, "_benchmarksession"):
            raise FeedbenchError("feed needs pytest-benchmark's plugin. Load it with -p pytest_benchmark.plugin.")
        return self._config._benchmarksession

    def hand_back(self) -> None:
        """Lets pytest-benchmark compare, in a run that feedbench does not judge."""
        if self.compare and not self._session.compare:
            self._config.option.benchmark_compare = self._session.compare = self.compare
            self._session.handle_loading()

    def take_over(self, regressed: bool = False) -> None:
        """Stops pytest-benchmark from judging after the tests have run. It still shows its own results.

        It also saves them, unless they `regressed`: the next run might be compared with this one.
        """
        self._session.json = None
        if not (self._session.compare and self._session.benchmarks):  # Unless a test asked for `feed` only as it ran.
            self._session.compare_fail = None
        if regressed or not self._session.benchmarks:
            self._session.save = self._session.autosave = None
            if self.storage is None:
                with contextlib.suppress(OSError):  # It creates this folder in every run.
                    os.rmdir(self._session.storage.path)  # noqa: PTH106 - Its storage may be no folder.

    @property
    def storage(self) -> str | None:
        given = self._config.getoption("benchmark_storage", _DEFAULT_STORAGE)
        return None if given == _DEFAULT_STORAGE else given

    @property
    def stores_in_a_folder(self) -> bool:
        return isinstance(self._session.storage, FileStorage)

    @property
    def disabled(self) -> bool:
        """Whether benchmarks are disabled. Unlike pytest-benchmark's flag, xdist does not set this."""
        return self._session and self._config.option.benchmark_disable and not self._config.option.benchmark_enable

    @property
    def skipped(self) -> bool:
        return bool(self._session.skip)

    def time_limits(self) -> dict[str, float]:
        """The strictest of `--benchmark-compare-fail`, for each statistic that it names."""
        seen = self._config.pluginmanager.get_plugin(CompareFail.NAME)
        assert seen
        for text, check in seen.given.items():
            if not isinstance(check, PercentageRegressionCheck) or check.field not in CALL_TIMES:
                raise FeedbenchError(f"--benchmark-compare-fail={text}: times are judged as ratios. Write median:10%.")
        strictest_last = sorted(seen.given.values(), key=lambda check: -check.threshold)
        return {check.field: check.threshold / 100 for check in strictest_last}

    @staticmethod
    def statistics_of(item: pytest.Item) -> dict[str, float] | None:
        """What the test's `benchmark` fixture has measured, if anything."""
        fixture: Any = getattr(item, "funcargs", {}).get("benchmark")
        if not getattr(fixture, "stats", None) or fixture.has_error:
            return None
        return {statistic: float(getattr(fixture.stats.stats, statistic)) for statistic in CALL_TIMES}

    def saved_benchmarks(self, since: str | None) -> dict[str, tuple[str, dict[str, float]]]:
        """Returns, by node id, the name and statistics of a run that pytest-benchmark saved.

        This is the first run at or after `since`, or else the newest, so a nightly autosave does not change it.
        """
        saved = []
        for path in self._session.storage.query("[0-9][0-9][0-9][0-9]_") if self.stores_in_a_folder else ():
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # Its CLI reports damaged files.
                if holds_a_run(path):
                    continue
                data = json.loads(path.read_bytes())
                rows = {row["fullname"]: row["stats"] for row in data["benchmarks"]}
                saved.append({name: (path.stem, {key: float(rows[name][key]) for key in CALL_TIMES}) for name in rows})
                if since and data["datetime"] >= since:
                    break
        return saved[-1] if saved else {}

    @staticmethod
    def count_as_benchmark(item: pytest.Item) -> None:
        item.own_markers[:] = [mark for mark in item.own_markers if _ONLY not in mark.kwargs.get("reason", "")]

    def own_benchmarks(self) -> list[Any]:
        """The results of the `benchmark` fixture, as strict JSON."""
        rows = [bench.as_dict(include_data=True) for bench in self._session.benchmarks if bench and not bench.has_error]
        return json.loads(safe_dumps(rows), parse_constant=lambda _: None)

    def write_histograms(self, benchmarks: list[dict[str, Any]]) -> list[Path]:
        if not self._session.histogram:
            return []
        from pytest_benchmark.histogram import make_histogram

        groups: dict[str | None, list[dict[str, Any]]] = {}
        for bench in sorted(benchmarks, key=lambda bench: bench["stats"]["median"]):
            row = {**bench["stats"], "name": bench["name"], "fullname": bench["fullname"], "path": None}
            groups.setdefault(bench["group"], []).append(row)
        prefix = self._session.histogram
        return [make_histogram(prefix, group, rows, *time_unit(rows[0]["min"])) for group, rows in groups.items()]
