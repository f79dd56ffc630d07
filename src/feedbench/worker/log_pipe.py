"""The pipe on file descriptor 2, through which TensorFlow's verbose log reaches the parent."""

import os

_STANDARD_ERROR = 2


class LogPipe:
    """Pipelines silence TensorFlow by redirecting that descriptor. In this process, which is never timed, they cannot.

    Made before the user's code is imported, and only once.
    """

    def __init__(self) -> None:
        self.defended = False
        """Whether the pipeline has tried to redirect it."""
        self._descriptor = os.dup(_STANDARD_ERROR)
        duplicate = os.dup2

        def duplicate_elsewhere(fd: int, fd2: int, inheritable: bool = True) -> int:
            self.defended |= fd2 == _STANDARD_ERROR
            return fd2 if fd2 == _STANDARD_ERROR else duplicate(fd, fd2, inheritable)

        os.dup2 = duplicate_elsewhere

    @property
    def connected(self) -> bool:
        """C code can still redirect the descriptor, and any code can close it."""
        try:
            return os.path.sameopenfile(self._descriptor, _STANDARD_ERROR)
        except OSError:
            return False

    def write(self, line: str) -> None:
        os.write(self._descriptor, f"\n{line}\n".encode())
