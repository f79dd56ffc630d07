"""Keeps a job's connections within the job, and records where else it wanted to go.

In a network namespace the kernel does the keeping, and only `connect` is held, to learn the address.
"""

import contextlib
import errno
import ipaddress
import os
import socket
import struct
from collections.abc import Callable, Iterable

from feedbench.isolation import sockets
from feedbench.isolation.plan import Plan, is_within
from feedbench.isolation.seccomp import HeldCall, Listener, Rule

_NEEDED = ("/run/nscd", "/run/nslcd", "/var/lib/sss", "/run/systemd/userdb", "/run/nvidia")
"""The paths of the sockets that give the names of users and groups, and of NVIDIA's services, start with these."""
_OF_THE_SYSTEM = ("/run/systemd/", "/run/dbus/", "/run/avahi-daemon/")
"""The C library tries these by itself, and does without them."""
_DNS_PORT, _DNS_HEADER_BYTES = 53, 12
_MOST_RECORDED = 100

CALLS = ("connect", "sendto", "sendmsg", "sendmmsg")


def rules(plan: Plan, channel: int) -> list[Rule]:
    """`channel` is the descriptor on which the worker sends its parent the listener."""
    if plan.method == "namespaces":
        return [Rule("connect")]
    with_address, messages = Rule("sendto", 5, unless=0), Rule("sendmsg", 0, unless=channel)
    return [Rule("connect"), with_address, messages, Rule("sendmmsg"), Rule("io_uring_setup", absent=True)]


def reachable_sockets(plan: Plan) -> set[str]:
    """The paths of this machine's sockets that the job may use."""
    paths = {address for address, _ in sockets.unix_sockets(os.getpid()) if address.startswith("/")}
    return {path for path in paths if plan.network or os.path.realpath(path).startswith(_NEEDED)}


class Network:
    def __init__(self, plan: Plan, listener: Listener, processes: Callable[[], Iterable[int]]) -> None:
        self.wanted: dict[str, None] = {}
        """The addresses and host names outside the job, in the order in which it tried them."""
        self.lookups: list[socket.socket] = []
        """A question for a name server will arrive on each. Pass it to `read_lookup` then."""
        self._plan, self._listener, self._processes = plan, listener, processes
        self._sealed = plan.method == "namespaces"
        self._own: set[tuple[str, str]] = set()

    def decide(self, call: HeldCall) -> int | None:
        """Gives the answer for `Listener.answer`."""
        address = _address_of(call)
        family = struct.unpack_from("H", address)[0] if len(address) >= 2 else socket.AF_UNSPEC
        if family == socket.AF_UNIX:
            return self._decide_path(call, os.fsdecode(address[2:]))
        if family == socket.AF_INET and len(address) >= 8:
            return self._decide_host(call, ipaddress.ip_address(address[4:8]), int.from_bytes(address[2:4], "big"))
        if family == socket.AF_INET6 and len(address) >= 24:
            host = ipaddress.IPv6Address(address[8:24])
            return self._decide_host(call, host.ipv4_mapped or host, int.from_bytes(address[2:4], "big"))
        return None

    def read_lookup(self, lookup: socket.socket) -> None:
        """Closing the socket without an answer makes the lookup fail at once."""
        self.lookups.remove(lookup)
        with lookup, contextlib.suppress(OSError):
            name = host_in_query(lookup.recv(512))
            # A resolver goes on to try the name within each of the machine's domains.
            known = (socket.gethostname().lower(), *self.wanted)
            if name and not name.endswith(".arpa") and not any(f"{name}.".startswith(f"{each}.") for each in known):
                self._record(name)

    def _decide_path(self, call: HeldCall, address: str) -> int | None:
        if address.startswith("\0"):
            name = path = address.replace("\0", "@")
        else:
            name = address.partition("\0")[0]
            path = os.path.realpath(os.path.join(os.readlink(f"/proc/{call.thread}/cwd"), name))
            if not os.path.exists(path) or path.startswith(_NEEDED) or is_within(path, self._plan.writable):
                return None
        served = (each for address, each in sockets.unix_sockets(call.thread) if address in (name, path))
        if self._is_own(("unix", path), served):
            return None
        if not path.startswith(_OF_THE_SYSTEM):
            self._record(name)
        return errno.ECONNREFUSED

    def _decide_host(
        self, call: HeldCall, host: ipaddress.IPv4Address | ipaddress.IPv6Address, port: int
    ) -> int | None:
        kind = os.getxattr(f"/proc/{call.thread}/fd/{call.integer(0)}", "system.sockprotoname")
        protocol = "udp" if kind.startswith(b"UDP") else "tcp"
        connects_udp = (protocol, call.name) == ("udp", "connect")
        if connects_udp and port == _DNS_PORT:
            return self._take_lookup(call)
        name = f"[{host}]:{port}" if host.version == 6 else f"{host}:{port}"
        is_here = host.is_loopback or host.is_unspecified or (not self._sealed and _is_this_machine(host))
        served = (each for number, each in sockets.served_ports(call.thread, protocol) if number == port)
        if is_here and self._is_own((protocol, name), served):
            for each in [each for each in self.wanted if each.endswith(f":{port}")]:  # The server was still starting.
                del self.wanted[each]
            return None
        # `getaddrinfo` connects a UDP socket to each of its results, only to sort them.
        if not (is_here and connects_udp) and port != _DNS_PORT:
            self._record(name)
        return None if self._sealed else errno.ECONNREFUSED if is_here else errno.ENETUNREACH

    def _is_own(self, address: tuple[str, str], servers: Iterable[str]) -> bool:
        if address not in self._own:
            found = set(servers)
            if found and (self._sealed or found <= sockets.open_files(self._processes())):
                self._own.add(address)
        return address in self._own

    def _take_lookup(self, call: HeldCall) -> int:
        """Connects the caller to this process in place of its name server, so that the name becomes known."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.lookups.append(ours)
        with theirs:
            theirs.setblocking(False)
            self._listener.replace_descriptor(call, call.integer(0), theirs.fileno())
        return 0

    def _record(self, name: str) -> None:
        if len(self.wanted) < _MOST_RECORDED:
            self.wanted[name] = None


def host_in_query(query: bytes) -> str:
    """The name in a DNS query (RFC 1035, section 4.1.2). Empty if there is none."""
    labels, rest = [], query[_DNS_HEADER_BYTES:]
    while rest and 0 < rest[0] < min(64, len(rest)):
        labels.append(rest[1 : 1 + rest[0]].decode("ascii", "replace"))
        rest = rest[1 + rest[0] :]
    name = ".".join(labels).lower()
    return name if rest.startswith(b"\0") and name.isprintable() else ""


def _address_of(call: HeldCall) -> bytes:
    if call.name in ("connect", "sendto"):
        pointer, size = call.arguments[1:3] if call.name == "connect" else call.arguments[4:6]
    else:  # A message's header starts with its address.
        pointer, size = struct.unpack("=QI", call.read(call.arguments[1], 12))
    return call.read(pointer, min(size & 0xFFFFFFFF, 128)) if pointer else b""


def _is_this_machine(host: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    """Only an address of this machine can be bound."""
    family = socket.AF_INET if host.version == 4 else socket.AF_INET6
    with contextlib.suppress(OSError), socket.socket(family) as trial:
        trial.bind((str(host), 0))
        return not host.is_multicast
    return False
