"""The figures of a watched phase over time. All share one time axis."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from feedbench.model.runs import Case
from feedbench.model.watched import Interval
from feedbench.report.html.canvas import ALERT, DASHED, DOTTED, GRID, INK, MARK, Canvas
from feedbench.report.html.figures import Plot, round_ticks
from feedbench.report.numbers import clock_time, seconds, size

_STYLES = (("line", MARK, "none"), ("dotted", INK, DOTTED), ("dashed", ALERT, DASHED))
"""The class of each line's key, its colour and its dashes."""
_CLOCK_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200)
_MOST_TICKS = 5

Series = Callable[[Interval], float | None]


@dataclass(frozen=True)
class Figure:
    title: str
    plot: Plot
    key: Sequence[tuple[str, str]]


def figures_of(case: Case) -> Iterator[Figure]:
    timeline, stages = case.timeline, case.phase.stages if case.phase else ()
    # The first steps trace and compile, and would dwarf the others.
    first = next((place for place, each in enumerate(timeline) if each.steps), 0) if len(timeline) > 3 else -1
    steady = timeline[first + 1 :]
    fullest = sorted(stages, key=lambda stage: -stage.buffered_bytes)
    yield from _figure(
        "Time per step",
        timeline,
        steady,
        seconds,
        {"step": lambda i: i.stepping_s / i.steps if i.steps else None, "waiting for input": _wait_per_step},
    )
    yield from _figure(
        "Share of the time",
        timeline,
        timeline,
        "{:.0%}".format,
        {
            "waiting for input": lambda i: _share(i.wait_s, i),
            "validation": lambda i: _share(i.validation_s, i),
            "callbacks and checkpoints": lambda i: _share(i.callbacks_s + i.checkpoints_s, i),
        },
    )
    memory: dict[str, Series] = {"all": lambda i: i.rss_bytes, "child processes": lambda i: i.children_bytes}
    yield from _figure(
        "Memory", timeline, timeline, size, memory | {"buffers": lambda i: sum(i.buffered_bytes.values())}
    )
    yield from _figure("GPU busy", timeline, timeline, "{:.0f}%".format, {"NVML": lambda i: i.gpu_util_percent})
    yield from _figure("GPU memory", timeline, timeline, size, {"NVML": lambda i: i.gpu_memory_bytes})
    yield from _figure(
        "Time of a stage for each batch", timeline, steady, seconds, _of("stage_s", [e.label for e in stages])
    )
    yield from _figure("Buffered bytes", timeline, timeline, size, _of("buffered_bytes", [e.label for e in fullest]))
    tuned = [stage.label for stage in stages if stage.autotuned]
    yield from _figure("AUTOTUNE's choices", timeline, timeline, "{:g}".format, _of("autotuned", tuned))
    yield from _figure("Traces", timeline, steady, "{:g}".format, {"in each interval": lambda i: i.traces})


def _wait_per_step(interval: Interval) -> float | None:
    return interval.wait_s / interval.steps if interval.steps and interval.wait_s is not None else None


def _share(part_s: float | None, interval: Interval) -> float | None:
    return min(1.0, part_s / interval.seconds) if part_s is not None and interval.seconds else None


def _of(name: str, labels: Sequence[str]) -> dict[str, Series]:
    def series(label: str) -> Series:
        return lambda interval: getattr(interval, name).get(label)

    return {label: series(label) for label in labels[: len(_STYLES)]}


def _figure(
    title: str,
    axis: Sequence[Interval],
    shown: Sequence[Interval],
    show: Callable[[float], str],
    lines: dict[str, Series],
) -> Iterator[Figure]:
    """Nothing, if all values are zero or absent."""
    points = {
        name: [(each.t_s, value) for each in shown if (value := series(each)) is not None]
        for name, series in lines.items()
    }
    if not (drawn := {name: line for name, line in points.items() if any(value for _, value in line)}):
        return
    top = 1.1 * max(value for line in drawn.values() for _, value in line)
    start_s = min(axis[0].t_s, axis[-1].t_s - 1)
    span = start_s, axis[-1].t_s
    canvas, ticks = Canvas(span, (0, top)), round_ticks(top, 4)
    canvas.lines((((span[0], tick), (span[1], tick)) for tick in ticks), GRID)
    key = []
    for (name, line), (style, colour, dashes) in zip(drawn.items(), _STYLES, strict=False):
        canvas.line(line, colour, 1.5, dashes)
        canvas.dots(line if len(line) == 1 else [], colour, 5)
        key.append((style, name))
    length_s = span[1] - start_s
    step = next((each for each in _CLOCK_STEPS if length_s <= _MOST_TICKS * each), 86400 * (length_s // 86400 // 4 + 1))
    marks = [step * count for count in range(int(start_s // step), int(span[1] // step) + 1) if step * count >= start_s]
    x = [((at_s - start_s) / length_s, clock_time(at_s)) for at_s in marks]
    yield Figure(title, Plot(canvas.svg, x, [(tick / top, show(tick) if tick else "0") for tick in ticks]), key)
