"""Makes users' text safe to print, and builds short phrases."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

# Controls, lone surrogates (from undecodable file names), the marks that reorder text, and what XML forbids.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_BREAKS = re.compile(r"[ \t]*[\r\n]\s*|\t")


def plain(text: str) -> str:
    """Join into one line, and escape every character that could control a terminal."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], _BREAKS.sub(" ", text))


def plain_lines(text: str) -> list[str]:
    """Like `plain`, but a traceback or a piece of code keeps its lines."""
    return [plain(line) for line in text.replace("\r\n", "\n").rstrip().split("\n")]


def gist(text: str) -> str:
    """A long reason in one line. A traceback names its cause last, so the last line is kept as well as the first."""
    lines = [line.strip() for line in plain_lines(text.strip())]
    if lines[-1] in lines[0]:
        return lines[0]
    return " ".join(lines) if len(lines) <= 2 else f"{lines[0]} ... {lines[-1]}"


def width(text: str) -> int:
    """The width in terminal columns."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def some_cases(names: Sequence[str], most: int = 3) -> str:
    """A few cases by name, many by their number."""
    if len(names) <= most:
        return ", ".join(names)
    return f"{counted(len(names), 'case')} ({names[0]} and others)"


def grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """The distinct values of each key, both in the order of their first appearance."""
    groups: dict[str, dict[str, None]] = {}
    for key, value in pairs:
        groups.setdefault(key, {})[value] = None
    return {key: list(values) for key, values in groups.items()}
