"""Progress messages for work that may take long."""

import time
from collections.abc import Callable

ProgressCallback = Callable[[str], None]

_INTERVAL_S = 15.0


class Heartbeat:
    """Passes a message on only if there has been none for a while, so that short work prints nothing."""

    def __init__(self, say: ProgressCallback) -> None:
        self._say = say
        self._last = time.monotonic()

    def __call__(self, text: str) -> None:
        if time.monotonic() - self._last >= _INTERVAL_S:
            self._last = time.monotonic()
            self._say(text)
