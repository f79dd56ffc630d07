"""What a run was asked to do."""

import sys
from dataclasses import dataclass
from pathlib import Path

from feedbench.compare.judge.limits import Limit
from feedbench.measure.options import MeasureOptions
from feedbench.model.side import Side

REQUIRABLE = ("baseline", "gpu", "dali", "verdict")
SUSPECTS_BUDGET_S = 180.0
TURNS_BUDGET_S = 50.0


@dataclass(frozen=True, kw_only=True)
class Settings(MeasureOptions):
    storage: Path
    python: str = sys.executable
    compare: bool = False
    against: str | None = None
    """A saved run to judge against in place of the baseline."""
    save: str | None = None
    autosave: bool = False
    disabled: bool = False
    fail_on: frozenset[str] = frozenset()
    limits: tuple[Limit, ...] = ()
    processes: int | None = None
    budget_s: float | None = None
    """For all possible regressions together, or in `versus` for each case."""
    confirm: bool = False
    captures: Path | None = None
    shard: tuple[int, int] | None = None
    json: Path | None = None
    benchmark_json: Path | None = None
    sides: tuple[Side, ...] = ()
    """Set by `versus` and `bisect`."""

    @property
    def judge(self) -> bool:
        """Whether the run is compared with a saved one. Saving under a name always compares first."""
        return (self.compare or self.save is not None) and not self.sides
