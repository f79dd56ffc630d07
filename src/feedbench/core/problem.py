"""A failure of a whole run, or of a case whose test did not show it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    name: str
    message: str


def nothing_compared(why: str) -> Problem:
    return Problem("compared", f"Nothing was compared, so this run proves nothing. {why}")
