"""What a program did when it ran to its end, shortened. A patch must leave this as it is."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Pass = tuple[tuple[float, ...], ...]
"""For each column, one number for each example."""


@dataclass(frozen=True)
class Received:
    """The start of two passes over a dataset."""

    layout: str
    """Its structure, types and shapes."""
    length: int
    sizes: tuple[int, ...]
    """Of the batches of the first pass."""
    complete: bool
    first: Pass
    second: Pass


@dataclass(frozen=True)
class Use:
    """A call of `fit`, `evaluate` or `predict`, or a loop over a dataset."""

    kind: str
    source: str
    data: Mapping[str, Received] = field(default_factory=dict)
    """By the name of the argument."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """Such as the steps that were trained, the rows that were returned and the calls of each callback's hooks."""
    results: Mapping[str, float] = field(default_factory=dict)
    """Such as each epoch's logs. They depend on the order of the data and on chance."""


@dataclass(frozen=True)
class Switch:
    """Another way to run a script: with more arguments, or with the opposite value of a global constant."""

    arguments: tuple[str, ...] = ()
    constant: str = ""

    def __str__(self) -> str:
        return " ".join(self.arguments) or f"the other value of {self.constant}"


@dataclass(frozen=True)
class WholeRun:
    uses: tuple[Use, ...]
    caches: int
    """How many it made."""
    error: str = ""
    """The type of the exception that ended it early."""
    ended_at: str = ""
    has_more_calls: bool = False
    """Whether the source has calls that train, evaluate or predict after that place."""
    frozen_stages: int = 0
    """How many stages before its caches are random or read a variable."""
    switches: tuple[Switch, ...] = ()
