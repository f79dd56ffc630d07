"""Utilisation and memory. Each process gives one figure, and a change counts only if every process shows it."""

from dataclasses import replace

from feedbench.core.reading import Measured
from feedbench.core.run import Case
from feedbench.core.verdict import Basis, Outcome, Verdict
from feedbench.judge.pairs import ratio_of

MEMORY_SLACK_BYTES, MEMORY_SLACK_BATCHES = 48 * 2**20, 4
"""Allocators keep freed blocks, and an autotuned buffer grows with the machine's mood."""
GROWTH_SLACK_BYTES = 4 * 2**20
"""Per epoch."""
UTIL_SLACK_POINTS = 5.0
"""NVML gives whole percents of a period of up to a second, so a window holds few independent values."""

_AGAIN = "the processes disagree; run this case again with more --feedbench-processes"


def judge_memory(
    old: Case, name: str, before: Measured, now: Measured, limit: float, basis: Basis, growth: float
) -> Verdict:
    batch = (old.value("payload_bytes") or 0) / (old.value("steps") or 1)
    slack = (
        GROWTH_SLACK_BYTES + batch if name == "rss_growth_bytes" else MEMORY_SLACK_BYTES + MEMORY_SLACK_BATCHES * batch
    )
    outcome: Outcome = "unchanged"
    if now.value > before.value * (1 + limit) * growth + slack:
        outcome = "regressed" if min(_each(now)) > max(_each(before)) * growth + slack else "inconclusive"
    elif before.value > now.value * (1 + limit) + slack and min(_each(before)) > max(_each(now)) + slack:
        outcome = "improved"
    return _verdict(outcome, before, now, limit, basis)


def judge_utilisation(before: Measured, now: Measured, limit: float, basis: Basis, epoch: Verdict | None) -> Verdict:
    outcome: Outcome = "unchanged"
    if now.value < before.value * (1 - limit) and before.value - now.value > UTIL_SLACK_POINTS:
        if epoch and _faster(epoch):
            verdict = _verdict("unchanged", before, now, limit, basis)
            return replace(verdict, low=None, high=None, note="lower, but the epoch got faster")
        outcome = "regressed" if max(_each(now)) < min(_each(before)) - UTIL_SLACK_POINTS else "inconclusive"
    elif now.value * (1 - limit) > before.value and min(_each(now)) > max(_each(before)) + UTIL_SLACK_POINTS:
        outcome = "improved"
    return _verdict(outcome, before, now, limit, basis)


def _faster(epoch: Verdict) -> bool:
    if epoch.ratio is None or epoch.high is None:
        return False
    return epoch.high < 1 or epoch.ratio * (1 + (epoch.limit or 0)) < 1


def _each(reading: Measured) -> tuple[float, ...]:
    return reading.samples or (reading.value,)


def _verdict(outcome: Outcome, before: Measured, now: Measured, limit: float, basis: Basis) -> Verdict:
    note = _AGAIN if outcome == "inconclusive" else None
    return Verdict(outcome, before.value, now.value, ratio_of(before, now), limit=limit, basis=basis, note=note)
