"""Draws the marks of a figure as SVG paths. The page sets its labels.

So a figure stretches to any width while its text keeps its size, and it follows the page's colours.
"""

import math
from collections.abc import Iterable

from markupsafe import Markup

MARK, PALE, INK, GRID, ALERT = (f"var(--{name})" for name in ("mark", "pale", "ink", "line", "fail"))
DOTTED, DASHED = "1 2.5", "5 3"
_WIDTH, _HEIGHT = 1000, 200

Point = tuple[float, float]


class Canvas:
    """Later marks cover earlier ones."""

    def __init__(self, x: Point, y: Point = (0, 1)) -> None:
        """The limits of each axis."""
        self._x, self._y = x, y
        self._paths: list[str] = []

    def line(self, points: Iterable[Point], colour: str, width: float = 1.5, dashes: str = "none") -> None:
        self.lines([points], colour, width, dashes)

    def lines(self, lines: Iterable[Iterable[Point]], colour: str, width: float = 1, dashes: str = "none") -> None:
        style = f"fill: none; stroke: {colour}; stroke-width: {width}; stroke-dasharray: {dashes}"
        self._add(map(self._through, lines), style + "; stroke-linecap: round" * (dashes == "none"))

    def dots(self, points: Iterable[Point], colour: str, width: float) -> None:
        """Unlike circles, the caps of lines without a length stay round in a stretched figure."""
        self.lines(((point, point) for point in points), colour, width)

    def bars(self, spans: Iterable[Point], bottom: float, top: float, fill: str) -> None:
        """Draws (start, length) spans. The outline keeps short bars visible."""
        outlines = (((x, bottom), (x, top), (x + length, top), (x + length, bottom)) for x, length in spans)
        self._add((f"{data} z" for data in map(self._through, outlines) if data), f"fill: {fill}; stroke: {MARK}")

    @property
    def svg(self) -> Markup:
        return Markup(f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none">{"".join(self._paths)}</svg>')

    def _through(self, points: Iterable[Point]) -> str:
        (left, right), (bottom, top) = self._x, self._y
        scaled = (((x - left) / (right - left) * _WIDTH, (top - y) / (top - bottom) * _HEIGHT) for x, y in points)
        places = [f"{round(x, 1):g} {round(y, 1):g}" for x, y in scaled if math.isfinite(x + y)]
        return "M " + " L ".join(places) if places else ""

    def _add(self, parts: Iterable[str], style: str) -> None:
        if data := " ".join(filter(None, parts)):
            self._paths.append(f'<path d="{data}" style="{style}"/>')
