"""Counts the bytes transferred between logical CPUs, from TensorFlow's verbose log. CPU:0 is the host.

One kind of line names a node's op and device, and another gives the shape of its output. A transfer is the output of a
receive node, or of a RemoteCall on a device, which is how `prefetch_to_device` fetches from the host.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

VERBOSE_MODULES = "executor=1,log_memory=2"
MARK = "feedbench-mark"
EAGER_COPY = "feedbench-eager-copy"
KNOWN_BYTES = 400_000

_HOST = "/CPU:0"
_NODE = re.compile(
    rb"Process node: \d+ step (-?\d+) \{\{node (\S+)\}\} = (_Recv|_HostRecv|RemoteCall)\[(.*) device: \S*(CPU:\d+)"
)
_SENDER = re.compile(rb'send_device="[^"]*(CPU:\d+)"')
_OUTPUT = re.compile(rb'step_id: (-?\d+) kernel_name: "([^"]*)"')
_DTYPE = re.compile(rb"dtype: DT_([A-Z]+)(\d*)")
_DIMENSION = re.compile(rb"dim \{(?: size: (\d{1,18}))? \}")
_EAGER = re.compile(EAGER_COPY.encode() + rb" (/CPU:\d+) (/CPU:\d+) (\d{1,18})$")
_BYTES_OF = {b"FLOAT": 4, b"DOUBLE": 8, b"HALF": 2, b"BOOL": 1}
_OPEN_NODES = 100_000


@dataclass
class Transfers:
    """Bytes by device."""

    h2d: Counter[str] = field(default_factory=Counter)
    d2h: Counter[str] = field(default_factory=Counter)

    def add(self, source: str, target: str, size: int) -> None:
        if source == _HOST != target:
            self.h2d[target] += size
        elif target == _HOST != source:
            self.d2h[source] += size


class ExecutorLog:
    def __init__(self) -> None:
        self._windows: dict[str, Transfers] = {}
        self._current = Transfers()
        self._routes: dict[tuple[bytes, bytes], tuple[str, str]] = {}

    def read(self, line: bytes) -> bool:
        """Parses a line. Returns False if it is the worker's ordinary output and not part of the verbose log."""
        if b"__LOG_MEMORY__" in line:
            if b"MemoryLogTensorOutput" in line:
                self._read_output(line)
        elif b"Process node: " in line:
            if b"Recv[" in line or b"RemoteCall[" in line:
                self._read_node(line)
        elif line.startswith(MARK.encode()):
            self._current = self.window(line[len(MARK) :].strip().decode(errors="replace"))
        elif eager := _EAGER.match(line):
            self._current.add(eager[1].decode(), eager[2].decode(), int(eager[3]))
        else:
            return b"executor.cc" in line or not line.strip()
        return True

    def window(self, mark: str) -> Transfers:
        """The transfers between `mark` and the next mark."""
        return self._windows.setdefault(mark, Transfers())

    def missed(self) -> list[str]:
        """The transfer routes for which a tensor of known size was not counted correctly."""
        ways = ("constant", "eager", "function", "prefetch")
        seen = {way: self.window(f"known-{way}").h2d.total() for way in ways}
        return [way for way, size in seen.items() if not KNOWN_BYTES <= size <= KNOWN_BYTES * 1.01]

    def _read_node(self, line: bytes) -> None:
        node = _NODE.search(line)
        if not node:
            return
        step, name, op, attributes, device = node.groups()
        sender = _SENDER.search(attributes)
        source = f"/{sender[1].decode()}" if sender and op != b"RemoteCall" else _HOST
        if len(self._routes) > _OPEN_NODES:  # A node's outputs follow it closely, so the older half can go.
            self._routes = dict(list(self._routes.items())[_OPEN_NODES // 2 :])
        self._routes[step, name] = (source, f"/{device.decode()}")

    def _read_output(self, line: bytes) -> None:
        output = _OUTPUT.search(line)
        route = self._routes.get((output[1], output[2])) if output else None
        dtype = _DTYPE.search(line) if route else None
        if route and dtype:
            # Use the shape, since a slice reports the size of its whole buffer. Strings and handles
            # count as zero bytes: they never reach a GPU.
            element = int(dtype[2]) // 8 if dtype[2] else _BYTES_OF.get(dtype[1], 0)
            self._current.add(*route, element * math.prod(int(size or 0) for size in _DIMENSION.findall(line)))
