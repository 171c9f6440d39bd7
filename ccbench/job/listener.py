"""A listening port that trusts nobody. Whoever connects must first send a handshake with the job's id."""

import contextlib
import hashlib
import ipaddress
import resource
import selectors
import socket
from collections.abc import Callable
from functools import partial

_GREETING = b"ccbench "
MOST_STRANGERS = 256  # connections without a handshake yet. A rank that is dropped with them connects again


def handshake(job_id: str) -> bytes:
    return _GREETING + hashlib.sha256(job_id.encode(errors="replace")).hexdigest().encode() + b"\n"


def loopback_of(master: str) -> str | None:
    """The address to listen on, if the master's name is one of this host alone."""
    with contextlib.suppress(ValueError):
        return master if ipaddress.ip_address(master).is_loopback else None
    return "127.0.0.1" if master == "localhost" else None


def listen(master: str, port: int, ranks: int) -> socket.socket:
    """A job that meets on the loopback address listens on no other."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (needed := 2 * ranks + 4 * MOST_STRANGERS):
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed if hard < 0 else min(needed, hard), hard))
    address, backlog = loopback_of(master) or "", ranks + 1024
    both = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, backlog=backlog, dualstack_ipv6=both)


def reserve_port() -> socket.socket:
    """Holds a free port. While this socket is open the kernel gives the port to nobody, but `listen` can take it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("", 0))
    return reservation


def plain_address(address: str) -> str:
    return address.removeprefix("::ffff:")


class JobListener:
    def __init__(
        self,
        server: socket.socket,
        job_id: str,
        selector: selectors.BaseSelector,
        admit: Callable[[socket.socket], None],
        refusal: bytes = b"",
    ) -> None:
        """`refusal` is the answer to a rank of another job."""
        self._server, self._selector = server, selector
        self._handshake, self._admit, self._refusal = handshake(job_id), admit, refusal
        self._strangers: dict[socket.socket, bytes] = {}  # the oldest first, each with what it has sent
        server.setblocking(False)
        selector.register(server, selectors.EVENT_READ, self._accept)

    def _accept(self) -> None:
        try:
            connection = self._server.accept()[0]
        except OSError:  # it has gone again, or there is no descriptor left
            connection = None
        if self._strangers and (connection is None or len(self._strangers) >= MOST_STRANGERS):
            self._forget(next(iter(self._strangers))).close()
        if connection:
            connection.setblocking(False)
            self._strangers[connection] = b""
            self._selector.register(connection, selectors.EVENT_READ, partial(self._hear, connection))

    def _forget(self, connection: socket.socket) -> socket.socket:
        del self._strangers[connection]
        self._selector.unregister(connection)
        return connection

    def _hear(self, connection: socket.socket) -> None:
        if connection not in self._strangers:  # dropped since the selector named it
            return
        data = b""
        with contextlib.suppress(OSError):
            data = connection.recv(len(self._handshake) - len(self._strangers[connection]))
        heard = self._strangers[connection] = self._strangers[connection] + data
        may_be_ours = _GREETING.startswith(heard[: len(_GREETING)]) and len(heard) < len(self._handshake)
        if heard == self._handshake:
            self._admit(self._forget(connection))
        elif not data or not may_be_ours:
            with contextlib.suppress(OSError), self._forget(connection):
                connection.send(self._refusal if heard.startswith(_GREETING) else b"")

    def close(self) -> None:
        for connection in list(self._strangers):
            self._forget(connection).close()
        self._selector.unregister(self._server)
        self._server.close()
