"""Runs a case on one rank: copies its image to the device, makes the calls, and has what they left judged."""

import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ccbench.benchmarks.verify.case import Case
from ccbench.benchmarks.verify.draw import MiB, Ranks
from ccbench.benchmarks.verify.image import Image
from ccbench.benchmarks.verify.result import Result
from ccbench.benchmarks.verify.slots import ALIGN_BYTES, Slot
from ccbench.core.buffers import Buffer, Memory
from ccbench.core.communicator import Communicator, Launch, complete
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import UsageError
from ccbench.core.text import one_line
from ccbench.core.units import format_memory
from ccbench.implementations.implementation import Implementation
from ccbench.job.progress import CONNECTING, LEAVING
from ccbench.job.stage import Job

_NO_MEMORY = re.compile("out of memory|can(no|')t allocate memory", re.IGNORECASE)
_LATE_S = 0.003
_MOST_QUEUED = 32  # calls between two signs of life


class Runner:
    def __init__(self, job: Job, implementations: Mapping[str, Implementation]) -> None:
        self._job, self._implementations = job, implementations
        self._comms: dict[tuple[str, Ranks], Communicator | None] = {}  # None where this rank is no member
        # The last is in use. A library may hold registrations of the earlier ones, so none is freed.
        self._pools: dict[tuple[str, Ranks], list[Buffer]] = defaultdict(list)
        self._before = np.empty(0, np.uint8)

    def connect(self, case: Case) -> None:
        """All ranks call this. A failure here is not the case's, so the progress names none."""
        if (key := (case.impl, case.ranks)) not in self._comms:
            self._job.progress.mark(CONNECTING, "")
            is_member = self._job.rank in case.ranks
            self._comms[key] = self._implementations[case.impl].job.connect(case.ranks) if is_member else None
            self._job.control.barrier()

    def close(self) -> None:
        self._job.leave_together()
        for comm in filter(None, reversed(self._comms.values())):
            self._job.progress.mark(LEAVING)
            comm.close()

    def run(self, case: Case) -> Result:
        """All ranks call this, once they have connected for it."""
        self._job.progress.mark("verifying", f"{case.impl} {case}")
        comm, memory = self._comms[case.impl, case.ranks], self._implementations[case.impl].job.device.memory
        if case.test == "barrier":
            return self._barrier(case, comm, memory)
        try:
            return self._with_data(case, comm, memory) if comm else Result()
        except Exception as error:
            if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):  # a crash would be laid to the library
                size = format_memory(case.total_bytes)
                raise UsageError(f"memory ran out in a case of {size}; lower --max-size") from None
            if self._implementations[case.impl].functions is None or not _is_beyond_torch(case):
                raise
            return Result(refusal=f"it raises {type(error).__name__}: {one_line(error, 120)}")

    def _with_data(self, case: Case, comm: Communicator, memory: Memory) -> Result:
        image = Image(case, comm.rank)
        if len(self._before) < image.nbytes:
            self._before = np.empty(2 * image.nbytes, np.uint8)
        image.write(before := self._before[: image.nbytes])
        pool = self._pool(case, comm, image.nbytes + (image.slots[0].stop + ALIGN_BYTES if case.reuses_buffers else 0))
        # Nothing waits between the copies and the calls, so a library that ignores the stream's order is caught.
        uploaded = memory.upload(before)
        launches = self._launches(case, comm, memory, pool, image.slots)
        if comm.rank == case.late and (pause := memory.pause(2 * _LATE_S)):
            pause()  # so its input is not there yet when its host makes the call
        pool[: image.nbytes].copy_(uploaded)
        self._call(case, comm, memory, launches)
        after = memory.download(pool, 0, image.nbytes)
        self._job.progress.mark("checking")
        return image.judge(before, after)

    def _pool(self, case: Case, comm: Communicator, nbytes: int) -> Buffer:
        """All members ask for the same size. An implementation's own memory serves one group alone."""
        implementation = self._implementations[case.impl]
        pools = self._pools[case.impl, case.ranks if has_own_memory(implementation) else ()]
        if not pools or pools[-1].nbytes < nbytes:
            pools.append(implementation.allocate(comm, max(4 * MiB, 2 * nbytes)))
        return pools[-1]

    def _launches(
        self, case: Case, comm: Communicator, memory: Memory, pool: Buffer, slots: Sequence[Slot]
    ) -> list[Launch]:
        def bound(slot: Slot, moved_by: int = 0) -> Launch:
            send = memory.typed(pool, slot.input_at + moved_by, slot.layout.send_count, DTYPES[case.dtype])
            recv = memory.typed(pool, slot.output_at + moved_by, slot.layout.recv_count, DTYPES[case.dtype])
            return slot.bind(case, comm, send, recv)

        if not case.reuses_buffers:
            return [bound(slot) for slot in slots]
        # Each slot in turn is copied to one after the last, where the call is bound, and back.
        start, stop = slots[-1].stop, slots[-1].stop + slots[0].stop
        shared, spare, call = pool[start:stop], pool[stop : stop + ALIGN_BYTES], bound(slots[0], start)
        graphs: list[Launch] = []

        def through_shared(slot: Slot) -> None:
            own = pool[slot.start : slot.stop]
            if case.mode == "graph" and slot is not slots[0] and not graphs:
                # Captured after the first call has connected. The copy keeps the graph from being empty.
                graphs.append(memory.captured([call, partial(_copy, shared[:ALIGN_BYTES], spare)]))
            shared.copy_(own)
            complete(graphs[0] if graphs else call)
            own.copy_(shared)

        return [partial(through_shared, slot) for slot in slots]

    def _call(self, case: Case, comm: Communicator, memory: Memory, launches: Sequence[Launch]) -> None:
        if case.mode == "grouped":
            launches = [comm.together(launches)]
        works = []
        for number, launch in enumerate(launches):
            if comm.rank == case.late and number in (0, len(launches) // 2):
                time.sleep(_LATE_S)
            self._job.progress.mark("verifying", operation=number + 1 if len(launches) > 1 else 0)
            if case.mode == "overlapped":
                works.append(launch())
            else:
                complete(launch)
            if (number + 1) % _MOST_QUEUED == 0:
                memory.drain()
        for work in works:
            if work is not None:
                work.wait()

    def _barrier(self, case: Case, comm: Communicator | None, memory: Memory) -> Result:
        """Needs no common clock: the late rank starts its wait after every other has read its own."""
        began_at = time.monotonic()
        self._job.control.barrier()
        if comm is None:
            return Result()
        barrier = comm.barrier()
        for number in range(1, case.calls + 1):
            if comm.rank == case.late and number == case.calls:
                time.sleep(_LATE_S * case.calls)
            self._job.progress.mark("verifying", operation=number)
            complete(barrier)
        memory.drain()
        waited_s, least_s = time.monotonic() - began_at, _LATE_S * case.calls
        if case.late is None or waited_s > 0.9 * least_s:
            return Result()
        late = f"rank {case.ranks[case.late]} entered after {1e3 * least_s:g} ms"
        return Result("early_exit", f"left after {1e3 * waited_s:.2f} ms, and {late}")


def _is_beyond_torch(case: Case) -> bool:
    """Much of torch lacks these, so functions that are built on it may refuse them with an error."""
    is_integer_avg = case.op == "avg" and not DTYPES[case.dtype].floating
    return is_integer_avg or case.dtype in ("uint32", "uint64", "f8e4m3", "f8e5m2")


def _copy(source: Buffer, target: Buffer) -> None:
    target.copy_(source)


def has_own_memory(implementation: Implementation) -> bool:
    return hasattr(implementation.functions, "empty")
