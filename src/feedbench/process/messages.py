"""The messages between the parent, a fork server and a worker."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_type_hints

from feedbench.model.codec import Convert, Decoders
from feedbench.model.errors import FeedbenchError
from feedbench.model.pipeline import Script

FailureKind = Literal["out-of-memory", "missing-module", "absent", "exited", "start-again", "other"]
IMPORT_LATER = "FEEDBENCH_IMPORT_LATER"
"""A server with this variable is to become an isolated worker. The import starts threads, so it comes after that."""
GIVEN_BACKEND = "FEEDBENCH_GIVEN_BACKEND"
"""The user's own KERAS_BACKEND, which a script gets back."""


class StartAgain(FeedbenchError):
    """A worker has found that the job needs another start: with these variables, this Python or these held loops."""

    def __init__(self, script: Script) -> None:
        super().__init__("the job needs other settings at each of its starts. Set its variables in your shell.")
        self.script = script


class ServerRequest(NamedTuple):
    """A request to a fork server. The reply is the new worker's process id, or the exit status of `end_pid`."""

    fork: bool = True
    folder: str = ""
    end_pid: int | None = None
    plan: Any = None
    """The worker's `isolation.plan.Plan`, encoded.

    The worker first sends its listener, or why it could not be isolated. After a reply, it says when it is ready.
    """


class Call(NamedTuple):
    """A method of one of a worker's jobs. The first call with each number names the job itself."""

    name: str
    arguments: dict[str, Any]
    job: int = 0
    notes: tuple[str, ...] = ()
    """What the parent has seen of the job, for the job's warnings."""


class Reply(NamedTuple):
    result: Any = None
    failure: FailureKind | None = None
    message: str = ""


@functools.cache
def decoders_of(function: Callable[..., Any]) -> dict[str, Convert]:
    """The decoder for each parameter, and for `return`."""
    return {name: Decoders({}, {}, {}).of(hint) for name, hint in get_type_hints(function).items()}
