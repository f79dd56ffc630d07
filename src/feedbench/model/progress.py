"""How long work tells the user what it is doing."""

from collections.abc import Callable

ProgressCallback = Callable[[str], None]
