"""Arithmetic on half-open intervals of integer time. Streams run in parallel, so durations cannot just be added."""

from collections.abc import Iterable, Sequence

Interval = tuple[int, int]


def union(intervals: Iterable[Interval]) -> list[Interval]:
    """Merges intervals into sorted ones that neither touch nor are empty."""
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        elif start < end:
            merged.append((start, end))
    return merged


def length(intervals: Iterable[Interval]) -> int:
    return sum(end - start for start, end in intervals)


def shared_length(first: Sequence[Interval], second: Sequence[Interval]) -> int:
    """The time that two unions have in common."""
    return length(first) + length(second) - length(union([*first, *second]))
