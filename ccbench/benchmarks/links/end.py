"""One rank's end of a pair. It does what rank 0 orders, and answers with figures or with the library's error."""

import re
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch

from ccbench.backends.interface import Communicator, Launch
from ccbench.collectives.dtypes import DTYPES
from ccbench.collectives.layout import Layout, Piece
from ccbench.collectives.patterns import SHIFT
from ccbench.job.control import NEVER
from ccbench.job.join import Job
from ccbench.job.progress import CONNECTING
from ccbench.measure import oracles
from ccbench.measure.buffers import Buffers, set_bytes
from ccbench.measure.check import Check
from ccbench.measure.loop import Stopwatch, in_turn

BYTES = DTYPES["uint8"]
MOST_SETS = 4
_TRIPS, _PING_BLOCKS = 4, 5
_PATIENCE = 0.15  # of the timeout: gloo waits five times as long to connect, and must give up before the watchdog


def one_set_bytes(size_bytes: int) -> int:
    return set_bytes(Layout(size_bytes, 0, ()), BYTES, in_place=False)


class End:
    """A communicator lives for one round and holds two ranks, so neither their number nor their memory grows."""

    def __init__(self, job: Job, size_bytes: int, sets: int, checking: bool) -> None:
        self._job, self._size_bytes, self._checking = job, size_bytes, checking
        self._pool = torch.zeros(sets * one_set_bytes(size_bytes), dtype=torch.uint8, device=job.device.where)
        self._token = torch.zeros(8, dtype=torch.uint8, device=job.device.where)
        self._patience_s = job.settings.timeout * _PATIENCE
        self._comm: Communicator | None = None
        self._peer = self._shift = 0

    def obey(self, order: Sequence[Any]) -> dict[str, Any]:
        name, *arguments = order
        try:
            return {"answer": getattr(self, name)(*arguments)}
        except Exception as error:
            # The libraries raise RuntimeError, but for nccl4py. Any other error is ours, and no fault of a link.
            ours = not isinstance(error, RuntimeError) and type(error).__name__ != "NCCLError"
            if ours or isinstance(error, torch.OutOfMemoryError):
                raise
            failed_at = time.time()
            self.close(broken=True)
            text = re.sub(r"\[[^]]*\.(cc|cpp|h):\d+\] ?", "", " ".join(str(error).split()))
            return {"error": text[:160], "at": failed_at}

    def connect(self, peer: int, serial: int) -> None:
        job, self._peer, self._shift = self._job, peer, serial * SHIFT
        ends = sorted((job.rank, peer))
        job.progress.mark(CONNECTING, f"link {ends[0]}-{ends[1]}")
        # An accelerator's library would meet its own timeout by stalling or ending the process; `_drain` keeps time.
        self._comm = job.backend.connect(ends, self._patience_s if job.device.is_cpu else NEVER.total_seconds())
        self._drain()

    def close(self, broken: bool) -> None:
        comm, self._comm = self._comm, None
        if comm:
            self._job.progress.mark("closing")
            comm.abort() if broken else comm.close()

    def _drain(self) -> None:
        """NCCL waits for ever for a dead peer, so its stream is polled."""
        device = self._job.device
        if device.where.type != "cuda":
            device.drain()
            return
        done, until = device.module.current_stream().query, time.monotonic() + self._patience_s
        while not done():
            if time.monotonic() > until:
                raise RuntimeError(f"nothing arrived for {self._patience_s:g} s")

    def _bound(self, buffer: torch.Tensor, sending: bool) -> Launch:
        assert self._comm
        post = [(1 - self._comm.rank, buffer)]
        return self._comm.exchange(post, []) if sending else self._comm.exchange([], post)

    def _timed(self, launches: Sequence[Launch]) -> float:
        assert self._comm
        return Stopwatch(self._comm.line_up(), self._drain).time(launches)

    def ping(self, sending: bool) -> list[float]:
        """Seconds for half a round trip, in each block but the first, which may have to connect."""
        self._job.progress.mark("pinging")
        trip = [self._bound(self._token, sending), self._bound(self._token, not sending)]
        self._timed(trip)
        return [self._timed(trip * _TRIPS) / (2 * _TRIPS) for _ in range(_PING_BLOCKS)]

    def transfer(self, sending: bool, blocks: Sequence[int]) -> dict[str, Any]:
        """Seconds for one transfer in each block, and the first fault. A block ends with the receiver's receipt."""
        job, size = self._job, self._size_bytes
        layout = Layout(size, 0, ()) if sending else Layout(0, size, (Piece(0, size, self._peer),))
        buffers = Buffers.cut(self._pool, layout, BYTES, in_place=False)
        oracle = oracles.exact(BYTES, None, job.size, job.device.where)
        check = Check(buffers, oracle, range(job.size), job.me, self._shift)
        launches = [self._bound(send if sending else recv, sending) for send, recv in buffers.pairs()]
        receipt, times_s, fault = self._bound(self._token, not sending), [], None
        check.prepare(slice(None))
        for operations in blocks:
            job.progress.mark("timing")
            times_s.append(self._timed([*in_turn(launches, operations), receipt]) / operations)
            if self._checking and not sending:
                used = slice(0, operations)
                fault = fault or check.judge(used, "timed")
                check.prepare(used)
        return {"times_s": times_s, "fault": fault and asdict(fault)}
