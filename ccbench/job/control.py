"""Agreement among the workers, over connections of their own and never through the library under test.

Every rank makes the same calls in the same order. A call costs each rank one message. The connections form a star with
rank 0 at its centre.
"""

import contextlib
import copy
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, Protocol, TypeVar, cast

import msgspec

from ccbench.job.listener import JobListener, handshake
from ccbench.job.messages import Go
from ccbench.job.progress import Progress

T = TypeVar("T")
U = TypeVar("U")
# When a subset of the ranks works without rank 0, its first member sends these requests to rank 0, which relays for it.
_COLLECT, _DELIVER, _REPORT, _END = b"c", b"d", b"r", b"e"
_PAST_EVERY_CALL = 2**62  # so that a rank that stands aside is never the one that a hang is blamed on


class Star(Protocol):
    """Carries lines between rank 0 and each other rank."""

    def collect(self, line: bytes) -> list[bytes]:
        """Each rank gives a line. Rank 0 gets those of ranks 1 and up; the others get none, and do not wait."""

    def deliver(self, lines: Sequence[bytes]) -> bytes:
        """Rank 0 gives a line for each rank, and each gets its own."""


class SocketStar:
    def __init__(self, rank: int, size: int, go: Go, server: socket.socket | None) -> None:
        """Rank 0 has the server."""
        self._rank = rank
        self._peers = list(self._admitted(server, size, go.token)) if server else [self._to_rank_0(go)]

    @staticmethod
    def _admitted(server: socket.socket, size: int, token: str) -> list["_Peer"]:
        connections: list[socket.socket] = []
        with selectors.DefaultSelector() as selector:

            def admit(connection: socket.socket) -> None:
                connections.append(connection)
                connection.send(b"\n")

            listener = JobListener(server, token, selector, admit)
            while len(connections) < size - 1:
                for key, _ in selector.select():
                    key.data()
            listener.close()
        peers = {int(peer.read()): peer for peer in map(_Peer, connections)}
        return [peers[rank] for rank in range(1, size)]

    def _to_rank_0(self, go: Go) -> "_Peer":
        while True:
            connection = socket.create_connection((go.host, go.port))
            with contextlib.suppress(ConnectionError):
                connection.sendall(handshake(go.token))
                if connection.recv(1):
                    (peer := _Peer(connection)).write(b"%d" % self._rank)
                    return peer
            connection.close()

    def collect(self, line: bytes) -> list[bytes]:
        if self._rank == 0:
            return [peer.read() for peer in self._peers]
        self._peers[0].write(line)
        return []

    def deliver(self, lines: Sequence[bytes]) -> bytes:
        if self._rank:
            return self._peers[0].read()
        for peer, line in zip(self._peers, lines[1:], strict=True):
            peer.write(line)
        return lines[0]

    def among(self, members: Sequence[int]) -> Star:
        """The star of these ranks alone, for one of them. If rank 0 is no member, it must call `relay` meanwhile."""
        if self._rank != members[0]:
            return self
        if self._rank:
            return _RelayedStar(self._peers[0], len(members))
        smaller = copy.copy(self)
        smaller._peers = [self._peers[rank - 1] for rank in members[1:]]
        return smaller

    def relay(self, members: Sequence[int]) -> Iterator[bytes]:
        """Only rank 0 has a connection to every rank, so it carries the lines of the first member and the others."""
        first, *others = (self._peers[rank - 1] for rank in members)
        while (request := first.read().rstrip(b"\n")) != _END:
            if request.startswith(_REPORT):
                yield request.removeprefix(_REPORT)
                continue
            for other in others:
                source, target = (other, first) if request == _COLLECT else (first, other)
                target.write(source.read().rstrip(b"\n"))

    def report(self, lines: Iterable[bytes]) -> None:
        """On the first member: sends lines for `relay` to yield on rank 0, and then ends the relay."""
        for line in lines:
            self._peers[0].write(_REPORT + line)
        self._peers[0].write(_END)


class _RelayedStar:
    """The centre of a star whose lines all pass through rank 0."""

    def __init__(self, rank_0: "_Peer", size: int) -> None:
        self._rank_0, self._size = rank_0, size

    def collect(self, line: bytes) -> list[bytes]:
        self._rank_0.write(_COLLECT)
        return [self._rank_0.read() for _ in range(1, self._size)]

    def deliver(self, lines: Sequence[bytes]) -> bytes:
        self._rank_0.write(b"\n".join([_DELIVER, *lines[1:]]))
        return lines[0]


