"""Runs where tests run: measures their cases, fails the tests, and attaches the cases to their reports."""

import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import pytest

from feedbench.compare.gate import Gate, gate_for
from feedbench.compare.ordinary_benchmarks import judged_by_own_run, with_statistics
from feedbench.compare.outcome import objections_to
from feedbench.compare.settings import Settings
from feedbench.diagnose.in_tests import findings_of
from feedbench.measure.request import Request
from feedbench.measure.share import take_share
from feedbench.model.codec import encode
from feedbench.model.errors import FeedbenchError, describe_unexpected
from feedbench.model.layout import project_of
from feedbench.model.problem import Objection
from feedbench.model.progress import ProgressCallback, debug_log
from feedbench.model.runs import Case, Run
from feedbench.plugin.collection import Uncollected, uses_benchmark, uses_feed
from feedbench.plugin.feed import Feed, blank_case, request_of
from feedbench.plugin.payload import MeasuredTest, ReportPayload, RunOpening
from feedbench.plugin.pytest_benchmark_compat import PytestBenchmarkAdapter
from feedbench.plugin.selection import built_in_case, covered, skipped_modules
from feedbench.plugin.settings import settings_from
from feedbench.plugin.slots import SLOT
from feedbench.process.pool import WorkerPool
from feedbench.process.system import require_linux
from feedbench.report.text import gist
from feedbench.report.verdicts import failure_message
from feedbench.store.document import case_to_json, to_document
from feedbench.store.hiding import secrets_in
from feedbench.store.redaction import texts_of
from feedbench.store.secret_values import Secrets, secrets_of_environment, secrets_of_job, secrets_of_params

_OBJECTIONS = pytest.StashKey[list[Objection]]()
"""The objections that failed an otherwise passing test."""
_IMPORT_WARNING = (
    "A test module imported TensorFlow into pytest's own process, where it may hold GPU memory and run threads while "
    'workers are timed. Import it inside the function, or name the function as "file.py:function".'
)


