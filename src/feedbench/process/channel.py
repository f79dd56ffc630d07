"""JSON messages over a Unix socket, optionally with file descriptors. What user code prints cannot corrupt them."""

import json
import socket
from collections.abc import Sequence
from typing import Any

_CHUNK_BYTES = 1 << 16
_MAX_DESCRIPTORS = 4


class Channel:
    """The two ends strictly alternate, so at most one message is in transit."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end

    def send(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        data = json.dumps(message).encode() + b"\n"
        sent = socket.send_fds(self._socket, [data], descriptors) if descriptors else 0
        if sent < len(data):
            self._socket.sendall(data[sent:])

    def receive(self, timeout_s: float | None = None) -> tuple[Any, list[int]]:
        """Returns a message and its descriptors. Raises EOFError if the other end is closed, or TimeoutError."""
        self._socket.settimeout(timeout_s)
        chunks: list[bytes] = []
        descriptors: list[int] = []
        while not chunks or not chunks[-1].endswith(b"\n"):
            try:
                chunk, passed, _, _ = socket.recv_fds(self._socket, _CHUNK_BYTES, _MAX_DESCRIPTORS)
            except ConnectionError:
                raise EOFError from None
            if not chunk:
                raise EOFError
            chunks.append(chunk)
            descriptors += passed
        return json.loads(b"".join(chunks)), descriptors

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()
