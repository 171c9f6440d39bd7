"""One rank's end of a pair: it connects, pings and transfers, and answers with times or with the library's error."""

import re
import time
from collections.abc import Sequence

import torch

from ccbench.collectives.definitions import Layout, Piece
from ccbench.core.communicator import NEVER, Communicator, Launch
from ccbench.core.dtypes import DTYPES
from ccbench.core.text import one_line
from ccbench.job.progress import CONNECTING
from ccbench.job.stage import Job
from ccbench.measure import oracles
from ccbench.measure.buffers import Buffers, set_bytes
from ccbench.measure.check import DataCheck
from ccbench.measure.clock import HostClock, in_turn
from ccbench.measure.engine import Round, RowError, Workload
from ccbench.results.records import Fault

BYTES = DTYPES["uint8"]
MOST_LINK_SETS = 4
_PATIENCE = 0.15  # of the timeout: gloo waits five times as long to connect, and must give up before the watchdog
PINGING = "pinging"


def one_set_bytes(size_bytes: int) -> int:
    return set_bytes(Layout(size_bytes, 0, ()), BYTES, in_place=False)


class Endpoint:
    """A communicator lives for one step and holds two ranks, so neither their number nor their memory grows."""

    def __init__(self, job: Job, size_bytes: int, sets: int, checking: bool) -> None:
        self.job, self.size_bytes, self.checking = job, size_bytes, checking
        self.pool = torch.zeros(sets * one_set_bytes(size_bytes), dtype=torch.uint8, device=job.device.where)
        self.token = torch.zeros(8, dtype=torch.uint8, device=job.device.where)
        self._patience_s = job.settings.timeout * _PATIENCE
        self._comm: Communicator | None = None

    def connect(self, peer: int) -> None:
        job = self.job
        # An accelerator's library would meet its own timeout by stalling or ending the process; `_drain` keeps time.
        timeout_s = self._patience_s if job.device.is_cpu else NEVER.total_seconds()
        self._comm = job.backend.connect(sorted((job.rank, peer)), timeout_s)
        self._drain()

    def close(self, broken: bool) -> None:
        comm, self._comm = self._comm, None
        if comm:
            self.job.progress.mark("closing")
            close = comm.abort if broken else comm.close
            close()

    def _drain(self) -> None:
        """NCCL waits for ever for a dead peer, so its stream is polled."""
        device = self.job.device
        if device.where.type != "cuda":
            device.drain()
            return
        done, until = device.module.current_stream().query, time.monotonic() + self._patience_s
        while not done():
            if time.monotonic() > until:
                raise RuntimeError(f"nothing arrived for {self._patience_s:g} s")

    def bound(self, buffer: torch.Tensor, sending: bool) -> Launch:
        assert self._comm
        post = [(1 - self._comm.rank, buffer)]
        return self._comm.exchange(post, []) if sending else self._comm.exchange([], post)

    def timed(self, launches: Sequence[Launch]) -> float:
        assert self._comm
        return HostClock(self._comm.begin_barrier(), self._drain).time(launches)


class OneWay(Workload[Fault]):
    """One direction of the pair. A block ends with the receiver's receipt, so that the sender's clock is true."""

    def __init__(self, end: Endpoint, peer: int, sending: bool, shift: int) -> None:
        job, size = end.job, end.size_bytes
        self._end, self._peer, self._sending = end, peer, sending
        layout = Layout(size, 0, ()) if sending else Layout(0, size, (Piece(0, size, peer),))
        oracle = oracles.exact(BYTES, None, job.size, job.device.where)
        self._check = DataCheck(
            Buffers.cut(end.pool, layout, BYTES, in_place=False), oracle, range(job.size), job.me, shift
        )
        self._fault: Fault | None = None

    def prepare(self) -> None:
        self._check.prepare(slice(None))

    def run(self, block: int, of: Round) -> list[float]:
        end, sending = self._end, self._sending
        if of.phase == CONNECTING:
            end.connect(self._peer)
            return []
        answer = end.bound(end.token, not sending)
        if of.phase == PINGING:
            return [end.timed([end.bound(end.token, sending), answer] * block) / (2 * block)]
        launches = [end.bound(send if sending else recv, sending) for send, recv in self._check.buffers.pairs()]
        time_s = end.timed([*in_turn(launches, block), answer]) / block
        if end.checking and not sending:
            used = slice(0, block)
            self._fault = self._fault or self._check.judge(used, "timed")
            self._check.prepare(used)
        return [time_s]

    def verify(self) -> Fault | None:
        return self._fault

    def row_error(self, error: Exception) -> RowError | None:
        # The libraries raise RuntimeError, but for nccl4py. Any other error is ours, and no fault of a link.
        of_library = isinstance(error, RuntimeError) or type(error).__name__ == "NCCLError"
        if not of_library or isinstance(error, torch.OutOfMemoryError):
            return None
        self._end.close(broken=True)
        return RowError("failed", re.sub(r"\[[^]]*\.(cc|cpp|h):\d+\] ?", "", one_line(error, 1000))[:160])
