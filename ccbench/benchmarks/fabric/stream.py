"""A rank's side of a flow: messages without a pause for a set time, each checked as it arrives.

Flows that share an uplink get unequal rates, so with a set number of bytes the quick ones would end early and leave the
rest a lighter load. Here all run to the same moment, and only the time in which all were running counts.
"""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import numpy as np

from ccbench.benchmarks.links.worker import BYTES, Endpoint, one_set_bytes
from ccbench.collectives.definitions import Layout, Piece
from ccbench.core.buffers import Buffer
from ccbench.core.communicator import Launch, Work
from ccbench.job.progress import CONNECTING
from ccbench.job.stage import Job
from ccbench.measure.check import DataCheck, exact_oracle
from ccbench.measure.engine import Round, Workload
from ccbench.measure.memory import Buffers
from ccbench.results.records import Fault

IN_FLIGHT = 4  # so that messages travel while one is checked, or while the rank waits for a CPU
_FLAG_BYTES = 8
RAMP = 0.25  # of the time, in which the flows start and find their shares


def pool_bytes(size_bytes: int) -> int:
    return 2 * IN_FLIGHT * one_set_bytes(size_bytes)


class StreamEnd(Endpoint):
    """With each message, the leading rank sends a flag that says whether another will follow in the same buffer.

    Only that rank reads the clock, so both ends stop after the same message.
    """

    def __init__(self, job: Job, size_bytes: int) -> None:
        super().__init__(job, size_bytes, 2 * IN_FLIGHT, checking=True)
        memory = job.device.memory
        self._flag_pools = [
            memory.upload(np.full(_FLAG_BYTES, value, np.uint8)) for value in (0, 255, *[0] * IN_FLIGHT)
        ]
        self.last, self.more, *self.heard = (memory.typed(pool, 0, _FLAG_BYTES, BYTES) for pool in self._flag_pools)

    def exchange(self, sends: Sequence[Buffer], recvs: Sequence[Buffer]) -> Launch:
        comm = self._comm
        assert comm
        sending, receiving = ([(1 - comm.rank, buffer) for buffer in side] for side in (sends, recvs))
        return self.job.device.memory.beside_queue(lambda: comm.exchange(sending, receiving))

    def wait_for(self, work: Work | None) -> None:
        """Waits for this message alone. Later ones are not in the device's queue, and go on travelling."""
        if work is not None:
            work.wait()
        device = self.job.device
        if device.kind == "cuda":
            self._drain()
        elif not device.is_cpu:
            # Such a device can only be drained as a whole. A read waits for no more than the queue.
            device.memory.download(self._flag_pools[0], 0, _FLAG_BYTES)

    def greet(self) -> None:
        """NCCL connects each direction in its first transfer, which must not be part of a round's time."""
        if not self.job.device.is_cpu:
            self.wait_for(self.exchange([self.more], [self.heard[0]])())

    def heard_more(self, slot: int) -> bool:
        """Goes by most of the flag's bytes, so that a flipped bit cannot put the two ends out of step."""
        flag = self.job.device.memory.download(self._flag_pools[2 + slot], 0, _FLAG_BYTES)
        return bool(np.median(flag) > 127)


class Stream(Workload[Fault]):
    def __init__(self, end: StreamEnd, peer: int, leads: bool, both_ways: bool, time_s: float, shift: int) -> None:
        """The rank that `leads` sends, and the other receives; with `both_ways` each does both."""
        self._end, self._peer, self._leads, self._time_s = end, peer, leads, time_s
        self._sends, self._receives = leads or both_ways, not leads or both_ways
        job, size = end.job, end.size_bytes
        layout = Layout(size, size, (Piece(0, size, peer),))
        buffers = Buffers.cut(job.device.memory, end.pool, layout, BYTES, False, IN_FLIGHT)
        oracle = exact_oracle(BYTES, None, job.size, job.device.memory)
        self._check = DataCheck(buffers, oracle, range(job.size), job.me, shift)
        self._fault: Fault | None = None

    def prepare(self) -> None:
        self._check.prepare(slice(0, IN_FLIGHT))

    def run(self, block: int, of: Round) -> list[float]:
        """A rank that receives returns the seconds for one message."""
        if of.phase == CONNECTING:
            self._end.connect(self._peer)
            self._end.greet()
            return []
        arrivals_s = self._stream()
        if not self._receives:
            return []
        # How many messages had arrived at the end of the ramp and at the end of the time, with fractions.
        began, ended = np.interp([RAMP * self._time_s, self._time_s], arrivals_s, range(len(arrivals_s)))
        return [(1 - RAMP) * self._time_s / max(float(ended - began), 1e-9)]

    def _bound(self, slot: int, flag: Buffer) -> Launch:
        send, recv = self._check.buffers.pairs()[slot]
        sends, recvs = [send] if self._sends else [], [recv] if self._receives else []
        (sends if self._leads else recvs).append(flag)
        return self._end.exchange(sends, recvs)

    def _stream(self) -> list[float]:
        """Returns the time at which each message had arrived, after a 0 for the start."""
        end, slots = self._end, range(IN_FLIGHT)
        going_on = [self._bound(slot, end.more if self._leads else end.heard[slot]) for slot in slots]
        ending = [self._bound(slot, end.last) for slot in slots] if self._leads else going_on
        began_s, arrivals_s = perf_counter(), [0.0]
        flying = deque((slot, going_on[slot](), True) for slot in slots)
        while flying:
            slot, work, said_more = flying.popleft()
            end.wait_for(work)
            arrivals_s.append(perf_counter() - began_s)
            end.job.progress.mark("streaming", operation=len(arrivals_s))
            if self._receives:
                self._fault = self._fault or self._check.judge(slice(slot, slot + 1), "timed")
                self._check.prepare(slice(slot, slot + 1), inputs_too=False)
            if said_more if self._leads else end.heard_more(slot):
                has_time = arrivals_s[-1] < self._time_s
                flying.append((slot, (going_on if has_time else ending)[slot](), has_time))
        return arrivals_s

    def verify(self) -> Fault | None:
        return self._fault


class Incast(Workload[Fault]):
    """The receiver of several streams. Each has a thread, so that a slow sender does not set the others' pace."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self._streams = streams

    def prepare(self) -> None:
        for stream in self._streams:
            stream.prepare()

    def run(self, block: int, of: Round) -> list[float]:
        """The seconds for one message of each sender."""
        with ThreadPoolExecutor(1 if of.phase == CONNECTING else len(self._streams)) as pool:
            return [time_s for own in pool.map(lambda stream: stream.run(block, of), self._streams) for time_s in own]

    def verify(self) -> Fault | None:
        return next(filter(None, (stream.verify() for stream in self._streams)), None)
