"""Each case's epoch time over the saved runs, with change points and accepted runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from feedbench.model.runs import Case, Run
from feedbench.report.html.canvas import ALERT, DASHED, DOTTED, GRID, INK, MARK, Canvas
from feedbench.report.html.figures import Label, Plot, time_labels
from feedbench.report.numbers import change, seconds
from feedbench.report.text import counted
from feedbench.store.document import moment

_FEW_RUNS = 40
_DAY_S = 86_400
_FLAG_ROOM = 0.14
"""The share of a plot's width that a change point's label needs."""


@dataclass(frozen=True)
class HistoryPlot:
    plot: Plot
    caption: str


class History:
    def __init__(
        self,
        run: Run,
        history: Sequence[Run],
        accepted: Sequence[str],
        changes: Mapping[str, Sequence[tuple[str, float]]],
    ) -> None:
        runs = {saved.started: saved for saved in (*history, run)}
        self._now = moment(run.started).timestamp()
        self._accepted = {moment(started).timestamp() for started in accepted}
        self._changes = changes
        self._cases: dict[tuple[str, str | None], list[tuple[float, Case]]] = {}
        times = sorted((moment(started).timestamp(), started) for started in runs)
        for at, started in times:
            for case in runs[started].cases:
                if case.value("epoch_s"):
                    self._cases.setdefault(case.key, []).append((at, case))
        self._span = times[0][0], max(times[-1][0], times[0][0] + 1)

    def draw(self, case: Case) -> HistoryPlot | None:
        """Plot a case, or return None for fewer than two runs. All cases share one time axis."""
        past = self._cases.get(case.key, [])
        if len(past) < 2:
            return None
        epochs = [(at, value) for at, one in past if (value := one.value("epoch_s"))]
        model_only = [(at, value) for at, one in past if (value := one.value("floor_s"))]
        changes = [(moment(started).timestamp(), ratio) for started, ratio in self._changes.get(case.id, ())]
        top_s = 1.12 * max(value for _, value in epochs + model_only)
        y = time_labels(top_s, 4)
        (first, last), canvas = self._span, Canvas(self._span, (0, top_s))

        canvas.lines((((first, place * top_s), (last, place * top_s)) for place, _ in y), GRID)
        canvas.line(model_only, INK, 1, DOTTED)
        canvas.line(epochs, MARK, 1.5 if len(epochs) <= _FEW_RUNS else 1)
        canvas.dots(epochs if len(epochs) <= _FEW_RUNS else [], MARK, 4)
        canvas.lines((((at, 0), (at, top_s)) for at, _ in changes), ALERT, 1.5, DASHED)
        canvas.lines((((at, 0), (at, top_s * 0.07)) for at, _ in epochs if at in self._accepted), INK, 3)
        canvas.dots((point for point in epochs if point[0] == self._now), INK, 8)
        plot = Plot(canvas.svg, self._dates(), y, self._flags(changes))

        values = [value for _, value in epochs]
        caption = f"{counted(len(values), 'run')}, {seconds(min(values))} to {seconds(max(values))}."
        return HistoryPlot(
            plot, caption + "".join(f" Change of {change(ratio)} on {_date(at)}." for at, ratio in changes)
        )

    def _dates(self) -> list[Label]:
        first, last = self._span
        pattern = "%Y-%m-%d" if last - first > 2 * _DAY_S else "%b %d %H:%M"
        return [(place, _date(first + place * (last - first), pattern)) for place in (0, 1)]

    def _flags(self, changes: list[tuple[float, float]]) -> list[Label]:
        """Label the change points that have room, newest first. The caption names them all."""
        first, last = self._span
        flags: list[Label] = []
        for at, ratio in sorted(changes, reverse=True):
            place = (at - first) / (last - first)
            if not flags or flags[-1][0] - place > _FLAG_ROOM:
                flags.append((place, change(ratio)))
        return flags


def when(started: str) -> str:
    return _date(moment(started).timestamp(), "%Y-%m-%d %H:%M UTC")


def _date(at: float, pattern: str = "%Y-%m-%d") -> str:
    return datetime.fromtimestamp(at, timezone.utc).strftime(pattern)
