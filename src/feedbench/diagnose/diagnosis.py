"""The result of `feedbench diagnose` for one pipeline."""

from dataclasses import dataclass

from feedbench.diagnose.breakdown import Breakdown
from feedbench.model.inspection import Stage
from feedbench.model.runs import Case, Run


@dataclass(frozen=True)
class Diagnosis:
    run: Run
    """Has one case, which holds the metrics, findings and fixes."""
    time: Breakdown | None
    stages: tuple[Stage, ...]
    has_model: bool
    step_time_s: float | None
    sampled: bool

    @property
    def case(self) -> Case:
        return self.run.cases[0]
