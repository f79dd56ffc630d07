"""The callback for progress messages."""

from collections.abc import Callable

ProgressCallback = Callable[[str], None]
