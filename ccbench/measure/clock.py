"""The timed region: bound calls and the wait for their data, and nothing else."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from time import perf_counter

import torch

from ccbench.core.communicator import Launch, complete


class HostClock:
    def __init__(self, begin_barrier: Launch, drain: Callable[[], object]) -> None:
        self._begin_barrier = begin_barrier
        self._drain = drain
        self.entries_s: list[float] = []  # how long this rank took to enter each barrier

    def time(self, launches: Iterable[Launch]) -> float:
        """Seconds from when all ranks are ready until this rank's part of the launches has arrived."""
        drain, launches = self._drain, iter(launches)
        drain()
        before = perf_counter()
        work = self._begin_barrier()
        self.entries_s.append(perf_counter() - before)
        if work is not None:
            work.wait()
            work = None  # freed now, and not by the first timed call
        drain()
        start = perf_counter()
        for launch in launches:
            work = launch()
            if work is not None:
                work.wait()
        drain()
        return perf_counter() - start


def in_turn(launches: Sequence[Launch], count: int) -> Iterable[Launch]:
    """So many launches, going round the sequence; built beforehand, so that the timed loop only walks it."""
    rounds, rest = divmod(count, len(launches))
    if count <= 2**16:
        return [*launches] * rounds + [*launches[:rest]]
    return chain(chain.from_iterable(repeat(launches, rounds)), launches[:rest])


def captured(launches: Iterable[Launch]) -> Launch:
    """The launches as one CUDA graph on the current stream. Drop it before its communicator is closed."""
    graph = torch.cuda.CUDAGraph()
    # NCCL's own threads call CUDA meanwhile.
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        for launch in launches:
            complete(launch)
    finally:
        graph.capture_end()
    return graph.replay
