"""The settings for measuring."""

from dataclasses import dataclass, field
from pathlib import Path

from feedbench.model.runs import Suite
from feedbench.process.worker_handle import Timeout


@dataclass(frozen=True, kw_only=True)
class MeasureOptions:
    project: Path
    suite: Suite = field(default_factory=Suite)
    require: frozenset[str] = frozenset()
    timeout: Timeout = field(default_factory=Timeout)
    read_budget_s: float | None = None
