"""Whether a candidate of a bisection has the regression that its ends showed."""

import math
from typing import Literal

from feedbench.model.metrics import TIMES
from feedbench.model.runs import Run
from feedbench.model.verdict import COMPARED, Verdict

Symptoms = dict[tuple[str, str], Verdict]
"""By case and reading."""

_LEAST_SHARE = 0.25
"""Of the ends' slowdown, in logarithms. A smaller one on the way is another regression than the one that is sought."""


def symptoms_of(run: Run) -> Symptoms:
    return {(case.id, name): found for case in run.cases for name, found in case.verdicts.items() if found.fails}


def is_clear(run: Run) -> bool:
    """Whether it shows that its sides do not differ, as against failing to show that they do."""
    verdicts = [(name, found.outcome) for case in run.cases for name, found in case.verdicts.items()]
    timed = any(name == "epoch_s" and outcome in COMPARED for name, outcome in verdicts)
    return timed and not run.red and all(outcome != "inconclusive" for _, outcome in verdicts)


def answer(symptoms: Symptoms, run: Run) -> Literal["good", "bad", "skip"]:
    """`run` holds the good end and the candidate."""
    verdicts = {(case.id, name): found for case in run.cases for name, found in case.verdicts.items()}
    answers = {_answer(key[1], symptom, verdicts.get(key)) for key, symptom in symptoms.items()}
    return "bad" if "bad" in answers else "good" if "good" in answers and "unsure" not in answers else "skip"


def _answer(name: str, symptom: Verdict, seen: Verdict | None) -> str:
    if seen is None or seen.outcome in ("not-measured", "new"):
        return "unseen"
    if seen.outcome == "different-work" and symptom.outcome != seen.outcome:
        return "unseen"
    timed = name in TIMES and symptom.outcome == "regressed" and symptom.ratio and seen.ratio
    if timed and math.log(seen.ratio or 1) < _LEAST_SHARE * math.log(symptom.ratio or 1):
        return "good"
    return "bad" if seen.fails else "unsure" if seen.outcome == "inconclusive" else "good"
