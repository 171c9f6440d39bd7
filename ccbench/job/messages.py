"""What supervisors say to each other, as lines of JSON, and a supervisor's connection to rank 0's."""

import contextlib
import resource
import selectors
import socket
from collections.abc import Callable
from enum import Enum

import msgspec

from ccbench.job.launchers import LOOPBACK, Identity
from ccbench.job.progress import Position

SUPERVISOR_GONE = "its supervisor is gone too (killed, or its host went down)"
MPI_NEVER_STARTED = "a rank never joined MPI's start-up, which does not tell which; set MASTER_ADDR to have it named"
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
    of_device: bool = False  # the error is one of the hardware's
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


class Uplink:
    def __init__(
        self, hello: Hello, selector: selectors.BaseSelector, now: Callable[[], float], obey: Callable[[Message], None]
    ) -> None:
        self.address: tuple[str, int] | None = None
        self.lost = False
        self.heard_at = 0.0
        self._selector, self._now, self._obey = selector, now, obey
        self._channel: Channel | None = None
        self._error: OSError | None = None
        self._leader = ""  # rank 0's host, once it has answered
        self._unsent: list[Message] = [hello]

    @property
    def connected(self) -> bool:
        return self._channel is not None

    def connect(self) -> None:
        """Tries once, if there is a need and an address."""
        if self._channel or not self.address:
            return
        try:
            self._channel = Channel(socket.create_connection(self.address, timeout=2))
        except (OSError, UnicodeError) as error:  # the latter for what cannot be a host's name
            self._error = error if isinstance(error, OSError) else socket.gaierror()
            return
        self.heard_at = self._now()
        self._selector.register(self._channel.socket, selectors.EVENT_READ, self._read)
        for message in self._unsent:
            self._channel.send(message)

    def send(self, message: Message) -> None:
        if self._channel:
            self._channel.send(message)
        else:
            self._unsent.append(message)

    def _read(self) -> None:
        assert self._channel
        messages = self._channel.receive()
        if messages is None:
            self._selector.unregister(self._channel.socket)
            self.lost = True
        for message in messages or ():
            self.heard_at = self._now()
            if isinstance(message, Alive):
                self._leader = message.host
            self._obey(message)

    def explain_absence(self, identity: Identity) -> str:
        host, port = self.address or (identity.host, identity.port)
        if self._leader and self.lost:
            return f"rank 0 on {self._leader} died: {SUPERVISOR_GONE}"
        if self._leader:
            quiet = f"{self._now() - self.heard_at:.0f} s"
            return (
                f"rank 0 on {self._leader} fell silent {quiet} ago: it is stopped or frozen, or either host is cut off"
            )
        if self._channel:
            return f"rank 0 never joined: what listens at {host}:{port} does not answer as ccbench; check MASTER_PORT"
        if isinstance(self._error, socket.gaierror):
            return f"rank 0 cannot be found: the master's name {host} does not resolve; check MASTER_ADDR"
        if self._error and not isinstance(self._error, ConnectionRefusedError):
            reason = self._error.strerror or "no answer"
            return f"rank 0 is unreachable at {host}:{port} ({reason}); check MASTER_ADDR, the route and the firewall"
        if identity.meet_by == "mpi" and not self.address:
            return MPI_NEVER_STARTED
        where = f"nothing listens at {host}:{port}" if self.address else "it has not posted in torchrun's store"
        return f"rank 0 never joined: {where}; check that all {identity.size} ranks were started"
