"""Reads input until a deadline or a number of elements is reached."""

import time
from collections.abc import Iterable, Iterator
from typing import Any


class BoundedRead:
    """The time runs from its creation. At least one element is read, however long that takes."""

    def __init__(self, seconds: float, limit: int | None = None) -> None:
        self._until, self._limit = time.monotonic() + seconds, limit
        self.count = 0
        self.ended = False
        """Whether the last call of `of` reached the end of its elements."""

    def of(self, elements: Iterable[Any]) -> Iterator[Any]:
        self.ended = False
        for element in elements:
            yield element
            if self.is_last():
                return
        self.ended = True

    def is_last(self) -> bool:
        """Counts an element. For input that passes its elements to a function, and so cannot go through `of`."""
        self.count += 1
        return self.count == self._limit or time.monotonic() > self._until
