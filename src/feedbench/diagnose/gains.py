"""What a remedy gained and what it cost, from processes that took turns with the original."""

import math
from collections.abc import Sequence
from statistics import fmean

from feedbench.compare.judge.times import Estimate
from feedbench.compare.stats.log_times import levels, squares
from feedbench.diagnose.fixes import Plan
from feedbench.model.findings import Remedy
from feedbench.model.runs import Case

_ALPHA = 0.05
_LEAST_GAIN = 1.05


def speedups(original: Case, remedied: Sequence[Case]) -> list[Estimate | None]:
    """The nth sample of every case is from the nth round, and a case may have left after any round.

    Two or three rounds say little about one remedy's noise. So it is pooled, as in a randomised block design, over
    the cases that stayed to the end; a remedy that scattered more than that keeps its own. None after a single round.
    """
    base = levels(original, "epoch_s")
    rows = [levels(case, "epoch_s") for case in remedied]
    rounds = max(map(len, rows), default=0)
    if rounds < 2:
        return [None] * len(rows)
    block = [base[:rounds], *(row for row in rows if len(row) == rounds)]
    moods = [fmean(column) for column in zip(*block, strict=True)]
    dof = (len(block) - 1) * (rounds - 1)
    residual = sum(squares([level - mood for level, mood in zip(row, moods, strict=True)]) for row in block)
    found: list[Estimate | None] = []
    for row in rows:
        gains = [before - now for before, now in zip(base, row, strict=False)]
        variance = max(2 * residual / dof, squares(gains) / max(1, len(gains) - 1))
        found.append(Estimate(fmean(gains), math.sqrt(variance / len(gains)), dof))
    return found


def lone_speedup(original: Case, remedied: Case) -> float:
    """From the first round alone."""
    return math.exp(levels(original, "epoch_s")[0] - levels(remedied, "epoch_s")[0])


def remedy_from(plan: Plan, original: Case, remedied: Case, speedup: Estimate | None) -> Remedy:
    ratio = speedup.ratio if speedup else lone_speedup(original, remedied)
    low, high = speedup.interval(_ALPHA) if speedup else (None, None)
    helps = low is not None and low > 1 and ratio >= _LEAST_GAIN
    extra_first_s = _extra(original, remedied, "setup_s", "first_epoch_s")
    epoch_s, break_even = original.value("epoch_s"), None
    if helps and epoch_s and extra_first_s is not None:
        break_even = 1 + math.ceil(max(0.0, extra_first_s) / (epoch_s - epoch_s / ratio))
    copied, memory = remedied.value("h2d_bytes"), _extra(original, remedied, "peak_rss_bytes", "peak_device_bytes")
    return Remedy(
        plan.name,
        plan.lines,
        reason=None if speedup else "There was time for one round only, which gives no confidence interval.",
        helps=helps,
        speedup=ratio,
        low=low,
        high=high,
        h2d_bytes=None if copied is None else round(copied),
        extra_memory_bytes=None if memory is None else round(memory),
        extra_first_epoch_s=extra_first_s,
        break_even_epochs=break_even,
    )


def other_work(original: Case, remedied: Case) -> str | None:
    """Counts that vary by themselves, as after a random filter, cannot be held against each other."""
    for name in ("examples", "steps"):
        before, now = original.value(name), remedied.value(name)
        if before != now and not getattr(original.readings[name], "samples", ()):
            return f"it trained on {now:,.0f} {name} an epoch where the original has {before:,.0f}"
    return None


def _extra(original: Case, remedied: Case, *names: str) -> float | None:
    pairs = [(original.value(name), remedied.value(name)) for name in names]
    known = [now - before for before, now in pairs if before is not None and now is not None]
    return sum(known) if known else None
