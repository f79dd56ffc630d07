"""The figures of the page. Lines differ in pattern and bars in shade, so none depends on colour."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from feedbench.model.runs import Case
from feedbench.report.html.canvas import GRID, INK, MARK, PALE, Canvas, Point
from feedbench.report.numbers import TIME_UNITS, unit_for
from feedbench.report.ranking import spread

Label = tuple[float, str]
"""Its place along an axis, from 0 to 1, and its text."""

_TIMELINE_ROWS = {"d2h": "D2H", "kernels": "kernels", "h2d": "H2D"}


@dataclass(frozen=True)
class Plot:
    svg: Markup
    x: Sequence[Label]
    y: Sequence[Label]
    flags: Sequence[Label] = ()
    """Above the plot."""


def epoch_bar(case: Case, longest_s: float) -> Markup:
    """A bar that is solid up to the model-only time, with a whisker over the range of the processes."""
    epoch_s, floor_s = case.value("epoch_s"), case.value("floor_s")
    if epoch_s is None:
        return Markup()
    canvas = Canvas((0, longest_s or 1))
    canvas.bars([(0, epoch_s)], 0, 1, PALE)
    if floor_s is not None:
        canvas.bars([(0, min(floor_s, epoch_s))], 0, 1, MARK)
    if ends := spread(case, "epoch_s"):
        caps = [((end, 0.2), (end, 0.8)) for end in ends]
        canvas.lines([((ends[0], 0.5), (ends[1], 0.5)), *caps], INK, 1.5)
    return canvas.svg


def bar(value: float, most: float, part: float | None = None) -> Markup:
    """A bar that is solid up to `part`, if given."""
    canvas = Canvas((0, most or 1))
    if value:
        canvas.bars([(0, value)], 0, 1, MARK if part is None else PALE)
    if part:
        canvas.bars([(0, min(part, value))], 0, 1, MARK)
    return canvas.svg


def utilisation(series: Sequence[Point]) -> Plot:
    start_s = series[0][0]
    points = [(at_s - start_s, percent) for at_s, percent in series]
    length_s = max(at_s for at_s, _ in points) or 1
    levels, canvas = (0, 50, 100), Canvas((0, length_s), (0, 100))
    canvas.lines((((0, level), (length_s, level)) for level in levels), GRID)
    canvas.line(points, MARK)
    canvas.dots(points if len(points) == 1 else [], MARK, 5)
    y = [(level / 100, f"{level}%") for level in levels]
    return Plot(canvas.svg, time_labels(length_s, 4), y)


def timeline(rows: Mapping[str, Sequence[Point]]) -> Plot:
    length_s = max((start + length for spans in rows.values() for start, length in spans), default=0) or 1
    y, canvas = [], Canvas((0, length_s), (0, len(_TIMELINE_ROWS)))
    for place, (row, name) in enumerate(_TIMELINE_ROWS.items()):
        canvas.lines([((0, place + 0.5), (length_s, place + 0.5))], GRID)
        canvas.bars(rows.get(row, ()), place + 0.2, place + 0.8, MARK if row == "kernels" else PALE)
        y.append(((place + 0.5) / len(_TIMELINE_ROWS), name))
    return Plot(canvas.svg, time_labels(length_s, 4), y)


def round_ticks(length: float, most: int) -> list[float]:
    """Round values from zero."""
    if not (math.isfinite(length) and length / most > 0):
        return []
    scale = 10 ** math.floor(math.log10(length / most))
    step = next(factor * scale for factor in (1, 2, 2.5, 5, 10, 20) if length <= most * factor * scale)
    return [count * step for count in range(most + 1) if count * step <= length]


def time_labels(length_s: float, most: int) -> list[Label]:
    """Round times from zero, all in one unit."""
    ticks = round_ticks(length_s, most)
    unit, symbol = unit_for(max(ticks, default=0), TIME_UNITS)
    return [(tick / length_s, f"{tick / unit:g} {symbol}" if tick else "0") for tick in ticks]
