"""Tests that use pytest-benchmark's own fixture. One process timed them, so there is a limit and no interval."""

from collections.abc import Mapping

from feedbench.core.catalogue import CALL_TIMES
from feedbench.core.run import Case
from feedbench.core.verdict import Outcome, Verdict
from feedbench.judge.pairs import comparable, ratio_of


def judge_calls(old: Case, new: Case, limits: Mapping[str, float]) -> dict[str, Verdict]:
    """Each statistic that has a limit, by the rule of `--benchmark-compare-fail`."""
    verdicts: dict[str, Verdict] = {}
    for name in (name for name in CALL_TIMES.values() if name in limits):
        pair = comparable(old, new, name)
        if not isinstance(pair, tuple):
            verdicts |= {name: pair} if pair else {}
            continue
        (before, now), limit = pair, limits[name]
        outcome: Outcome = "unchanged"
        if now.value > before.value * (1 + limit):
            outcome = "regressed"
        elif before.value > now.value * (1 + limit):
            outcome = "improved"
        verdicts[name] = Verdict(outcome, before.value, now.value, ratio_of(before, now), limit=limit, basis="stored")
    return verdicts
