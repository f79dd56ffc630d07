"""What a run was asked to do."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from feedbench.core.pipeline import READ_BUDGET_S
from feedbench.core.run import Suite
from feedbench.core.side import Side
from feedbench.judge.limits import Limit
from feedbench.measure.worker import Timeout

REQUIRABLE = ("baseline", "gpu", "dali", "verdict")
SUSPECTS_BUDGET_S = 180.0
TURNS_BUDGET_S = 50.0


@dataclass(frozen=True)
class Settings:
    storage: Path
    project: Path
    suite: Suite = field(default_factory=Suite)
    python: str = sys.executable
    compare: bool = False
    against: str | None = None
    """A saved run to judge against in place of the baseline."""
    save: str | None = None
    autosave: bool = False
    disabled: bool = False
    require: frozenset[str] = frozenset()
    fail_on: frozenset[str] = frozenset()
    limits: tuple[Limit, ...] = ()
    processes: int | None = None
    budget_s: float | None = None
    """For all suspects together, or in `versus` for each case."""
    timeout: Timeout = field(default_factory=Timeout)
    read_budget_s: float = READ_BUDGET_S
    confirm: bool = False
    captures: Path | None = None
    shard: tuple[int, int] | None = None
    json: Path | None = None
    benchmark_json: Path | None = None
    sides: tuple[Side, ...] = ()
    """Set by `versus` and `bisect`."""

    @property
    def judge(self) -> bool:
        """Whether the run is held against a stored one. Saving under a name always judges first."""
        return (self.compare or self.save is not None) and not self.sides
