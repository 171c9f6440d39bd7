"""all_reduce over the hosts in a given order, which is the order of the library's ring."""

import time
from collections.abc import Sequence

from ccbench.benchmarks.fabric.stream import RAMP
from ccbench.collectives.definitions import Layout, Piece
from ccbench.core.communicator import Communicator
from ccbench.core.dtypes import DTYPES
from ccbench.job.progress import CONNECTING
from ccbench.job.stage import Job
from ccbench.measure.check import DataCheck, exact_oracle
from ccbench.measure.clock import HostClock
from ccbench.measure.engine import Round, Workload
from ccbench.measure.memory import Buffers, set_bytes
from ccbench.results.records import Fault

_FLOAT = DTYPES["float"]


class OrderedAllReduce(Workload[Fault]):
    def __init__(self, job: Job, ranks: Sequence[int], size_bytes: int, calls: int, window_s: float) -> None:
        """With a window, other hosts stream for that long, and only the calls that they overlap count."""
        self._calls, self._window_s = calls, window_s
        self._job, memory, count = job, job.device.memory, max(1, size_bytes // _FLOAT.size_bytes)
        layout = Layout(count, count, (Piece(0, count, None),))
        buffers = Buffers.cut(memory, memory.allocate(set_bytes(layout, _FLOAT, True)), layout, _FLOAT, True)
        self._check = DataCheck(buffers, exact_oracle(_FLOAT, "sum", len(ranks), memory), ranks, job.me)
        self.comm: Communicator = job.connect(ranks)
        self._launch = self.comm.all_reduce(*buffers.pairs()[0], "sum")
        self._fault: Fault | None = None

    def run(self, block: int, of: Round) -> list[float]:
        if of.phase == CONNECTING:
            self._call()  # the library connects its ring in the first
            return []
        began_s, times_s = time.monotonic(), []
        time.sleep(RAMP * self._window_s)
        for call in range(self._calls):
            self._job.progress.mark(of.phase, operation=call + 1)
            time_s = self._call()
            if not self._window_s or time.monotonic() - began_s < self._window_s:
                times_s.append(time_s)
        return times_s

    def _call(self) -> float:
        """With fresh data, since a reduction in place would feed on its own result."""
        self._check.prepare(slice(0, 1))
        time_s = HostClock(self.comm.begin_barrier(), self._job.device.drain).time([self._launch])
        self._fault = self._fault or self._check.judge(slice(0, 1), "timed")
        return time_s

    def verify(self) -> Fault | None:
        return self._fault
