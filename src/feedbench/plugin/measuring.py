"""The half of the plugin that lives where tests run: it measures their cases, fails them, and fills their reports."""

import contextlib
import signal
import sys
import threading
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from feedbench.core.errors import FeedbenchError
from feedbench.core.run import Case
from feedbench.core.say import Say
from feedbench.gate.outcome import failures_of
from feedbench.gate.request import Request, project_of
from feedbench.gate.stored import StoredGate
from feedbench.gate.versus import VersusGate
from feedbench.measure.share import take_share
from feedbench.plugin.dormant import uses_feed
from feedbench.plugin.feed import Feed, blank_case
from feedbench.plugin.selection import covered
from feedbench.plugin.settings import settings_from
from feedbench.plugin.slots import SLOT
from feedbench.plugin.stock import Stock
from feedbench.report.text import gist
from feedbench.report.verdicts import failure_message
from feedbench.store.document import case_to_json, to_document

_ONLY_VERDICTS = pytest.StashKey[bool]()
_TENSORFLOW_HERE = (
    "A test module imported TensorFlow into pytest's own process, where it may hold GPU memory and run threads while "
    'workers are timed. Import it inside the function, or name the function as "file.py:function".'
)


class Measuring:
    def __init__(self, config: pytest.Config, stock: Stock, cases: int, left_out: list[Path | pytest.Item]) -> None:
        self.say: Say = lambda text: None
        self._config = config
        self._stock = stock
        self._cases = cases
        self._left_out = left_out
        self._gate: StoredGate | VersusGate | None = None
        self._opening: dict[str, Any] = {}
        self._opening_sent = False
        self._feeds: dict[pytest.Item, Feed] = {}
        self._owners: dict[str, str] = {}
        self._cleanup = contextlib.ExitStack()

    def begin(self, items: Sequence[pytest.Item]) -> None:
        if self._opening:
            return
        self._opening = {"tests": len(items)}
        try:
            self._open(project_of(items[0].path if items else self._config.rootpath))
        except FeedbenchError as error:
            self._opening["error"] = str(error)

    def opening(self) -> dict[str, Any]:
        """What the recording half needs besides the cases: the run's header, or why there will be no run."""
        self._opening_sent = True
        return self._opening

    def close(self) -> None:
        self._cleanup.close()

    def feed_for(self, item: pytest.Item) -> Feed:
        if self._stock.skipped:
            pytest.skip("--benchmark-skip was given")
        self.begin([item])
        if self._gate is None:
            pytest.fail(self._opening["error"], pytrace=False)
        if item in self._feeds:  # A plugin is running the test again.
            self._owners = {case: test for case, test in self._owners.items() if test != blank_case(item).test}
        self._feeds[item] = Feed(item, self._gate.bench.settings.suite, self._measure)
        return self._feeds[item]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            yield
        except pytest.skip.Exception:
            if not self._failures(item):  # A skip for an absent reading must not hide a regression.
                raise
        except Exception as error:
            if failures := self._failures(item):
                item.add_report_section("call", "verdicts", failures)
                if sys.version_info >= (3, 11):
                    error.add_note(failures)
            raise
        finally:
            logs = self._gate.bench.logs if self._gate else []
            while logs:
                item.add_report_section("call", "worker log", logs.pop(0))
        if failures := self._failures(item):
            verdicts = "\n".join(filter(None, map(failure_message, self._feeds[item]._cases)))
            item.stash[_ONLY_VERDICTS] = failures == verdicts
            pytest.fail(failures, pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        parcel: dict[str, Any] = {} if self._opening_sent else {"opening": self.opening()}
        last_phase = call.when == "call" or (call.when == "setup" and call.excinfo)
        if last_phase and (uses_feed(item) or item in self._feeds):
            cases = self._feeds[item]._cases if item in self._feeds else []
            if call.excinfo and not cases:
                reason = gist(str(call.excinfo.value) or call.excinfo.typename)
                cases = [replace(blank_case(item), status="skipped" if report.skipped else "failed", reason=reason)]
            parcel |= {"cases": list(map(case_to_json, cases)), "test": blank_case(item).test}
            parcel["only_verdicts"] = item.stash.get(_ONLY_VERDICTS, False)
        if parcel:
            report.feedbench = parcel
        return report

    def _open(self, project: Path) -> None:
        settings = settings_from(self._config, self._stock, project)
        if shared := getattr(self._config, "workerinput", None):
            take_share(shared[SLOT], shared["workercount"], settings.suite.devices)
        if threading.current_thread() is threading.main_thread():
            # A CI runner cancels with SIGTERM; unwinding as for Ctrl-C removes workers and temporary data.
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            self._cleanup.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        gate = (VersusGate if settings.sides else StoredGate)(settings, self._cases, lambda text: self.say(text))
        self._cleanup.callback(gate.bench.lab.close)
        gate.open()
        header = replace(
            gate.header,
            covers=covered(self._config, self._left_out),
            shard=settings.shard,
            notes=(*gate.header.notes, *([_TENSORFLOW_HERE] if "tensorflow" in sys.modules else [])),
        )
        self._opening["header"] = to_document(header)
        self._gate = gate

    def _measure(self, request: Request) -> list[Case]:
        __tracebackhide__ = True
        assert self._gate
        case = request.case
        if owner := self._owners.get(case.id):
            where = "this test" if owner == case.test else owner
            pytest.fail(f"feed: {where} has a case {case.id!r} already. Give each call its own name=.", pytrace=False)
        self._owners[case.id] = case.test
        return self._gate.measure(request)

    def _failures(self, item: pytest.Item) -> str:
        if self._gate is None or item not in self._feeds:
            return ""
        return "\n".join(
            line for case in self._feeds[item]._cases for line in failures_of(case, self._gate.bench.settings)
        )