class RunnerPlugin:
    def __init__(
        self, config: pytest.Config, adapter: PytestBenchmarkAdapter, cases: int, uncollected: Uncollected
    ) -> None:
        self.say: ProgressCallback = lambda text: None
        self.secrets = secrets_of_environment(os.environ)
        """Of every job that this process has started."""
        self._config = config
        self._adapter = adapter
        self._cases = cases
        self._uncollected = uncollected
        self._gate: Gate | None = None
        self._opening: RunOpening | None = None
        self._opening_sent = False
        self._measured: dict[pytest.Item, list[Case]] = {}
        """The cases of the running test."""
        self._owners: dict[str, str] = {}
        self._unexpected = False
        self._cleanup = contextlib.ExitStack()
        config.add_cleanup(self._cleanup.close)

    def begin(self, items: Sequence[pytest.Item]) -> None:
        if self._opening:
            return
        self._opening = RunOpening(len(items))
        try:
            settings = settings_from(
                self._config, self._adapter, project_of(items[0].path if items else self._config.rootpath)
            )
            if not self._adapter.skipped:
                self._opening = RunOpening(len(items), to_document(self._open(settings)))
        except FeedbenchError as error:
            self._opening = RunOpening(len(items), error=str(error))

    def give_head_start(self, items: Sequence[pytest.Item]) -> None:
        """Call this only where this process runs all of `items`, which an xdist worker does not."""
        if self._gate:
            suite = self._gate.settings.suite
            cases = [(item, built_in_case(item)) for item in items if not item.get_closest_marker("skip")]
            self._gate.start([request_of(item, case.request(suite)) for item, case in cases if case])

    def unfinished(self) -> list[Case]:
        """What has been measured of the tests that were not reported, as after Ctrl-C."""
        measuring = self._gate.so_far() if self._gate else []
        return [*(case for cases in self._measured.values() for case in cases), *measuring]

    def opening(self) -> RunOpening:
        """Returns the run's header for the reporter, or why there will be no run."""
        self._opening_sent = True
        assert self._opening
        return self._opening

    def feed_for(self, item: pytest.Item) -> Feed:
        if self._adapter.skipped:
            pytest.skip("--benchmark-skip was given")
        self.begin([item])
        if self._gate is None:
            pytest.fail(str(self._opening and self._opening.error), pytrace=False)
        test = blank_case(item).test  # A plugin may be running the test again.
        self._owners = {case: owner for case, owner in self._owners.items() if owner != test}
        self._measured[item] = []
        return Feed(item, self._gate.settings.suite, lambda request: self._measure(item, request))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        item.stash[_OBJECTIONS] = []
        try:
            try:
                yield
            finally:
                self._judge_benchmark(item)
        except pytest.skip.Exception:
            if not self._objections(item):  # A skip for an absent metric must not hide a regression.
                raise
        except Exception as error:
            if objections := self._objections(item):
                item.add_report_section("call", "verdicts", failures := _message(objections))
                if sys.version_info >= (3, 11):
                    error.add_note(failures)
            raise
        finally:
            logs = self._gate.runner.logs if self._gate else []
            while logs:
                item.add_report_section("call", "worker log", logs.pop(0))
        if objections := self._objections(item):
            item.stash[_OBJECTIONS] = [objection for _, of_case in objections for objection in of_case]
            pytest.fail(_message(objections), pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        payload = ReportPayload(None if self._opening_sent else self.opening())
        last_phase = call.when == "call" or (call.when == "setup" and call.excinfo)
        if last_phase and (uses_feed(item) or item in self._measured or self._records_benchmark(item)):
            cases, test = self._cases_of(item, call, report), blank_case(item).test
            feeds = uses_feed(item) or any(case.kind == "feed" for case in cases)
            only_red = {objection.kind for objection in item.stash.get(_OBJECTIONS, [])} == {"red"}
            shown = self._secrets_shown(item, cases)
            measured = MeasuredTest(test, tuple(map(case_to_json, cases)), feeds, only_red, self._unexpected, shown)
            payload = replace(payload, measured=measured)
        if payload.opening or payload.measured:
            report.feedbench = encode(payload)
        return report

    def _secrets_shown(self, item: pytest.Item, cases: Sequence[Case]) -> Secrets:
        params = secrets_of_params(item.callspec.params if hasattr(item, "callspec") else {})
        known = self.secrets | secrets_of_environment(os.environ) | Secrets(params.likely)
        return secrets_in("\n".join(texts_of(cases)), known)

    def _cases_of(self, item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport) -> list[Case]:
        feeds = uses_feed(item) or not uses_benchmark(item)
        cases = self._measured.pop(item, [])
        if call.excinfo and not cases:
            reason = gist(str(call.excinfo.value) or call.excinfo.typename)
            blank = blank_case(item) if feeds else _blank_benchmark(item)
            cases = [replace(blank, status="skipped" if report.skipped else "failed", reason=reason)]
        if not (report.skipped and hasattr(report, "wasxfail")):
            return cases
        # An xfail for an assertion does not excuse a regression.
        excused = bool(item.stash.get(_OBJECTIONS, []))
        return [replace(case, xfailed=excused or case.status == "failed") for case in cases]

    def _open(self, settings: Settings) -> Run:
        require_linux()
        if worker := getattr(self._config, "workerinput", None):
            take_share(worker[SLOT], worker["workercount"], settings.suite.devices)
        if threading.current_thread() is threading.main_thread():
            # A CI runner cancels with SIGTERM; unwinding as for Ctrl-C removes workers and temporary data.
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            self._cleanup.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        if self._config.option.verbose > 0:
            self._cleanup.enter_context(debug_log(lambda text: self.say(text)))
        pool = self._cleanup.enter_context(WorkerPool(settings.suite.devices, settings.timeout))
        gate = gate_for(
            pool, settings, self._cases, lambda text: self.say(text), functools.partial(findings_of, settings=settings)
        )
        opened = gate.open()
        header = replace(
            opened,
            cases=skipped_modules(self._config, self._uncollected, gate.reference.cases if gate.reference else {}),
            covers=covered(self._config, self._uncollected),
            shard=settings.shard,
            notes=(*opened.notes, *([_IMPORT_WARNING] if "tensorflow" in sys.modules else [])),
        )
        self._gate = gate
        return header

    def _measure(self, item: pytest.Item, request: Request) -> list[Case]:
        __tracebackhide__ = True
        assert self._gate
        case = request.case
        if item not in self._measured:
            pytest.fail(
                "feed: it was called after its test had ended, so no verdict could fail that test. Call it earlier.",
                pytrace=False,
            )
        if owner := self._owners.get(case.id):
            where = "this test" if owner == case.test else owner
            pytest.fail(f"feed: {where} has a case {case.id!r} already. Give each call its own name=.", pytrace=False)
        self._owners[case.id] = case.test
        if not request.built_in:
            self.secrets |= secrets_of_job(request.pipeline) | secrets_of_environment(os.environ)
        try:
            cases = self._gate.measure(request)
        except Exception as error:  # The user's code runs in workers, so this is a bug in feedbench.
            self._unexpected = True
            cases = [replace(case, status="failed", reason=describe_unexpected(error))]
        self._measured[item] += cases
        return cases

    def _records_benchmark(self, item: pytest.Item) -> bool:
        """Whether to record a `benchmark` test. Every shard runs these, but only the first records them."""
        if not (self._gate and uses_benchmark(item)):
            return False
        settings = self._gate.settings
        return not (settings.disabled or settings.has_sides) and (settings.shard is None or settings.shard[0] == 1)

    def _judge_benchmark(self, item: pytest.Item) -> None:
        if not (self._records_benchmark(item) and self._gate):
            return
        case, reference = _blank_benchmark(item), self._gate.reference
        if hasattr(self._config, "workerinput"):
            case = replace(case, status="skipped", reason="pytest-benchmark times nothing under xdist")
        elif statistics := self._adapter.statistics_of(item):
            case = self._gate.judged(with_statistics(case, statistics))
            if reference and case.id not in reference.cases and (saved := self._saved_benchmarks.get(item.nodeid)):
                case = judged_by_own_run(case, *saved, self._gate.settings.limits)
        else:
            return
        self._measured.setdefault(item, []).append(case)

    @functools.cached_property
    def _saved_benchmarks(self) -> dict[str, tuple[str, dict[str, float]]]:
        reference = self._gate.reference if self._gate else None
        if not reference or reference.kind == "other-hardware":
            return {}
        return self._adapter.saved_benchmarks(
            reference.run.started if reference.run and reference.kind != "first" else None
        )

    def _objections(self, item: pytest.Item) -> list[tuple[Case, tuple[Objection, ...]]]:
        cases, gate = self._measured.get(item, ()), self._gate
        return [(case, of_case) for case in cases if gate and (of_case := objections_to(case, gate.settings))]


def _message(objections: Sequence[tuple[Case, Sequence[Objection]]]) -> str:
    return "\n".join(failure_message(case, of_case) for case, of_case in objections)


def _blank_benchmark(item: pytest.Item) -> Case:
    case = blank_case(item)
    return replace(case, id=f"{case.id}::benchmark" if uses_feed(item) else case.id, kind="benchmark")
