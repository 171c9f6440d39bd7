"""A supervisor's connection to rank 0's, and a redirector that gives its address when the launcher does not."""

import selectors
import socket
from collections.abc import Callable
from functools import partial

from ccbench.core.statement import Statement
from ccbench.job.launchers import Identity
from ccbench.job.listener import JobListener, handshake, plain_address
from ccbench.job.messages import (
    ANOTHER_JOB,
    CHECK_HOST,
    MPI_NEVER_STARTED,
    SUPERVISOR_GONE,
    Alive,
    Beat,
    Channel,
    Hello,
    Message,
    Redirect,
)


class HubConnection:
    def __init__(
        self,
        hello: Hello,
        job_id: str,
        selector: selectors.BaseSelector,
        now: Callable[[], float],
        obey: Callable[[Message], None],
    ) -> None:
        self.address: tuple[str, int] | None = None
        self.lost = False
        self.heard_at = 0.0
        self._job_id, self._selector, self._now, self._obey = job_id, selector, now, obey
        self._channel: Channel | None = None
        self._error: OSError | None = None
        self._leader = ""  # rank 0's host, once it has answered
        self._unanswered: list[Message] = [hello]  # sent again on each new connection, until rank 0 answers

    @property
    def connected(self) -> bool:
        return self._channel is not None

    def connect(self) -> None:
        """Tries once, unless it is connected or has no address yet."""
        if self._channel or not self.address:
            return
        try:
            connection = socket.create_connection(self.address, timeout=2)
            connection.sendall(handshake(self._job_id))
        except (OSError, UnicodeError) as error:  # UnicodeError is for text that cannot be a host's name
            self._error = error if isinstance(error, OSError) else socket.gaierror()
            return
        self._channel = Channel(connection)
        self._error = ConnectionResetError()  # the explanation, should the listener close without an answer
        self.heard_at = self.heard_at or self._now()
        self._selector.register(connection, selectors.EVENT_READ, self._read)
        for message in self._unanswered:
            self._channel.send(message)

    def send(self, message: Message) -> None:
        if self._channel:
            self._channel.send(message)
        if not self._leader and isinstance(message, Beat) and message.rank_failure:
            self._unanswered.append(message)

    def _read(self) -> None:
        assert self._channel
        messages = self._channel.receive()
        moved = next((message for message in messages or () if isinstance(message, Redirect)), None)
        if messages is None or moved:
            self._selector.unregister(self._channel.socket)
            self._channel.socket.close()
            self.lost = bool(self._leader)
            if not self.lost:  # rank 0 has never answered, so `connect` tries again
                self._channel = None
        if moved and self.address:
            self.address = moved.host, self.address[1]
        for message in messages or ():
            self.heard_at = self._now()
            if isinstance(message, Alive):
                self._leader = message.host
            self._obey(message)

    def explain_absence(self, identity: Identity) -> Statement:
        """Why nothing is heard from rank 0."""
        host, port = self.address or (identity.host, identity.port)
        if self._leader and self.lost:
            return Statement(f"rank 0 on {self._leader} died", SUPERVISOR_GONE, CHECK_HOST)
        if self._leader:
            return Statement(
                f"rank 0 on {self._leader} fell silent",
                f"no answer for {self._now() - self.heard_at:.0f} s",
                "check whether it is frozen, or either host is cut off",
            )
        if self._channel or isinstance(self._error, ConnectionResetError):
            evidence = f"what listens at {host}:{port} does not answer as ccbench"
            return Statement("rank 0 never joined", evidence, "check MASTER_PORT")
        if isinstance(self._error, socket.gaierror):
            return Statement("rank 0 cannot be found", f"the name {host} does not resolve", "check MASTER_ADDR")
        if self._error and not isinstance(self._error, ConnectionRefusedError):
            return Statement(
                f"rank 0 is unreachable at {host}:{port}",
                self._error.strerror or "no answer",
                "check MASTER_ADDR, the route and the firewall",
            )
        if identity.meet_by == "mpi" and not self.address:
            return MPI_NEVER_STARTED
        evidence = f"nothing listens at {host}:{port}" if self.address else "it has not posted in torchrun's store"
        return Statement("rank 0 never joined", evidence, f"check that all {identity.size} ranks were started")


class Redirector:
    """Slurm lists a step's hosts but does not say which has rank 0. Usually the first has, so all ranks call that.

    If it has not, a rank on the first host listens instead. Rank 0 calls there too, and the others are sent on
    to the address that it called from.
    """

    def __init__(self, server: socket.socket, job_id: str, selector: selectors.BaseSelector) -> None:
        self._selector = selector
        self._leader = ""
        self._waiting: list[Channel] = []
        JobListener(server, job_id, selector, self._admit, ANOTHER_JOB)

    def _admit(self, connection: socket.socket) -> None:
        self._selector.register(connection, selectors.EVENT_READ, partial(self._read, Channel(connection)))

    def _read(self, channel: Channel) -> None:
        if (messages := channel.receive()) is None:
            self._selector.unregister(channel.socket)
            channel.socket.close()
        for hello in (message for message in messages or () if isinstance(message, Hello)):
            if hello.rank == 0:
                self._leader = plain_address(channel.socket.getpeername()[0])
                channel.send(Alive(self._leader))
            else:
                self._waiting.append(channel)
        while self._leader and self._waiting:
            self._waiting.pop().send(Redirect(self._leader))
