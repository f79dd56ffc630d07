"""Readings that hold on any machine, and so are judged exactly: the bytes and the placement."""

from feedbench.core.reading import Measured
from feedbench.core.run import Case
from feedbench.core.verdict import Outcome, Verdict
from feedbench.judge.pairs import ratio_of
from feedbench.judge.work import scatter

SCALAR_BYTES, SCALAR_BYTES_PER_STEP = 1024, 128
"""Shapes, counters and handles cross too. On real GPUs they have been seen to take up to 112 bytes."""
READ_AHEAD_BATCHES, READ_AHEAD_SHARE = 4, 0.25


def judge_bytes(
    old: Case, new: Case, name: str, before: Measured, now: Measured, limit: float, growth: float
) -> Verdict:
    slack = scatter(old, new, "payload_bytes") * before.value
    if name != "payload_bytes":
        steps, payload = old.value("steps") or 1, old.value("payload_bytes") or 0
        slack += SCALAR_BYTES + SCALAR_BYTES_PER_STEP * steps
        if (old.value("on_device_fraction") or new.value("on_device_fraction")) and before.value > payload / 2:
            # A device prefetch may copy a few batches on either side of an epoch's edge.
            slack += payload * min(READ_AHEAD_BATCHES / steps, READ_AHEAD_SHARE)
    outcome: Outcome = "unchanged"
    if now.value > (before.value * (1 + limit) + slack) * growth:
        outcome = "regressed"
    elif before.value > now.value * (1 + limit) + slack:
        outcome = "improved"
    return Verdict(outcome, before.value, now.value, ratio_of(before, now), limit=limit, basis="exact")


def judge_placement(before: Measured, now: Measured, limit: float) -> Verdict:
    outcome: Outcome = "unchanged"
    if now.value < before.value * (1 - limit):
        outcome = "regressed"
    elif now.value * (1 - limit) > before.value:
        outcome = "improved"
    return Verdict(outcome, before.value, now.value, ratio_of(before, now), limit=limit, basis="exact")
