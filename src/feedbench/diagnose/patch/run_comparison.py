"""Compares what the original and the patched program did when each ran to its end."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from feedbench.model.whole_run import Pass, Received, Use, WholeRun

_TOLERANCE = 1e-4
"""Of the largest number in a column. Another order of the same arithmetic rounds differently."""
_RESULT_TOLERANCE = 0.02
"""Training makes such rounding grow."""
_STANDARD_ERRORS = 5.0
"""By how much two runs may differ in the number of examples that change between epochs."""
_FEWEST_TO_SHUFFLE = 12
"""Fewer examples may come in the same order by chance."""


def difference(old: WholeRun, new: WholeRun, new_caches: int) -> str | None:
    """The first difference that chance cannot explain. `new_caches` are those that were sized."""
    if new.error and (new.error != old.error or len(new.uses) < len(old.uses)):
        return f"the patched program fails with {new.error} at {new.ended_at}"
    for before, now in zip(old.uses, new.uses, strict=False):
        where = f"{'the loop' if before.kind == 'loop' else before.kind} at {before.source}"
        if before.kind != now.kind or not before.data.keys() <= now.data.keys():
            return f"the patched program does not reach {where} in the same way"
        for name, data in before.data.items():
            if change := _data_difference(data, now.data[name], narrowed=before.kind == "fit" and name.startswith("x")):
                return f"{'the validation of ' * name.startswith('validation')}{where} would get {change}"
        for name in {**before.counts, **now.counts}:
            if (counts := (before.counts.get(name, 0), now.counts.get(name, 0)))[0] != counts[1]:
                return f"in {where}, {name} would go from {counts[0]:,} to {counts[1]:,}"
    if len(old.uses) != len(new.uses):
        return f"the patched program reads data {len(new.uses)} times, and the original {len(old.uses)} times"
    if new.frozen_stages > old.frozen_stages:
        return "a new cache would freeze a stage that is random or reads a variable"
    if new.caches - old.caches > new_caches:
        return "the patched program also caches other data, whose size is not known"
    return None


def changed_results(old: WholeRun, new: WholeRun) -> Iterator[tuple[int, str]]:
    """The place of each use with a result that differs, and its name, as far as both had the same data in order."""
    for place, (before, now) in enumerate(zip(old.uses, new.uses, strict=False)):
        if not _had_the_same_data(before, now):
            return
        yield from ((place, name) for name in before.results if not _has_result(now, name, before.results[name]))


def result_difference(old: WholeRun, new: WholeRun, by_other_chance: WholeRun) -> str | None:
    """A result counts only if the original also gives it with other random numbers."""
    for place, name in changed_results(old, new):
        use = old.uses[place]
        if place < len(by_other_chance.uses) and _has_result(
            by_other_chance.uses[place], name, use.results[name], 1e-6
        ):
            now = new.uses[place].results.get(name, math.nan)
            return f"in {use.kind} at {use.source}, {name} would go from {use.results[name]:.4g} to {now:.4g}"
    return None


def _has_result(use: Use, name: str, value: float, tolerance: float = _RESULT_TOLERANCE) -> bool:
    return math.isclose(use.results.get(name, math.nan), value, rel_tol=tolerance, abs_tol=tolerance / 100)


def _had_the_same_data(before: Use, now: Use) -> bool:
    return all(name in now.data and _same(data.first, now.data[name].first) for name, data in before.data.items())


def _data_difference(old: Received, new: Received, narrowed: bool) -> str | None:
    layouts = {each.layout.replace("float64", "float32") if narrowed else each.layout for each in (old, new)}
    if len(layouts) > 1 or len(old.first) != len(new.first):
        return "other columns or types"
    if old.length >= 0 and new.length != old.length:
        return f"{new.length:,} batches in place of {old.length:,}" if new.length >= 0 else "data of unknown length"
    lengths = {len(column) for column in (*old.first[:1], *old.second[:1])}
    if not old.first or len(lengths) > 1:  # It is empty, or a random filter decides how much it has.
        return None
    if _same(old.first, old.second):
        if old.sizes != new.sizes:
            return "other batch sizes"
        same = _same(old.first, new.first) and _same(old.first, new.second)
        return None if same else "other examples, or another order"
    if _same(new.first, new.second) and min(lengths) >= _FEWEST_TO_SHUFFLE:
        return "the same data in the same order in each epoch"
    in_order = [index for index in range(len(old.first)) if _same([old.first[index]], [old.second[index]])]
    if not all(_same([old.first[index]], [each[index]]) for index in in_order for each in (new.first, new.second)):
        return "another order"
    return _whole_pass_difference(old, new) if old.complete and new.complete else None


def _whole_pass_difference(old: Received, new: Received) -> str | None:
    fixed = [
        index for index in range(len(old.first)) if _same(*(_sorted(each, [index]) for each in (old.first, old.second)))
    ]
    if _same(*(_sorted(each, fixed) for each in (old.first, old.second))) and fixed:
        if sum(old.sizes) != sum(new.sizes) or max(old.sizes) != max(new.sizes):
            return "other batch sizes"
        if not all(_same(_sorted(old.first, fixed), _sorted(each, fixed)) for each in (new.first, new.second)):
            return "other examples"
    (before, count), (now, _) = _varied(old), _varied(new)
    share = (before + now) / (2 * count)
    if abs(before - now) > _STANDARD_ERRORS * math.sqrt(2 * count * share * (1 - share)) or (before > 5 and not now):
        return f"{now:,} examples that differ from epoch to epoch, in place of {before:,}"
    return None


def _varied(data: Received) -> tuple[int, int]:
    """How many examples of the second pass are not in the first, and how many it has."""
    first, second = (np.sum(each, axis=0) for each in (data.first, data.second))
    ordered = np.sort(first)
    places = np.clip(np.searchsorted(ordered, second), 1, len(ordered) - 1)
    nearest = np.minimum(np.abs(ordered[places] - second), np.abs(ordered[places - 1] - second))
    return int(np.sum(nearest > 1e-6 * np.abs(second))), len(second)


def _sorted(columns: Pass, chosen: Sequence[int]) -> list[Sequence[float]]:
    """The sum over the columns shows whether they still belong together."""
    return [sorted(map(sum, zip(*(columns[index] for index in chosen), strict=False)))]


def _same(first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]) -> bool:
    return len(first) == len(second) and all(
        len(a) == len(b) and np.allclose(a, b, rtol=0, atol=_TOLERANCE * np.max(np.abs(a), initial=0))
        for a, b in zip(first, second, strict=True)
    )
