"""When more samples are worth taking. Verdicts are looked at only at fixed counts, which the intervals allow for."""

from feedbench.core.catalogue import TIMES
from feedbench.core.run import Case

TURN_LOOKS = (4, 6, 9, 13, 19, 28, 40)

_ENOUGH_PROCESSES, _MOST_PROCESSES = 8, 16
_BEYOND_DOUBT = 2.0
_NOISY = (*TIMES, "example_s", "rss_growth_bytes")


def is_suspect(case: Case) -> bool:
    """A stored regression is measured again too, since it may have been one bad minute."""
    few = len(case.samples) < _ENOUGH_PROCESSES
    slower = [v for name in _NOISY if (v := case.verdicts.get(name)) and v.outcome in ("regressed", "inconclusive")]
    if any(verdict.outcome == "regressed" for verdict in slower):
        return few and all((verdict.low or 0) < _BEYOND_DOUBT for verdict in slower)
    # Just past the limit, the baseline's own uncertainty would keep the verdict open whatever is added today.
    return any(few or (verdict.ratio or 0) > 1 + 1.5 * (verdict.limit or 0) for verdict in slower)


def most_processes(baseline: Case) -> int:
    """Beyond three times the baseline's, nearly all the uncertainty that is left is the baseline's own."""
    return min(max(3 * len(baseline.samples), _ENOUGH_PROCESSES), _MOST_PROCESSES)


def is_settled(case: Case) -> bool:
    """In turns: the epoch is clearly slower, or could not hide twice its limit and no other time is open."""
    epoch = case.verdicts.get("example_s") or case.verdicts.get("epoch_s")
    if epoch is None or epoch.high is None or epoch.outcome == "regressed":
        return True
    if any(verdict.outcome == "inconclusive" for name, verdict in case.verdicts.items() if name in TIMES):
        return False
    return epoch.high < 1 + 2 * (epoch.limit or 0)
