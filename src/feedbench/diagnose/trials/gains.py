"""The speed-up and the costs of a fix that was measured interleaved with the original."""

import math

from feedbench.compare.stats.estimate import Estimate
from feedbench.compare.stats.log_times import levels
from feedbench.diagnose.rewrites.fix import Fix
from feedbench.model.findings import Remedy
from feedbench.model.runs import Case

_ALPHA = 0.05
_MIN_SPEEDUP = 1.05


def first_round_speedup(original: Case, fixed: Case) -> float:
    return math.exp(levels(original, "epoch_s")[0] - levels(fixed, "epoch_s")[0])


def remedy_from(fix: Fix, original: Case, fixed: Case, speedup: Estimate | None) -> Remedy:
    ratio = speedup.ratio if speedup else first_round_speedup(original, fixed)
    low, high = speedup.interval(_ALPHA) if speedup else (None, None)
    is_faster = low is not None and low > 1 and ratio >= _MIN_SPEEDUP
    saves_memory = bool(fix.saved_bytes) and ratio * _MIN_SPEEDUP >= 1 and (high or 0) >= 1
    extra_first_s = _extra(original, fixed, "setup_s", "first_epoch_s")
    epoch_s, break_even = original.value("epoch_s"), None
    if is_faster and epoch_s and extra_first_s is not None:
        break_even = 1 + math.ceil(max(0.0, extra_first_s) / (epoch_s - epoch_s / ratio))
    copied, memory = fixed.value("h2d_bytes"), _extra(original, fixed, "peak_rss_bytes", "peak_device_bytes")
    return Remedy(
        fix.name,
        fix.lines,
        reason=None if speedup else "It was measured in one round only, which gives no confidence interval.",
        helps=is_faster or saves_memory,
        speedup=ratio,
        low=low,
        high=high,
        h2d_bytes=None if copied is None else round(copied),
        extra_memory_bytes=None if memory is None else round(memory),
        extra_first_epoch_s=extra_first_s,
        break_even_epochs=break_even,
        assumptions=fix.assumptions,
        is_new_order=fix.is_new_order,
        stores=fix.stores,
        is_patch=bool(fix.patched),
        ran_as_patch=fix.is_timed_as_patch,
    )


def work_difference(original: Case, fixed: Case) -> str | None:
    """Describes how the fix changed the examples or steps. Counts that vary, as after a random filter, are skipped."""
    for name in ("examples", "steps"):
        before, now = original.value(name), fixed.value(name)
        differs = abs((before or 0) - (now or 0)) > original.margin(name) + fixed.margin(name)
        if differs and not getattr(original.readings[name], "samples", ()):
            return f"it trained on {now:,.0f} {name} an epoch where the original has {before:,.0f}"
    return None


def _extra(original: Case, fixed: Case, *names: str) -> float | None:
    pairs = [(original.value(name), fixed.value(name)) for name in names]
    known = [now - before for before, now in pairs if before is not None and now is not None]
    return sum(known) if known else None
