"""What supervisors say to each other, as lines of JSON, and what a worker tells its own."""

import contextlib
import resource
import socket
from enum import Enum

import msgspec

from ccbench.job.launchers import LOOPBACK
from ccbench.job.progress import Position

_LONGEST_LINE = 2**24


class TroubleKind(Enum):
    REFUSED = "refused"
    DIED = "died"
    ERROR = "error"
    INTERRUPTED = "interrupted"


class Trouble(msgspec.Struct, frozen=True):
    """What ended one rank's work."""

    kind: TroubleKind
    text: str
    signal: int = 0  # that killed or interrupted it
    without_device: tuple[str, ...] = ()  # the hosts that its refusal names


class _Message(msgspec.Struct, frozen=True, tag_field="kind", tag=str.lower): ...


class Hello(_Message, frozen=True):
    rank: int
    host: str
    settings: dict[str, str]  # which all ranks must agree on


class Beat(_Message, frozen=True):
    position: Position
    stopped: bool = False  # its worker is, by a signal or a debugger
    idle_s: float = 0.0  # since its worker last moved
    done: bool = False  # its worker has just finished
    trouble: Trouble | None = None


class Alive(_Message, frozen=True):
    """The hub's answer to a hello or a beat."""

    host: str


class Go(_Message, frozen=True):
    """All ranks have come: where the store is, and this rank's place on its host."""

    store_host: str
    store_port: int
    local_rank: int
    local_size: int


class End(_Message, frozen=True):
    code: int
    text: str = ""


Message = Hello | Beat | Alive | Go | End
_DECODER = msgspec.json.Decoder(Message)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(2)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self._partial = b""

    def send(self, message: Message) -> None:
        # A broken connection shows when it is read, or as silence.
        with contextlib.suppress(OSError):
            self.socket.sendall(msgspec.json.encode(message) + b"\n")

    def receive(self) -> list[Message] | None:
        """The whole messages that have come; None once the other end is gone, or is not one of ours."""
        try:
            data = self.socket.recv(2**12)
            *lines, self._partial = (self._partial + data).split(b"\n")
            messages = [_DECODER.decode(line) for line in lines]
        except (OSError, msgspec.DecodeError):
            return None
        return messages if data and len(self._partial) < _LONGEST_LINE else None


def listen(master: str, port: int, ranks: int) -> socket.socket:
    """A job that meets on the loopback address listens on no other."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (needed := 2 * ranks + 256):
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed if hard < 0 else min(needed, hard), hard))
    if master in (LOOPBACK, "localhost"):
        return socket.create_server((LOOPBACK, port), backlog=ranks + 16)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=ranks + 16, dualstack_ipv6=both)
