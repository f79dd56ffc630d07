"""Text laid out in 100 terminal columns. Nothing is cut off, since two long test names may differ only at the end."""

from collections.abc import Sequence

from feedbench.report.text import width

WIDTH = 100
_GAP = "  "


def grid(rows: Sequence[Sequence[str]], left: bool = False) -> list[str]:
    """Lay out a header and rows. A name too long for its column goes on lines above its cells."""
    widths = _widths(rows)
    widths[0] = min(widths[0], WIDTH - cells_width(rows))
    lines = []
    for index, (name, *cells) in enumerate(rows):
        if width(name) > widths[0]:
            lines += wrap(name)
            name = ""
        padded = [pad(cell, room, left) for cell, room in zip(cells, widths[1:], strict=True)]
        if line := _GAP.join([pad(name, widths[0]), *padded]).rstrip():
            lines.append(line)
        if index == 0:
            lines.append("-" * (widths[0] + cells_width(rows)))
    return lines


def cells_width(rows: Sequence[Sequence[str]]) -> int:
    """The width without the first column."""
    return sum(len(_GAP) + room for room in _widths(rows)[1:])


def fits(rows: Sequence[Sequence[str]]) -> bool:
    return _widths(rows)[0] + cells_width(rows) <= WIDTH


def pad(text: str, room: int, left: bool = True) -> str:
    fill = " " * (room - width(text))
    return text + fill if left else fill + text


def wrap(text: str, indent: str = "  ") -> list[str]:
    """Breaks at spaces where it can. `textwrap` counts characters, of which some take two columns."""
    lines = []
    while width(text) > WIDTH:
        end = WIDTH
        while width(text[:end]) > WIDTH:
            end -= 1
        space = text.rfind(" ", WIDTH // 4, end + 1)
        end = space if space > 0 else end
        lines.append(text[:end].rstrip())
        text = indent + text[end:].lstrip()
    return [*lines, text]


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(width, column)) for column in zip(*rows, strict=True)]
