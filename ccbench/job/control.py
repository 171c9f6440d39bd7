"""Agreement among the workers, over connections of their own and never through the library under test.

Every rank makes the same calls in the same order. A call costs each rank one message.
"""

import contextlib
import selectors
import socket
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol, TypeVar, cast

import msgspec

from ccbench.job.door import Door, knock
from ccbench.job.messages import Go
from ccbench.job.progress import Progress

T = TypeVar("T")
U = TypeVar("U")


class Star(Protocol):
    """Carries lines between rank 0 and each other rank."""

    def collect(self, line: bytes) -> list[bytes]:
        """Those of ranks 1 and up, on rank 0. The others do not wait."""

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

            door = Door(server, token, selector, admit)
            while len(connections) < size - 1:
                for key, _ in selector.select():
                    key.data()
            door.close()
        peers = {int(peer.read()): peer for peer in map(_Peer, connections)}
        return [peers[rank] for rank in range(1, size)]

    def _to_rank_0(self, go: Go) -> "_Peer":
        while True:
            connection = socket.create_connection((go.host, go.port))
            with contextlib.suppress(ConnectionError):
                connection.sendall(knock(go.token))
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


class _Peer:
    """When the other end is gone this waits to be ended. The supervisors say who is lost; an error is an echo."""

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

    def _agree(self) -> None:
        self._calls += 1
        self.progress.agree(self._calls)

    def gather(self, value: T, kind: Any = Any) -> list[T]:
        """Every rank's value, in rank order, on rank 0; an empty list on the others, which do not wait."""
        self._agree()
        others = self._star.collect(own := msgspec.json.encode(value))
        return [] if self.rank else [_decoder(kind).decode(line) for line in (own, *others)]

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


@cache
def _decoder(kind: Any) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(kind)
