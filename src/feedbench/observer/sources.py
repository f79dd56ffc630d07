"""Tells apart the datasets that one line of a job reads, such as those for training and for validation."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any, Hashable

_MOST_OF_A_LINE = 4
"""A line that reads more reads shards, which need not be told apart."""


class Sources:
    def __init__(self) -> None:
        self._numbers: dict[Hashable, weakref.WeakKeyDictionary[Any, int]] = {}

    def number_of(self, iterator: Any, lines: Hashable) -> int:
        """A dataset that is made anew in each epoch gets the number of one that is gone."""
        if len(self._numbers) > 1000:
            self._numbers.clear()
        numbers = self._numbers.setdefault(lines, weakref.WeakKeyDictionary())
        # The sampler stands for a DataLoader, whose dataset may be a plain list.
        source = getattr(iterator, "_index_sampler", None)
        source = getattr(iterator, "_dataset", None) if source is None else source
        with contextlib.suppress(TypeError):
            if source not in numbers:
                taken = set(numbers.values())
                numbers[source] = next((each for each in range(_MOST_OF_A_LINE) if each not in taken), 0)
            return numbers[source]
        return 0
