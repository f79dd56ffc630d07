"""The rules that need no confidence interval. The table of metrics says which rule judges which metric."""

from dataclasses import replace

from feedbench.compare.judge.pairs import Comparison
from feedbench.compare.judge.work import variation_share
from feedbench.model.metrics import METRICS
from feedbench.model.reading import Measured
from feedbench.model.verdict import Verdict

SCALAR_BYTES, SCALAR_BYTES_PER_STEP = 1024, 128
"""Shapes, counters and handles are transferred too. On real GPUs they have been seen to take up to 112 bytes."""
READ_AHEAD_BATCHES, READ_AHEAD_SHARE = 4, 0.25
"""The slack in bytes for a device prefetch: this many batches, but at most this share of an epoch."""
UTIL_SLACK_POINTS = 5.0
"""NVML gives whole percents of a period of up to a second, so a window holds few independent values."""

_AGAIN = "the processes disagree; run this case again with more --feedbench-processes"


def judge_bytes(pair: Comparison) -> Verdict:
    old, before, now = pair.old, pair.before.value, pair.now.value
    slack = variation_share(old, pair.new, "payload_bytes") * before + pair.margin
    if pair.name != "payload_bytes":
        steps, payload = old.value("steps") or 1, old.value("payload_bytes") or 0
        slack += SCALAR_BYTES + SCALAR_BYTES_PER_STEP * steps
        if (old.value("on_device_fraction") or pair.new.value("on_device_fraction")) and before > payload / 2:
            # A device prefetch may copy a few batches before or after the end of an epoch.
            slack += payload * min(READ_AHEAD_BATCHES / steps, READ_AHEAD_SHARE)
    worse = now > (before * (1 + pair.limit) + slack) * pair.growth
    return replace(pair.verdict(worse, before > now * (1 + pair.limit) + slack), basis="exact")


def judge_placement(pair: Comparison) -> Verdict:
    before, now, kept = pair.before.value, pair.now.value, 1 - pair.limit
    return replace(pair.verdict(now < before * kept, now * kept > before), basis="exact")


def judge_call(pair: Comparison) -> Verdict:
    """The rule of pytest-benchmark's `--benchmark-compare-fail`."""
    before, now, allowed = pair.before.value, pair.now.value, 1 + pair.limit
    return pair.verdict(now > before * allowed, before > now * allowed)


def judge_per_process(pair: Comparison) -> Verdict:
    """Each process gives one value, and a change counts only if every process shows it."""
    metric, before, now = METRICS[pair.name], pair.before, pair.now
    payload, steps = pair.old.value("payload_bytes") or 0, pair.old.value("steps") or 1
    slack = metric.slack + metric.slack_batches * payload / steps + max(before.margin or 0.0, now.margin or 0.0)
    worse = now.value > before.value * (1 + pair.limit) * pair.growth + slack
    better = before.value > now.value * (1 + pair.limit) + slack and min(_values(before)) > max(_values(now)) + slack
    return _if_all_agree(pair.verdict(worse, better), min(_values(now)) > max(_values(before)) * pair.growth + slack)


def judge_utilisation(pair: Comparison, epoch: Verdict | None) -> Verdict:
    before, now, kept = pair.before, pair.now, 1 - pair.limit
    worse = now.value < before.value * kept and before.value - now.value > UTIL_SLACK_POINTS
    if worse and epoch and _faster(epoch):
        return replace(pair.verdict(False, False), note="lower, but the epoch got faster")
    better = now.value * kept > before.value and min(_values(now)) > max(_values(before)) + UTIL_SLACK_POINTS
    return _if_all_agree(pair.verdict(worse, better), max(_values(now)) < min(_values(before)) - UTIL_SLACK_POINTS)


def _faster(epoch: Verdict) -> bool:
    if epoch.ratio is None or epoch.high is None:
        return False
    return epoch.high < 1 or epoch.ratio * (1 + (epoch.limit or 0)) < 1


def _values(reading: Measured) -> tuple[float, ...]:
    return reading.samples or (reading.value,)


def _if_all_agree(verdict: Verdict, all_worse: bool) -> Verdict:
    return replace(verdict, outcome="inconclusive", note=_AGAIN) if verdict.fails and not all_worse else verdict
