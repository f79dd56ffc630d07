"""A file of samples, one in each line, whose size stays bounded however long the job runs."""

from __future__ import annotations

import json
import os
from typing import Any

MOST_SAMPLES = 1000
TICK_S = 0.5


class BoundedLog:
    """A sample holds totals, so leaving out every second line loses only detail."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._lines: list[str] = []
        self._interval_s, self._due_s = TICK_S, 0.0

    def offer(self, at_s: float, sample: Any) -> None:
        """Keeps the sample if one is due."""
        if at_s < self._due_s:
            return
        self._due_s = at_s + self._interval_s - TICK_S / 2
        self._lines.append(json.dumps(sample) + "\n")
        if len(self._lines) < MOST_SAMPLES:
            with open(self._path, "a") as file:
                file.write(self._lines[-1])
        else:
            self._lines, self._interval_s = self._lines[::2], 2 * self._interval_s
            replace_file(self._path, "".join(self._lines))


def replace_file(path: str, text: str) -> None:
    """A reader, and a process that is killed, see either the old text or the new."""
    with open(path + ".tmp", "w") as file:
        file.write(text)
    os.replace(path + ".tmp", path)
