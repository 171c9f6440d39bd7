"""What supervisors say to each other, as lines of JSON."""

import contextlib
import socket
from enum import Enum
from typing import Annotated

import msgspec

from ccbench.core.errors import Exit
from ccbench.core.statement import Statement
from ccbench.job.progress import Position

SUPERVISOR_GONE = "its supervisor is gone too"
CHECK_HOST = "check whether that host went down, or the rank was killed"
MPI_NEVER_STARTED = Statement(
    "a rank never joined MPI's start-up", "MPI does not tell which", "set MASTER_ADDR to have it named"
)
_LONGEST_LINE = 2**24


class RankFailureKind(Enum):
    REFUSED = "refused"
    DIED = "died"
    ERROR = "error"
    INTERRUPTED = "interrupted"


class RankFailure(msgspec.Struct, frozen=True):
    """What ended one rank's work."""

    kind: RankFailureKind
    text: str
    signal: int = 0  # the one that killed or interrupted it
    of_device: bool = False  # the error is a fault of the hardware, such as an ECC error
    without_device: tuple[str, ...] = ()  # for a refusal: the hosts that lack a device


class _Message(msgspec.Struct, frozen=True, tag_field="kind", tag=str.lower): ...


class Hello(_Message, frozen=True):
    rank: Annotated[int, msgspec.Meta(ge=0)]
    host: str
    settings: dict[str, str]  # which all ranks must agree on


class Beat(_Message, frozen=True):
    position: Position
    stopped: bool = False  # a signal or a debugger has stopped its worker
    idle_s: float = 0.0  # since its worker last moved
    done: bool = False  # its worker has just finished
    rank_failure: RankFailure | None = None


class Alive(_Message, frozen=True):
    """The hub's answer to a hello or a beat."""

    host: str
    budget_left_s: float | None = None  # once a budget has begun


class Go(_Message, frozen=True):
    """All ranks have come: where rank 0's worker listens, and this rank's place on its host."""

    host: str
    port: int
    token: str
    local_rank: int
    local_size: int
    chosen: str = ""  # the stage that the controller chose; empty for the next of those listed


class Abandon(_Message, frozen=True):
    """The stage has failed and the launch goes on. A supervisor kills its worker, and sends this back."""


class End(_Message, frozen=True):
    code: int
    text: str = ""


class Redirect(_Message, frozen=True):
    """A redirector's answer: rank 0 is there."""

    host: str


class Share(_Message, frozen=True):
    """A worker offers a value to `readers` others. With no value it asks for one, and the hub sends the offer."""

    key: str
    value: str = ""
    readers: int = 0


Message = Hello | Beat | Alive | Go | Abandon | End | Redirect | Share
_DECODER = msgspec.json.Decoder(Message)


def line_of(message: Message) -> bytes:
    return msgspec.json.encode(message) + b"\n"


ANOTHER_JOB = line_of(
    End(
        Exit.USAGE,
        "another job is using this master port; choose another MASTER_PORT, or give all ranks one CCBENCH_JOB_ID",
    )
)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(2)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self._partial = b""

    def send(self, message: Message) -> None:
        # A broken connection shows when it is read, or as silence.
        with contextlib.suppress(OSError):
            self.socket.sendall(line_of(message))

    def receive(self) -> list[Message] | None:
        """The whole messages that have come; None once the other end is gone, or is not one of ours."""
        try:
            data = self.socket.recv(2**14)
            *lines, self._partial = (self._partial + data).split(b"\n")
            messages = [_DECODER.decode(line) for line in lines]
        except (OSError, msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        return messages if data and len(self._partial) < _LONGEST_LINE else None
