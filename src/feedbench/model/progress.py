"""Progress messages for work that may take long, and the debug log of what was chosen and why."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator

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


class _Saying(logging.Handler):
    def __init__(self, say: ProgressCallback) -> None:
        super().__init__()
        self._say, self._began = say, time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        module = record.name.removeprefix("feedbench.")
        self._say(f"debug {time.monotonic() - self._began:6.1f} s  {module}: {record.getMessage()}")


@contextlib.contextmanager
def debug_log(say: ProgressCallback) -> Iterator[None]:
    """Within the block, each record of feedbench's loggers is passed to `say`."""
    logger, handler = logging.getLogger("feedbench"), _Saying(say)
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
