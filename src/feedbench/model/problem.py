"""The reasons why a test or a run fails."""

from dataclasses import dataclass
from typing import Literal

from feedbench.model.runs import Case, CaseGroup


@dataclass(frozen=True)
class Objection:
    """One reason for which a case fails its test."""

    kind: Literal["red", "required-verdict", "finding", "unchecked"]
    name: str = ""
    """The metric, or the code of the finding."""


@dataclass(frozen=True)
class Problem:
    """A failure that no test has shown: of the whole run, with a message, of a case, or of a group."""

    name: str
    message: str = ""
    case: Case | None = None
    objections: tuple[Objection, ...] = (Objection("red"),)
    group: CaseGroup | None = None


def nothing_compared(why: str) -> Problem:
    return Problem("compared", f"Nothing was compared, so this run proves nothing. {why}")
