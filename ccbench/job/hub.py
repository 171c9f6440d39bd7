"""Rank 0's supervisor hears every other: it starts each stage when all are ready, and judges when the run broke."""

import selectors
import socket
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ccbench.errors import Exit
from ccbench.job import culprit
from ccbench.job.culprit import Member
from ccbench.job.progress import Position
from ccbench.job.wire import Message, Wire
from ccbench.results.records import Finding

SETTLE_S = 0.7  # from the first trouble to the report, so that the cause is heard and not only its echoes


@dataclass(frozen=True)
class Pace:
    timeout_s: float

    @property
    def beat_s(self) -> float:
        return min(2.0, max(0.2, self.timeout_s / 10))

    @property
    def silence_s(self) -> float:
        return max(3 * self.beat_s, min(self.timeout_s / 2, 20))


class Hub:
    def __init__(
        self,
        server: socket.socket,
        host: str,
        size: int,
        pace: Pace,
        selector: selectors.BaseSelector,
        now: Callable[[], float],
    ) -> None:
        self._server = server
        self._host = host
        self._size = size
        self._pace = pace
        self._selector = selector
        self._now = now
        self._wires: dict[int, Wire] = {}
        self._members: dict[int, Member] = {}
        self._ranks: dict[Wire, int] = {}
        self._ready = 0
        self._started = False
        self._moved_at = now()
        self._trouble_at: float | None = None
        self._refusal: Finding | None = None
        self._woke: tuple[float, float] | None = None
        selector.register(server, selectors.EVENT_READ, self._accept)

    @property
    def members(self) -> list[Member]:
        return [self._members[rank] for rank in sorted(self._members)]

    @property
    def all_ready(self) -> bool:
        """Every rank has joined, or has finished the stage."""
        return self._ready == self._size and self._trouble_at is None

    def _accept(self) -> None:
        wire = Wire(self._server.accept()[0])
        self._selector.register(wire.socket, selectors.EVENT_READ, partial(self._read, wire))

    def _read(self, wire: Wire) -> None:
        messages = wire.receive()
        for message in messages or ():
            if wire in self._ranks:
                self._hear(wire, self._members[self._ranks[wire]], message)
            elif message["kind"] == "hello":
                self._admit(wire, message)
        if messages is None:
            self._selector.unregister(wire.socket)
            wire.socket.close()
            if wire in self._ranks and not (member := self._members[self._ranks[wire]]).trouble:
                self._note(member, "died", "its supervisor is gone too (killed, or its host went down)")

    def _admit(self, wire: Wire, hello: Message) -> None:
        rank = hello["rank"]
        if self._started:
            wire.send("end", code=Exit.USAGE, text="another job is using this master port; choose another MASTER_PORT")
            return
        if rank in self._members:
            hosts = f"{self._members[rank].host} and {hello['host']}"
            text = f"two processes, on {hosts}, are both rank {rank}; give each its own RANK"
            self._refusal = culprit.refusal(text)
            wire.send("end", code=Exit.USAGE)
            return
        self._members[rank] = Member(rank, hello["host"], hello["settings"], heard_at=self._now())
        self._wires[rank], self._ranks[wire] = wire, rank
        self._ready += rank < self._size
        self._moved_at = self._now()
        wire.send("alive", leader=self._host)

    def _hear(self, wire: Wire, member: Member, message: Message) -> None:
        member.heard_at = self._now()
        if not member.trouble:
            member.position, member.stopped = Position(*message["position"]), message["stopped"]
        self._moved_at = max(self._moved_at, self._now() - message["idle_s"])
        if message["kind"] == "beat":
            wire.send("alive")
        elif message["kind"] == "done":
            member.done = True
            self._ready += 1
        elif not member.trouble or (message["kind"] == "interrupted" and "SIGTERM" in member.detail):
            # A scheduler's SIGTERM may reach the worker a moment before its supervisor.
            self._note(member, message["kind"], message["text"])
            member.without_device = message["without_device"]

    def _note(self, member: Member, trouble: str, detail: str) -> None:
        member.trouble, member.detail, member.trouble_at = trouble, detail, self._now()
        if self._trouble_at is None:
            self._trouble_at = self._now()

    def start_stage(self, store_port: int) -> None:
        self._started, self._ready, self._moved_at = True, 0, self._now()
        on_host, placed = Counter(member.host for member in self.members), Counter[str]()
        for member in self.members:
            wire, member.done = self._wires[member.rank], False
            # The address by which this rank reached us is one that it can reach.
            host = wire.socket.getsockname()[0].removeprefix("::ffff:")
            place = {"local_rank": placed[member.host], "local_size": on_host[member.host]}
            wire.send("go", store_host=host, store_port=store_port, **place)
            placed[member.host] += 1

    def woke(self, frozen_s: float) -> None:
        """This process has stood still. mpirun wakes a stopped rank to end it, and it must not blame those who left."""
        if frozen_s > self._pace.timeout_s and self._members:
            self._woke = self._now(), frozen_s

    def verdict(self) -> Finding | None:
        """Why the run must end now, if it must."""
        now, pace = self._now(), self._pace
        if self._trouble_at is not None:
            settled = now - self._trouble_at > SETTLE_S
            if self._woke and self._trouble_at - self._woke[0] < pace.silence_s:
                return culprit.blame_leader(self.members, self._woke[1])
            return culprit.blame_trouble(self.members, now, pace.silence_s) if settled else None
        if self._refusal and (self.all_ready or now - self._moved_at > pace.silence_s):
            return self._refusal
        if self.all_ready:
            return None if self._started else culprit.disagreement(self.members)
        if now - self._moved_at > pace.timeout_s + pace.beat_s:
            return self.stall(f"no progress for {pace.timeout_s:g} s")
        return None

    def stall(self, why: str) -> Finding:
        return culprit.blame_stall(self.members, self._size, self._now(), self._pace.silence_s, why)

    def overdue(self, why: str) -> Finding:
        """At the deadline. A run that still moves has no culprit."""
        if len(self._members) < self._size or self._now() - self._moved_at > self._pace.silence_s:
            return self.stall(why)
        return culprit.breakage(f"{why}, while {self._members[0].position}; raise it, or measure less")

    def end(self, code: int) -> None:
        for wire in self._wires.values():
            wire.send("end", code=code)