class _Peer:
    """A connection to another worker.

    If the other end is gone, a read waits until the supervisor kills this worker. Raising an error would make this rank
    look like a culprit, when the supervisors already know who was lost.
    """

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection, self._lines = connection, connection.makefile("rb")

    def write(self, line: bytes) -> None:
        with contextlib.suppress(OSError):
            self._connection.sendall(line + b"\n")

    def read(self) -> bytes:
        with contextlib.suppress(OSError):
            if (line := self._lines.readline()).endswith(b"\n"):
                return line
        threading.Event().wait()
        raise AssertionError


class Control:
    """Values travel as JSON. A call's `kind` is the type that they arrive as; plain numbers and text need none."""

    def __init__(self, star: Star, rank: int, size: int, progress: Progress) -> None:
        self.rank = rank
        self.size = size
        self.progress = progress
        self._star = star
        self._calls = 0
        self._extra: tuple[Callable[[], Any], Any, Callable[[list[Any]], None]] | None = None

    def _agree(self) -> None:
        self._calls += 1
        self.progress.agree(self._calls)

    def gather(self, value: T, kind: Any = Any) -> list[T]:
        """Every rank's value, in rank order, on rank 0; an empty list on the others, which do not wait."""
        self._agree()
        own = msgspec.json.encode(value)
        lines = self._collect_with_extra(own) if self._extra else [own, *self._star.collect(own)]
        return [] if self.rank else [_decoder(kind).decode(line) for line in lines]

    @contextlib.contextmanager
    def also_gathering(self, read: Callable[[], T], kind: Any, hear: Callable[[list[T]], None]) -> Iterator[None]:
        """Inside this block, every gather also brings each rank's `read()` to rank 0's `hear`, in the same message."""
        self._extra = read, kind, hear
        try:
            yield
        finally:
            self._extra = None

    def _collect_with_extra(self, own: bytes) -> list[bytes]:
        assert self._extra
        read, kind, hear = self._extra
        own += b"\t" + msgspec.json.encode(read())  # JSON holds no bare tab
        parts = [line.split(b"\t") for line in (own, *self._star.collect(own))]
        if self.rank == 0:
            hear([_decoder(kind).decode(extra) for _, extra in parts])
        return [line for line, _ in parts]

    def broadcast(self, value: T | None, kind: Any = Any) -> T:
        """Rank 0's value."""
        self._agree()
        line = self._star.deliver([] if self.rank else [msgspec.json.encode(value)] * self.size)
        return cast(T, _decoder(kind).decode(line) if self.rank else value)

    def scatter(self, values: Sequence[T], kind: Any = Any) -> T:
        """This rank's of the values that rank 0 gives. A broadcast of them all would grow with the job."""
        self._agree()
        return cast(T, _decoder(kind).decode(self._star.deliver([msgspec.json.encode(each) for each in values])))

    def decide(self, value: T, choose: Callable[[list[T]], U]) -> U:
        """What rank 0 chooses from every rank's value. No rank returns before all have called."""
        values = self.gather(value)
        return self.broadcast(choose(values) if values else None)

    def barrier(self) -> None:
        self.decide(None, len)

    @property
    def _sockets(self) -> SocketStar:
        assert isinstance(self._star, SocketStar)
        return self._star

    def among(self, members: Sequence[int]) -> "Control":
        """Agreement among these ranks alone, numbered from 0. Afterwards all ranks call `reunite`."""
        return Control(self._sockets.among(members), members.index(self.rank), len(members), self.progress)

    def relay(self, members: Sequence[int]) -> Iterator[bytes]:
        """On rank 0, while ranks agree without it. It yields what the first of them reports."""
        self.progress.agree(_PAST_EVERY_CALL)
        return self._sockets.relay(members)

    def report_to_rank_0(self, members: Sequence[int], lines: Iterable[bytes]) -> None:
        """On every member while rank 0 relays. Only the first one's lines are kept."""
        if self.rank == members[0]:
            self._sockets.report(lines)
        else:
            deque(lines, maxlen=0)

    def reunite(self) -> None:
        """A barrier for ranks that have not all made the same calls."""
        self.progress.agree(_PAST_EVERY_CALL)
        self._star.collect(b"")
        self._star.deliver([b""] * self.size)
        self._agree()


@cache
def _decoder(kind: Any) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(kind)
