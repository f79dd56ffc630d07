"""matplotlib draws the marks of a figure, and the page sets its labels.

So a figure stretches to any width while its text keeps its size, follows the page's colours, and is never handed a
user's text, which matplotlib would read as maths.
"""

import io
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

# Placeholders, which become the style sheet's variables.
MARK, PALE, INK, GRID, ALERT = "#010101", "#020202", "#030303", "#040404", "#050505"
_VARIABLES = {MARK: "mark", PALE: "pale", INK: "ink", GRID: "line", ALERT: "fail"}
_PATH = re.compile(r'<path d="([^"]+)"[^>]*?(?: style="([^"]*)")?/>')
_WIDTH, _HEIGHT, _POINTS_PER_INCH = 1000, 200, 72

Point = tuple[float, float]


class Canvas:
    """One set of axes serves all figures of a page, since making axes costs more than drawing on them."""

    def __init__(self) -> None:
        figure = Figure(figsize=(_WIDTH / _POINTS_PER_INCH, _HEIGHT / _POINTS_PER_INCH), frameon=False)
        self._svg = FigureCanvasSVG(figure)
        self._axes = figure.add_axes((0, 0, 1, 1), autoscale_on=False)
        self._axes.set_axis_off()

    def line(self, points: Iterable[Point], colour: str, width: float = 1.5, style: str = "-") -> None:
        if pairs := list(points):
            xs, ys = zip(*pairs, strict=True)
            layer = 1 if colour == GRID else 3
            self._axes.plot(xs, ys, color=colour, lw=width, ls=style, solid_capstyle="round", zorder=layer)

    def segments(self, ends: Iterable[tuple[Point, Point]], colour: str, width: float = 1, style: str = "-") -> None:
        self.line((point for pair in ends for point in (*pair, (math.nan, math.nan))), colour, width, style)

    def dots(self, points: Iterable[Point], colour: str, width: float) -> None:
        """Draw dots as zero-length lines. Unlike markers, their caps stay round in a stretched figure."""
        self.segments(((point, point) for point in points), colour, width)

    def bars(self, spans: Iterable[Point], bottom: float, top: float, fill: str) -> None:
        """Draw (start, length) spans. The outline keeps short bars visible."""
        corners = [
            corner
            for start, length in spans
            for corner in ((start, bottom), (start, top), (start + length, top), (start + length, bottom))
        ]
        if corners:
            outline = Path.make_compound_path_from_polys(np.reshape(corners, (-1, 4, 2)))
            self._axes.add_artist(PathPatch(outline, facecolor=fill, edgecolor=MARK, linewidth=1, zorder=2))

    def take(self, x: Point, y: Point) -> Markup:
        """The SVG of what was drawn, within these limits. Leaves the canvas empty."""
        self._axes.set(xlim=x, ylim=y)
        drawn = [*self._axes.lines, *self._axes.patches]
        for artist in drawn:
            artist.set_clip_on(False)
        out = io.StringIO()
        self._svg.print_svg(out)  # type: ignore[no-untyped-call]
        for artist in drawn:
            artist.remove()
        # Only the paths are kept: the ids around them would repeat across the page.
        paths = "".join(
            f'<path d="{_compact(data)}" style="{style}"/>' for data, style in _PATH.findall(out.getvalue())
        )
        for colour, variable in _VARIABLES.items():
            paths = paths.replace(colour, f"var(--{variable})")
        return Markup(f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none">{paths}</svg>')


@contextmanager
def open_canvas() -> Iterator[Canvas]:
    """With matplotlib's defaults, whatever the user's matplotlibrc says."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams["path.simplify"] = False  # It would drop the dots.
        yield Canvas()


def _compact(data: str) -> str:
    return " ".join(re.sub(r"(\.\d)\d+", r"\1", data).split())
