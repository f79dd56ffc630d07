"""How any part of the planning turns a fix down."""

import contextlib
from collections.abc import Iterator

from feedbench.model.errors import FeedbenchError
from feedbench.process.worker_handle import OutOfTime


class Refusal(Exception):
    """`applies` is false if the reason is only that the pipeline has no use for the fix."""

    def __init__(self, reason: str, applies: bool = True) -> None:
        super().__init__(reason)
        self.reason, self.applies = reason, applies


def refuse_if(condition: object, reason: str) -> None:
    if condition:
        raise Refusal(reason)


def skip_if(condition: object, reason: str) -> None:
    if condition:
        raise Refusal(reason, applies=False)


@contextlib.contextmanager
def refusing_on_failure(prefix: str = "") -> Iterator[None]:
    """A worker's failure refuses only the fix that it was trying. The end of the budget is no such failure."""
    try:
        yield
    except OutOfTime:
        raise
    except FeedbenchError as error:
        raise Refusal(prefix + error.summary[:200]) from None
