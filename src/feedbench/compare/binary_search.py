"""Bisection over candidates of which some cannot be judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

T = TypeVar("T")
Answer = Literal["good", "bad", "skip"]


@dataclass(frozen=True)
class Found(Generic[T]):
    last_good: T
    first_bad: T
    skipped_between: tuple[T, ...] = ()
    """The candidates between the two. Any of them may be the first bad one."""


def first_bad(candidates: Sequence[T], probe: Callable[[T], Answer]) -> Found[T]:
    """Finds the first bad candidate. The first is assumed good and the last bad. Others are probed at most once."""
    if len(candidates) < 2:
        raise ValueError("a bisection needs a good and a bad end")
    good, bad = 0, len(candidates) - 1
    skipped: set[int] = set()
    while untried := [index for index in range(good + 1, bad) if index not in skipped]:
        index = untried[len(untried) // 2]
        answer = probe(candidates[index])
        if answer == "good":
            good = index
        elif answer == "bad":
            bad = index
        elif answer == "skip":
            skipped.add(index)
        else:
            raise ValueError(f"a probe answers good, bad or skip, not {answer!r}")
    return Found(candidates[good], candidates[bad], tuple(candidates[good + 1 : bad]))
