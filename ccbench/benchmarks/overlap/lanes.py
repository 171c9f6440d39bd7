"""Two lanes of work that run at once: streams on an accelerator, threads on the CPU."""

import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, Literal

from torch import Tensor

from ccbench.backends.device import Device
from ccbench.core.communicator import Communicator, Launch, Work, complete

Transfers = Sequence[tuple[int, Tensor]]
IN_FLIGHT = 2  # transfers on the CPU: one on the wire and the next posted, so that the wire never idles
Timer = Callable[[], dict[str, float]]
"""Runs a barrier and then the steps. Returns the seconds until each part had ended, and until all had: "total"."""


@dataclass(frozen=True)
class LaneStep:
    """A lane starts its steps in order."""

    call: Launch
    lane: Literal["main", "comm"] = "main"
    after: int | None = None  # the earlier step whose data it reads
    ends: str = ""  # the part that has ended with it; of several steps, the last counts


def _times(steps: Sequence[LaneStep], ended_s: dict[int, float]) -> dict[str, float]:
    parts = {steps[index].ends: seconds for index, seconds in sorted(ended_s.items()) if steps[index].ends}
    return parts | {"total": max(ended_s.values())}


class Streams:
    """The host only queues: events order the two streams and keep their time."""

    def __init__(self, device: Device, comm: Communicator) -> None:
        self._device, self._comm = device, comm
        self._barrier = comm.barrier()
        # A transfer's kernel that queued behind a GEMM's blocks would not start until they had all run.
        self._streams = {"main": device.module.current_stream(), "comm": device.module.Stream(priority=-1)}

    def exchange(self, sends: Transfers, recvs: Transfers) -> Launch:
        """A transfer that will run on the comm lane's stream."""
        with self._device.module.stream(self._streams["comm"]):
            return self._comm.exchange(sends, recvs)

    def timer(self, steps: Sequence[LaneStep]) -> Timer:
        module, streams = self._device.module, self._streams
        # Only the last step of each part on each lane needs a time. A later step overwrites an earlier one's entry.
        timed = set({(step.lane, step.ends): index for index, step in enumerate(steps)}.values())
        awaited = {step.after for step in steps if step.after is not None}
        events = {index: module.Event(enable_timing=index in timed) for index in timed | awaited}
        start = module.Event(enable_timing=True)
        lazy = sys.modules.get(self._device.accelerator.lazy_module)

        def queue(index: int, step: LaneStep, stream: Any) -> None:
            if step.after is not None:
                stream.wait_event(events[step.after])
            complete(step.call)
            if lazy:
                lazy.mark_step()  # a lazy mode would fuse the steps, and start none before the end
            if index in events:
                events[index].record(stream)

        def run() -> dict[str, float]:
            self._device.drain()
            complete(self._barrier)
            # Steps queued behind the barrier would be let go together, and a GEMM would beat the first transfer.
            self._device.drain()
            start.record(streams["main"])
            streams["comm"].wait_event(start)
            for index, step in enumerate(steps):
                if step.lane == "main":
                    queue(index, step, streams["main"])
                else:
                    with module.stream(streams["comm"]):
                        queue(index, step, streams["comm"])
            for stream in streams.values():
                stream.synchronize()
            return _times(steps, {index: start.elapsed_time(events[index]) / 1e3 for index in timed})

        return run

    def close(self) -> None:
        """torch keeps its streams in a pool."""


class Threads:
    """The calling thread is the comm lane: MPI allows no other, and moves data only while it waits in a call."""

    def __init__(self, comm: Communicator) -> None:
        self._comm = comm
        self._barrier = comm.barrier()
        self._main_lane = ThreadPoolExecutor(1)

    def exchange(self, sends: Transfers, recvs: Transfers) -> Launch:
        return self._comm.exchange(sends, recvs)

    def timer(self, steps: Sequence[LaneStep]) -> Timer:
        return partial(self._side_by_side if any(step.lane == "comm" for step in steps) else self._in_turn, steps)

    def _in_turn(self, steps: Sequence[LaneStep]) -> dict[str, float]:
        complete(self._barrier)
        start = perf_counter()
        return _times(steps, {index: _run_after(None, step) - start for index, step in enumerate(steps)})

    def _side_by_side(self, steps: Sequence[LaneStep]) -> dict[str, float]:
        start: Future[float] = Future()
        ends: list[Future[float]] = []
        for step in steps:
            needs = start if step.after is None else ends[step.after]
            ends.append(self._main_lane.submit(_run_after, needs, step) if step.lane == "main" else Future())
        complete(self._barrier)
        start.set_result(perf_counter())
        _communicate(steps, ends)
        return _times(steps, {index: end.result() - start.result() for index, end in enumerate(ends)})

    def close(self) -> None:
        self._main_lane.shutdown()


def _run_after(needs: Future[float] | None, step: LaneStep) -> float:
    if needs:
        needs.result()
    complete(step.call)
    return perf_counter()


def _communicate(steps: Sequence[LaneStep], ends: Sequence[Future[float]]) -> None:
    posted: deque[tuple[Work | None, Future[float]]] = deque()

    def finish_oldest() -> None:
        work, end = posted.popleft()
        if work is not None:
            work.wait()
        end.set_result(perf_counter())

    for step, end in zip(steps, ends, strict=True):
        if step.lane == "comm":
            needs = None if step.after is None else ends[step.after]
            while len(posted) >= IN_FLIGHT or (posted and needs and not needs.done()):
                finish_oldest()
            if needs:
                needs.result()
            posted.append((step.call(), end))
    while posted:
        finish_oldest()


Lanes = Streams | Threads
