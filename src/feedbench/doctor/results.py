"""The results of `feedbench doctor`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from feedbench.model.reading import Unavailable


@dataclass(frozen=True)
class SelfCheck:
    name: str
    outcome: Literal["right", "wrong", "not-checked"]
    detail: str
    """The observed and expected values, or why nothing was measured."""
    fix: str | None = None


@dataclass(frozen=True)
class Checkup:
    found: Mapping[str, str | Unavailable]
    """By component: tensorflow, device, driver, cupti, nvml, dali, workers."""
    checks: tuple[SelfCheck, ...]

    @property
    def red(self) -> bool:
        return any(check.outcome == "wrong" for check in self.checks)
