"""One round on every rank: rank 0 gives each its task, and all go through the engine together."""

from collections.abc import Sequence
from dataclasses import dataclass

from ccbench.benchmarks.fabric.ring import OrderedAllReduce
from ccbench.benchmarks.fabric.stream import Incast, Stream, StreamEnd
from ccbench.collectives.patterns import SHIFT
from ccbench.job.progress import CONNECTING, NOBODY
from ccbench.job.stage import Job
from ccbench.measure.engine import TIMING, Engine, Round, RowState, Workload
from ccbench.measure.observers import RUN_QUEUE_DELAY
from ccbench.results.records import Fault, Metric


@dataclass(frozen=True)
class RankTask:
    """What one rank does in a round: `calls` calls of all_reduce over `ring`, streams with `peers`, or nothing."""

    size_bytes: int
    time_s: float = 0.0
    peers: tuple[int, ...] = ()
    leads: bool = False
    both_ways: bool = False
    ring: tuple[int, ...] = ()
    calls: int = 0


class Rounds:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._ends: list[StreamEnd] = []
        self.engine = Engine.of(job, short_rows=True)
        self.metrics: list[Metric] = []
        self.cpu_waits_pct: list[float] = []  # the longest of each round

    def run(self, tasks: Sequence[RankTask | None]) -> RowState[Fault] | None:
        """Only rank 0 gives the tasks. Returns None once there are no more."""
        job = self._job
        if (task := job.control.scatter(tasks, RankTask | None)) is None:
            return None
        job.progress.mark(CONNECTING, "fabric", peer=task.peers[0] if task.peers else NOBODY)
        workload, rounds = self._workload(task), [Round(CONNECTING, [0]), Round(TIMING, [1])]
        state = self.engine.measure(workload, Fault, lambda state: iter(rounds), ())
        if isinstance(workload, OrderedAllReduce):
            workload.comm.close()
        for end in self._ends:
            end.close(broken=False)
        self.metrics += state.metrics
        self.cpu_waits_pct.append(max((m.value for m in state.metrics if m.name == RUN_QUEUE_DELAY), default=0.0))
        return state

    def _workload(self, task: RankTask) -> Workload[Fault]:
        if task.ring:
            del self._ends[1:]  # frees an incast's buffers, to make room for the ring's buffer
            return OrderedAllReduce(self._job, task.ring, task.size_bytes, task.calls, task.time_s)
        if not task.peers:
            return Workload()
        self._ends = [end for end in self._ends if end.size_bytes == task.size_bytes]
        self._ends += [StreamEnd(self._job, task.size_bytes) for _ in task.peers[len(self._ends) :]]
        streams = [
            Stream(end, peer, task.leads, task.both_ways, task.time_s, self.engine.rows * SHIFT)
            for end, peer in zip(self._ends, task.peers, strict=False)
        ]
        return Incast(streams) if len(streams) > 1 else streams[0]
