"""Decides whether a bisection candidate has the regression seen between GOOD and BAD."""

import math

from feedbench.compare.binary_search import Answer
from feedbench.model.metrics import TIMES
from feedbench.model.runs import Run
from feedbench.model.verdict import COMPARED, Verdict

Symptoms = dict[tuple[str, str], Verdict]
"""Failing verdicts, by case id and metric."""

_LEAST_SHARE = 0.25
"""A candidate with less than this share of the slowdown (log scale) has a different regression."""


def symptoms_of(run: Run) -> Symptoms:
    return {(case.id, name): each for case in run.cases for name, each in case.verdicts.items() if each.fails}


def is_clear(run: Run) -> bool:
    """Whether the run shows that its sides do not differ. An inconclusive run does not."""
    verdicts = [(name, verdict.outcome) for case in run.cases for name, verdict in case.verdicts.items()]
    timed = any(name == "epoch_s" and outcome in COMPARED for name, outcome in verdicts)
    return timed and not run.red and all(outcome != "inconclusive" for _, outcome in verdicts)


def answer(symptoms: Symptoms, run: Run) -> Answer:
    """Classifies a candidate from `run`, which compares it with GOOD."""
    verdicts = {(case.id, name): each for case in run.cases for name, each in case.verdicts.items()}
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
