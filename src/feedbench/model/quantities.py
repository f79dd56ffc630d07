"""Parses percentages and durations."""

import math
import re
import unicodedata

from feedbench.model.errors import FeedbenchError

_QUANTITY = re.compile(r"\+?((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?)\s*(\S*)")
_SECONDS = {"us": 1e-6, "\N{GREEK SMALL LETTER MU}s": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0, "h": 3600.0}


def parse_percent(given: object, what: str) -> float:
    """Return a fraction. A bare number is refused, since 5 may mean 5% and 0.5 may mean 50%."""
    number, unit = _split(given, what, "10% or 2.5%")
    if not unit:
        raise FeedbenchError(f"{what}: {given!r} could be a fraction or a percentage. Write it with %, as in 10%.")
    if unit != "%":
        raise FeedbenchError(f"{what}: {given!r} is not a percentage. Write it as in 10% or 2.5%.")
    return number / 100


def parse_duration(given: object, what: str) -> float:
    """Return seconds. A Python number is seconds already; text needs its unit."""
    if isinstance(given, int | float) and not isinstance(given, bool):
        given = f"{given}s"
    number, unit = _split(given, what, "12ms, 0.5s or 2min")
    if not unit and number:
        raise FeedbenchError(f"{what}: {given!r} has no unit. Write {given}ms, {given}s or {given}min.")
    if unit and unit.lower() not in _SECONDS:
        raise FeedbenchError(f"{what}: {given!r} has an unknown unit. Use us, ms, s, min or h.")
    return number * _SECONDS.get(unit.lower(), 1.0)


def _split(given: object, what: str, examples: str) -> tuple[float, str]:
    text = unicodedata.normalize("NFKC", str(given)).strip()
    if re.match(r"[0-9]+,[0-9]", text):
        raise FeedbenchError(f"{what}: the comma in {given!r} could mark decimals or thousands. Use a point.")
    match = _QUANTITY.fullmatch(text)
    if not match or not math.isfinite(float(match[1])):
        raise FeedbenchError(f"{what}: cannot read {given!r}. Write a value of zero or more, as in {examples}.")
    return float(match[1]), match[2]
