"""A supervisor's connection to rank 0's, and what to say when there is none."""

import selectors
import socket
from collections.abc import Callable

from ccbench.job.culprit import MPI_NEVER_STARTED, SUPERVISOR_GONE
from ccbench.job.launchers import Identity
from ccbench.job.messages import Alive, Channel, Hello, Message


class Uplink:
    def __init__(
        self,
        hello: Hello,
        selector: selectors.BaseSelector,
        now: Callable[[], float],
        obey: Callable[[Message], None],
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
