"""Each case's epoch time over the saved runs, with its steps and the runs that were accepted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from feedbench.model.runs import Case, Run
from feedbench.report.html.canvas import ALERT, GRID, INK, MARK, Canvas
from feedbench.report.html.figures import Label, Plot, time_labels
from feedbench.report.numbers import change, seconds
from feedbench.report.text import counted
from feedbench.store.document import moment

_FEW_RUNS = 40
_DAY_S = 86_400
_FLAG_ROOM = 0.14
"""The share of a plot's width that a step's label needs."""


@dataclass(frozen=True)
class Past:
    plot: Plot
    caption: str


class History:
    def __init__(
        self,
        run: Run,
        history: Sequence[Run],
        accepted: Sequence[str],
        steps: Mapping[str, Sequence[tuple[str, float]]],
    ) -> None:
        runs = {one.started: one for one in (*history, run)}
        self._now = moment(run.started).timestamp()
        self._accepted = {moment(started).timestamp() for started in accepted}
        self._steps = steps
        self._cases: dict[str, list[tuple[float, Case]]] = {}
        times = sorted((moment(started).timestamp(), started) for started in runs)
        for at, started in times:
            for case in runs[started].cases:
                if case.side is None and case.value("epoch_s"):
                    self._cases.setdefault(case.id, []).append((at, case))
        self._span = times[0][0], max(times[-1][0], times[0][0] + 1)

    def draw(self, canvas: Canvas, case: Case) -> Past | None:
        """None until there are two runs to draw. All cases share one axis of time."""
        past = self._cases.get(case.id, [])
        if len(past) < 2 or case.side is not None:
            return None
        epochs = [(at, value) for at, one in past if (value := one.value("epoch_s"))]
        floors = [(at, value) for at, one in past if (value := one.value("floor_s"))]
        steps = [(moment(started).timestamp(), ratio) for started, ratio in self._steps.get(case.id, ())]
        top_s = 1.12 * max(value for _, value in epochs + floors)
        y = time_labels(top_s, 4)
        first, last = self._span

        canvas.segments((((first, place * top_s), (last, place * top_s)) for place, _ in y), GRID)
        canvas.line(floors, INK, 1, ":")
        canvas.line(epochs, MARK, 1.5 if len(epochs) <= _FEW_RUNS else 1)
        canvas.dots(epochs if len(epochs) <= _FEW_RUNS else [], MARK, 4)
        canvas.segments((((at, 0), (at, top_s)) for at, _ in steps), ALERT, 1.5, "--")
        canvas.segments((((at, 0), (at, top_s * 0.07)) for at, _ in epochs if at in self._accepted), INK, 3)
        canvas.dots((point for point in epochs if point[0] == self._now), INK, 8)
        plot = Plot(canvas.take(self._span, (0, top_s)), self._dates(), y, self._flags(steps))

        values = [value for _, value in epochs]
        caption = f"{counted(len(values), 'run')}, {seconds(min(values))} to {seconds(max(values))}."
        return Past(plot, caption + "".join(f" Step of {change(ratio)} on {_date(at)}." for at, ratio in steps))

    def _dates(self) -> list[Label]:
        first, last = self._span
        pattern = "%Y-%m-%d" if last - first > 2 * _DAY_S else "%b %d %H:%M"
        return [(place, _date(first + place * (last - first), pattern)) for place in (0, 1)]

    def _flags(self, steps: list[tuple[float, float]]) -> list[Label]:
        """Those that have room, the newest first. The caption names every step."""
        first, last = self._span
        flags: list[Label] = []
        for at, ratio in sorted(steps, reverse=True):
            place = (at - first) / (last - first)
            if not flags or flags[-1][0] - place > _FLAG_ROOM:
                flags.append((place, change(ratio)))
        return flags


def when(started: str) -> str:
    return _date(moment(started).timestamp(), "%Y-%m-%d %H:%M UTC")


def _date(at: float, pattern: str = "%Y-%m-%d") -> str:
    return datetime.fromtimestamp(at, timezone.utc).strftime(pattern)
