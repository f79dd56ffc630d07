"""Whether two values of a metric can be compared."""

from dataclasses import dataclass

from feedbench.model.reading import ESTIMATED, Measured, Unavailable
from feedbench.model.runs import Case
from feedbench.model.verdict import Basis, Outcome, Verdict


@dataclass(frozen=True)
class Comparison:
    """One metric of one case, in the baseline and in this run."""

    old: Case
    new: Case
    name: str
    before: Measured
    now: Measured
    limit: float
    basis: Basis
    growth: float = 1.0
    """The ratio that more data accounts for."""
    interim: bool = False
    """Whether more samples may follow."""

    @property
    def margin(self) -> float:
        """By how much the difference may be wrong because a value is an estimate."""
        return (self.before.margin or 0.0) + (self.now.margin or 0.0) / self.growth

    def verdict(self, worse: bool, better: bool) -> Verdict:
        outcome: Outcome = "regressed" if worse else "improved" if better else "unchanged"
        ratio = ratio_of(self.before, self.now)
        return Verdict(outcome, self.before.value, self.now.value, ratio, limit=self.limit, basis=self.basis)


def comparable(old: Case, new: Case, name: str) -> tuple[Measured, Measured] | Verdict | None:
    """Returns both values, or a verdict that says why not. None if neither case has the metric, as with no GPU."""
    before, now = old.readings.get(name), new.readings.get(name)
    if not isinstance(before, Measured):
        return Verdict("new", new=now.value) if isinstance(now, Measured) else None
    if not isinstance(now, Measured):
        return Verdict("not-measured", old=before.value, note=now.reason if isinstance(now, Unavailable) else None)
    if _method(before, name) != _method(now, name):
        methods = " and ".join(method or "real" for method in (before.method, now.method))
        return Verdict("not-measured", before.value, now.value, note=f"taken by different methods ({methods})")
    if (now.since or 0) > old.revision or (before.since or 0) > new.revision:
        note = "one run is from an earlier feedbench, which measured this wrongly; to judge it again: feedbench accept"
        return Verdict("not-measured", before.value, now.value, note=note)
    return before, now


def _method(reading: Measured, name: str) -> set[str]:
    """An estimated epoch is comparable with a whole one. A first epoch is not: its parts overlap in unknown ways."""
    return set((reading.method or "").split(", ")) - {"", *([] if name == "first_epoch_s" else [ESTIMATED])}


def ratio_of(before: Measured, now: Measured) -> float | None:
    return now.value / before.value if before.value else None
