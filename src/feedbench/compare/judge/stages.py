"""Names the stages of a pipeline that were added, removed or got slower."""

from collections import Counter
from collections.abc import Iterable

from feedbench.model.runs import Case

_MOST_NAMED = 3
_LEAST_RATIO = 1.25
"""Stages are timed once and briefly, so a smaller change may be noise."""
_LEAST_SHARE = 0.3
"""A stage is said to be slower only if it explains this share of the slowdown."""
_DOMINANT_SHARE = 0.5
"""If no stage clearly grew, the slowest is named only if it takes this share of a step."""
_MORE_CALLS = 1.1
"""Python calls are named as a cause if they rose by more than this factor."""
_UNREMARKABLE = ("options", "assert_cardinality")


def changed_stages(old: Case, new: Case) -> list[str]:
    """The changes in how the dataset is built."""
    if not (old.structure and new.structure):
        return []
    before, now = ([name for name in case.structure if name not in _UNREMARKABLE] for case in (old, new))
    removed, added = Counter(before) - Counter(now), Counter(now) - Counter(before)
    changes = [_named(names.elements(), verb) for names, verb in ((removed, "removed"), (added, "added")) if names]
    if not changes and before != now:
        moved = [name for name, other in zip(reversed(now), reversed(before), strict=True) if name != other]
        changes.append(f"the order of stages changed to {', '.join(moved[: _MOST_NAMED + 1])}")
    return changes


def slower_stage(old: Case, new: Case, slowdown_s: float) -> list[str]:
    """The stage that explains a slowdown of that many seconds per step, or else the one that takes most of a step."""
    if not new.stages:
        return []
    before, now = _own_times(old), _own_times(new)
    name = max(now, key=lambda name: now[name] - before.get(name, 0.0))
    earlier_s, shown = before.get(name, 0.0), _with_source(new, name)
    grown = now[name] - earlier_s > _LEAST_SHARE * slowdown_s and now[name] > _LEAST_RATIO * earlier_s
    if old.stages and grown:
        if name not in before:
            return [f"the stage {shown} now runs after warm-up, and takes {_ms(now[name])} a step"]
        text = f"the stage {shown} got slower ({_ms(before[name])} -> {_ms(now[name])} a step"
        calls = [sum(stage.calls for stage in case.stages if stage.name == name) for case in (old, new)]
        more = calls[1] > _LEAST_RATIO * calls[0]
        return [text + (f", with {calls[0]:,.1f} -> {calls[1]:,.1f} calls)" if more else ")")]
    name, step_s = max(now, key=now.__getitem__), (new.value("epoch_s") or 0.0) / (new.value("steps") or 1)
    slowest = f"the slowest stage is {_with_source(new, name)} ({_ms(now[name])} a step)"
    return [slowest] if now[name] > _DOMINANT_SHARE * step_s else []


def _with_source(case: Case, name: str) -> str:
    source = max((stage for stage in case.stages if stage.name == name), key=lambda stage: stage.own_s).source
    return f"{name} at {source}" if source else name


def more_python(old: Case, new: Case) -> list[str]:
    before, now = old.value("python_calls"), new.value("python_calls")
    if before is None or now is None or now <= _MORE_CALLS * before:
        return []
    return [f"Python calls rose from {before:,.0f} to {now:,.0f} a step"]


def _own_times(case: Case) -> dict[str, float]:
    times: dict[str, float] = {}
    for stage in case.stages:
        times[stage.name] = times.get(stage.name, 0.0) + stage.own_s
    return times


def _named(names: Iterable[str], verb: str) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MOST_NAMED} more" if len(listed) > _MOST_NAMED else ""
    if len(listed) == 1:
        return f"the stage {listed[0]} was {verb}"
    return f"the stages {', '.join(listed[:_MOST_NAMED])}{more} were {verb}"


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{0 if seconds >= 0.01 else 2}f} ms"
