"""What the plugin needs from a way of judging cases: against a saved baseline, or against other sides."""

from collections.abc import Sequence
from typing import Protocol

from feedbench.compare.against_baseline import BaselineGate
from feedbench.compare.interleaved import AddFindings
from feedbench.compare.reference import Reference
from feedbench.compare.settings import Settings
from feedbench.compare.versus import VersusGate
from feedbench.measure.request import Request
from feedbench.measure.runner import Runner
from feedbench.model.progress import ProgressCallback
from feedbench.model.runs import Case, Run
from feedbench.process.pool import WorkerPool


class Gate(Protocol):
    settings: Settings
    runner: Runner
    reference: Reference | None
    """The saved run that cases are judged against, if there is one."""

    def open(self) -> Run:
        """Starts TensorFlow, and returns the run without its cases. Raises FeedbenchError before any measuring."""

    def start(self, requests: Sequence[Request]) -> None:
        """Announces cases that are known before their tests run."""

    def measure(self, request: Request) -> list[Case]:
        """One judged case for each side."""

    def judged(self, case: Case) -> Case:
        """For a case that was measured elsewhere, as by pytest-benchmark."""

    def so_far(self) -> list[Case]:
        """The cases that have timings, but whose tests have not ended."""


def gate_for(
    pool: WorkerPool, settings: Settings, cases: int, say: ProgressCallback, add_findings: AddFindings
) -> Gate:
    if settings.has_sides:
        return VersusGate(pool, settings, cases, say, add_findings)
    return BaselineGate(pool, settings, cases, say, add_findings)
