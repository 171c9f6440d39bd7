"""Rank 0's supervisor hears every other: it starts each stage when all are ready, and decides when the run broke."""

import math
import secrets
import selectors
import signal
import socket
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from ccbench.core.errors import Exit, Failure, FailureKind
from ccbench.job import culprit
from ccbench.job.culprit import RankState
from ccbench.job.heartbeat import Heartbeat
from ccbench.job.listener import JobListener, plain_address
from ccbench.job.messages import (
    ANOTHER_JOB,
    SUPERVISOR_GONE,
    Abandon,
    Alive,
    Beat,
    Channel,
    End,
    Go,
    Hello,
    Message,
    RankFailure,
    RankFailureKind,
    Share,
)

SETTLE_S = 0.7  # the wait after the first failure, which may be only the echo of another rank's that is yet to be heard
_CONCLUDING_S = 0.4  # kept at the end of a budget, for the supervisor's next tick and for the verdict
_MOST_CONCLUDING_S = 120.0  # the others wait no longer for rank 0's verdict, since it may hang on a dead file system


@dataclass
class Hub:
    _server: socket.socket
    _job_id: str
    _host: str
    _size: int
    _heartbeat: Heartbeat
    _selector: selectors.BaseSelector
    _now: Callable[[], float]

    def __post_init__(self) -> None:
        self.stage_timeout_s = math.inf  # the running stage's own timeout, where that is shorter than the job's
        self._abandoning: set[int] = set()  # the ranks that have yet to kill their workers
        self._channels: dict[int, Channel] = {}
        self._members: dict[int, RankState] = {}
        self._ranks: dict[Channel, int] = {}
        self._ready = 0
        self._started = False
        self._moved_at = self._now()
        self._failed_at: float | None = None
        self._refusal: Failure | None = None
        self._woke_at = -math.inf  # when this process last woke from a stop longer than the timeout
        self._frozen_s = 0.0
        self._offers: dict[str, Share] = {}
        self._askers: dict[str, list[Channel]] = defaultdict(list)
        self._budget_ends_at: float | None = None
        self._listener = JobListener(self._server, self._job_id, self._selector, self._accept, ANOTHER_JOB)

    @property
    def members(self) -> list[RankState]:
        return [self._members[rank] for rank in sorted(self._members)]

    @property
    def all_ready(self) -> bool:
        """Every rank has joined, or has finished the stage."""
        return self._ready == self._size and self._failed_at is None

    @property
    def _is_starting(self) -> bool:
        return any(member.position.is_starting for member in self._members.values())

    def _accept(self, connection: socket.socket) -> None:
        channel = Channel(connection)
        self._selector.register(channel.socket, selectors.EVENT_READ, partial(self._read, channel))

    def _read(self, channel: Channel) -> None:
        messages = channel.receive()
        for message in messages or ():
            if channel in self._ranks:
                self._hear_member(channel, self._members[self._ranks[channel]], message)
            elif isinstance(message, Hello):
                self._admit(channel, message)
        if messages is None:
            self._drop(channel)

    def _hear_member(self, channel: Channel, member: RankState, message: Message) -> None:
        if isinstance(message, Beat):
            self._hear_beat(channel, member, message)
        elif isinstance(message, Share):
            self._share(channel, message)
        elif isinstance(message, Abandon):
            self._abandoning.discard(member.rank)
            member.done = True
            self._ready += 1

    def _drop(self, channel: Channel) -> None:
        self._selector.unregister(channel.socket)
        channel.socket.close()
        if channel in self._ranks:
            member = self._members[self._ranks[channel]]
            if not member.rank_failure:
                self._note(member, RankFailure(RankFailureKind.DIED, SUPERVISOR_GONE))

    def _share(self, channel: Channel, share: Share) -> None:
        """A value is passed on once it has been offered, and all its readers have asked for it."""
        key = share.key
        if share.value:
            self._offers[key] = share
        else:
            self._askers[key].append(channel)
        if key in self._offers and len(self._askers[key]) == self._offers[key].readers:
            offer = self._offers.pop(key)
            for asker in self._askers.pop(key):
                asker.send(offer)

    def _admit(self, channel: Channel, hello: Hello) -> None:
        rank = hello.rank
        if self._started:
            channel.send(End(Exit.USAGE, "another job is using this master port; choose another MASTER_PORT"))
            return
        if rank in self._members:
            hosts = f"{self._members[rank].host} and {hello.host}"
            text = f"two processes, on {hosts}, are both rank {rank}; give each its own RANK"
            self._refusal = Failure(FailureKind.REFUSED, text)
            channel.send(End(Exit.USAGE))
            return
        self._members[rank] = RankState(rank, hello.host, hello.settings, heard_at=self._now())
        self._channels[rank], self._ranks[channel] = channel, rank
        if rank < self._size:
            self._ready += 1
        self._moved_at = self._now()
        channel.send(Alive(self._host))

    def _hear_beat(self, channel: Channel, member: RankState, beat: Beat) -> None:
        member.heard_at = self._now()
        if member.rank in self._abandoning:
            return  # it speaks of the stage that has failed
        if not member.rank_failure:
            member.position, member.stopped = beat.position, beat.stopped
        self._moved_at = max(self._moved_at, self._now() - beat.idle_s)
        if beat.done:
            member.done = True
            self._ready += 1
        elif not beat.rank_failure:
            channel.send(Alive(self._host, self._budget_left_s))
        # A rank's first failure counts, with one exception. A scheduler's SIGTERM may kill the worker a moment before
        # it reaches the supervisor, and the interrupt then replaces the death.
        elif not member.rank_failure or (
            beat.rank_failure.kind is RankFailureKind.INTERRUPTED and member.rank_failure.signal == signal.SIGTERM
        ):
            self._note(member, beat.rank_failure)

    def _note(self, member: RankState, rank_failure: RankFailure) -> None:
        member.rank_failure, member.failed_at = rank_failure, self._now()
        if self._failed_at is None:
            self._failed_at = self._now()

    @property
    def can_go_on(self) -> bool:
        """Whether another stage can follow a failure: every supervisor still answers, and none was interrupted."""
        if not self._started or self._abandoning:
            return False
        for member in self.members:
            is_connected = self._channels[member.rank].socket.fileno() >= 0
            is_silent = self._now() - member.heard_at > self._heartbeat.silence_s
            is_interrupted = member.rank_failure and member.rank_failure.kind is RankFailureKind.INTERRUPTED
            if not is_connected or is_silent or is_interrupted:
                return False
        return True

    def abandon_stage(self) -> None:
        """All ranks are ready again once each has killed its worker."""
        self._ready, self._moved_at, self._failed_at = 0, self._now(), None
        self._abandoning, self.stage_timeout_s = set(self._members), math.inf
        self._offers.clear()
        self._askers.clear()
        for member in self.members:
            member.rank_failure, member.stopped, member.done = None, False, False
            self._channels[member.rank].send(Abandon())

    def start_stage(self, port: int, chosen: str) -> None:
        self._started, self._ready, self._moved_at = True, 0, self._now()
        token = secrets.token_hex(16)
        on_host, placed = Counter(member.host for member in self.members), Counter[str]()
        for member in self.members:
            channel, member.done = self._channels[member.rank], False
            # The address by which this rank reached us is one that it can reach.
            host = plain_address(channel.socket.getsockname()[0])
            channel.send(Go(host, port, token, placed[member.host], on_host[member.host], chosen))
            placed[member.host] += 1

    def start_budget(self) -> None:
        """The workers have met, with their libraries loaded and their devices open."""
        if self._budget_ends_at is None and self._heartbeat.budget_s < math.inf:
            self._budget_ends_at = self._now() + self._heartbeat.budget_s

    @property
    def _budget_left_s(self) -> float | None:
        return None if self._budget_ends_at is None else self._budget_ends_at - self._now()

    def verdict_by_budget(self) -> Failure | None:
        """Why the run must end for its budget, if it must.

        The budget begins when the workers have met. Until then they may load for minutes, but a supervisor that is
        silent for as long as a whole budget is lost.
        """
        now, heartbeat, left_s = self._now(), self._heartbeat, self._budget_left_s
        if left_s is not None and left_s <= _CONCLUDING_S and not self.all_ready:
            return culprit.blame_at_budget(self.members, now, now - self._moved_at, heartbeat)
        if heartbeat.budget_s < math.inf and left_s is None and now - self._moved_at > heartbeat.silence_s:
            longest_silence_s = max(heartbeat.budget_s - _CONCLUDING_S, heartbeat.stuck_s)
            if any(now - member.heard_at > longest_silence_s for member in self._members.values()):
                return self.stall(f"no answer within the budget of {heartbeat.budget_s:g} s")
        return None

    def woke(self, frozen_s: float) -> None:
        """Notes a long stop. mpirun wakes a stopped rank 0 to end it, and it must not then blame the others."""
        if frozen_s > self._heartbeat.timeout_s and self._members:
            self._woke_at, self._frozen_s = self._now(), frozen_s

    def verdict(self) -> Failure | None:
        """Why the run must end now, if it must."""
        now, heartbeat = self._now(), self._heartbeat
        if self._failed_at is not None:
            if self._failed_at - self._woke_at < heartbeat.silence_s:
                return culprit.blame_leader(self.members, self._frozen_s)
            if now - self._failed_at <= SETTLE_S or culprit.may_be_an_echo(self.members, now, heartbeat.silence_s):
                return None
            return culprit.blame_rank_failure(self.members, now, heartbeat.silence_s)
        if self._refusal and (self.all_ready or now - self._moved_at > heartbeat.silence_s):
            return self._refusal
        if self.all_ready:
            return None if self._started else culprit.disagreement(self.members)
        timeout_s = heartbeat.timeout_s
        if self.stage_timeout_s < min(timeout_s, now - self._moved_at) and not self._is_starting:
            timeout_s = self.stage_timeout_s
        if now - self._moved_at > timeout_s + heartbeat.beat_s:
            return self.stall(f"no progress for {timeout_s:g} s")
        return None

    def stall(self, why: str) -> Failure:
        return culprit.blame_stall(self.members, self._size, self._now(), self._heartbeat.silence_s, why)

    def overdue(self, why: str) -> Failure:
        """At the deadline. A run that still moves has no culprit."""
        if len(self._members) < self._size or self._now() - self._moved_at > self._heartbeat.silence_s:
            failure = self.stall(why)
            return replace(failure, kind=FailureKind.DEADLINE) if failure.kind is FailureKind.STUCK else failure
        seen = f"{why} while {self._members[0].position.activity}"
        return Failure(FailureKind.DEADLINE, seen, advice="raise --deadline, or measure less")

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """While rank 0 judges a large run or draws its page, the others must not take it for lost."""
        done = threading.Event()

        def reassure() -> None:
            until = time.monotonic() + _MOST_CONCLUDING_S
            while not done.wait(self._heartbeat.beat_s) and time.monotonic() < until:
                for channel in self._channels.values():
                    channel.send(Alive(self._host))

        (thread := threading.Thread(target=reassure, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def end(self, code: int) -> None:
        self._listener.close()  # first, since a job that starts next may meet at the same port
        for channel in self._channels.values():
            channel.send(End(code))
