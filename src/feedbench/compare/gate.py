"""What the plugin needs from a way of judging cases: against a saved baseline, or against other sides."""

from feedbench.compare.against_baseline import BaselineGate
from feedbench.compare.interleaved import AddFindings
from feedbench.compare.settings import Settings
from feedbench.compare.versus import VersusGate
from feedbench.model.progress import ProgressCallback
from feedbench.process.pool import WorkerPool

Gate = BaselineGate | VersusGate
"""Both have a `reference`, which is the saved run that cases are judged against, if there is one."""


def gate_for(
    pool: WorkerPool, settings: Settings, cases: int, say: ProgressCallback, add_findings: AddFindings
) -> Gate:
    if settings.has_sides:
        return VersusGate(pool, settings, cases, say, add_findings)
    return BaselineGate(pool, settings, cases, say, add_findings)
