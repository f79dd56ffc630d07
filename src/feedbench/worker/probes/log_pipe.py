"""The pipe on file descriptor 2, through which TensorFlow's verbose log reaches the parent."""

import os
from collections.abc import Callable

from feedbench.observer import patching

_STANDARD_ERROR = 2


class LogPipe:
    """Stops the user's code from redirecting the descriptor, as pipelines do to silence TensorFlow.

    Create it once, before the user's code is imported, and never in a timed process.
    """

    def __init__(self) -> None:
        self.defended = False
        """Whether the user's code has tried to redirect the descriptor."""
        self._descriptor = os.dup(_STANDARD_ERROR)

        def elsewhere(duplicate: Callable[..., int], fd: int, fd2: int, inheritable: bool = True) -> int:
            self.defended |= fd2 == _STANDARD_ERROR
            return fd2 if fd2 == _STANDARD_ERROR else duplicate(fd, fd2, inheritable)

        patching.wrap(os, "dup2", elsewhere)

    @property
    def connected(self) -> bool:
        """Whether the descriptor still leads to the pipe. C code can redirect it, and any code can close it."""
        try:
            return os.path.sameopenfile(self._descriptor, _STANDARD_ERROR)
        except OSError:
            return False

    def write(self, line: str) -> None:
        os.write(self._descriptor, f"\n{line}\n".encode())
