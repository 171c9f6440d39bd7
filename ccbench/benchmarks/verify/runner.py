"""Runs a case on one rank: copies its image to the device, makes the calls, and checks what they left."""

import contextlib
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ccbench.benchmarks.verify.case import Case, OperationKey
from ccbench.benchmarks.verify.draw import MiB, Ranks
from ccbench.benchmarks.verify.held_error import HeldError
from ccbench.benchmarks.verify.image import Image
from ccbench.benchmarks.verify.result import Result
from ccbench.benchmarks.verify.slots import ALIGN_BYTES, Slot
from ccbench.core.buffers import Buffer, Memory
from ccbench.core.communicator import Communicator, Launch, complete
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import BrokenError, UsageError
from ccbench.core.text import one_line, printable
from ccbench.core.units import format_memory
from ccbench.implementations.implementation import Implementation
from ccbench.job.progress import CONNECTING, LEAVING, OPENING
from ccbench.job.stage import Job

_NO_MEMORY = re.compile("out of memory|can(no|')t allocate memory", re.IGNORECASE)
_CODING_ERRORS = (NameError, AttributeError, IndexError, ArithmeticError, ImportError)  # never a library's refusal
_LATE_S = 0.003
_MOST_QUEUED = 32  # calls, after which the host waits for the device, so that progress stays true
_WAIT_FOR_PEERS_S = 2.0  # for the other ranks to raise an error too


class _CallError(Exception):
    """Wraps an error that the implementation raised as a call was bound or made, to tell it from one of ours."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class Runner:
    def __init__(self, job: Job, implementations: Mapping[str, Implementation], may_compile: bool) -> None:
        """With `may_compile`, a function's first call of each operation and group size has the job's whole timeout."""
        self._job, self._implementations, self._may_compile = job, implementations, may_compile
        self._comms: dict[tuple[str, Ranks], Communicator | None] = {}  # None where this rank is no member
        # The last pool of each list is in use. A library may hold registrations of the earlier ones, so none
        # is freed.
        self._pools: dict[object, list[Buffer]] = defaultdict(list)
        self._before = np.empty(0, np.uint8)
        self._called: set[tuple[OperationKey, int]] = set()
        self._held: HeldError | None = None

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
        """All ranks call this, once they have connected for it. If any has `raised`, all call `recover` next."""
        self._job.progress.mark("verifying", f"{case.impl} {case}")
        comm, memory = self._comms[case.impl, case.ranks], self._implementations[case.impl].job.device.memory
        if case.test == "barrier":
            return self._barrier(case, comm, memory)
        try:
            return self._with_data(case, comm, memory) if comm else Result()
        except Exception as caught:
            error, is_of_call = (caught.cause, True) if isinstance(caught, _CallError) else (caught, False)
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):  # else the library would get the blame
            raise UsageError(f"memory ran out in a case of {format_memory(case.total_bytes)}; lower --max-size")
        if not is_of_call or isinstance(error, OSError | UsageError | BrokenError):
            raise error
        self._held = HeldError(error, min(_WAIT_FOR_PEERS_S, self._job.settings.timeout / 2))
        text = f"{type(error).__name__}: {printable(one_line(error, 300))}"
        return Result("raised", text, may_be_refusal=not isinstance(error, _CODING_ERRORS))

    def recover(self, case: Case) -> None:
        """Returns if every member raised an error and their group still works. Else the error ends the workers."""
        held, self._held, control = self._held, None, self._job.control
        error, is_member = held.release() if held else None, self._job.rank in case.ranks
        works = False
        if control.decide(error is not None or not is_member, all):
            failure = self._trial_transfer(case)
            if control.decide(failure == "raised" or not is_member, all):
                failure = self._trial_transfer(case, reconnects=True)
            works = not failure
        if error and not works:
            self._job.progress.mark("verifying")
            raise error
        control.barrier()

    def _trial_transfer(self, case: Case, reconnects: bool = False) -> str:
        """How a send_recv on the case's group fails, if it does.

        An error between ncclGroupStart and ncclGroupEnd leaves the group open, and later calls then silently do
        nothing. A send_recv shows that even on one rank, where a collective would not.
        """
        key, job = (case.impl, case.ranks), self._implementations[case.impl].job
        if (comm := self._comms[key]) is None:
            return ""
        with contextlib.suppress(Exception):
            job.device.memory.drain()
            if reconnects:
                job.watched.discard(comm)
                comm.abort()
                comm = self._comms[key] = job.connect(case.ranks)
            transfer = Case("send_recv", "float", count=64, ranks=case.ranks, values="normal", impl=case.impl)
            return self._with_data(transfer, comm, job.device.memory).failure
        return "raised"

    def _with_data(self, case: Case, comm: Communicator, memory: Memory) -> Result:
        image = Image(case, comm.rank)
        if len(self._before) < image.nbytes:
            self._before = np.empty(2 * image.nbytes, np.uint8)
        image.write(before := self._before[: image.nbytes])
        pool = self._pool(case, comm, image.nbytes + (image.slots[0].stop + ALIGN_BYTES if case.reuses_buffers else 0))
        # Nothing waits between the copies and the calls, so a library that ignores the stream's order is caught.
        uploaded = memory.upload(before)
        pause = memory.pause(2 * _LATE_S) if comm.rank == case.late else None
        try:
            launches = self._launches(case, comm, memory, pool, image.slots)
            if pause:
                pause()  # so its input is not there yet when its host makes the call
            pool[: image.nbytes].copy_(uploaded)
            self._call(case, comm, memory, launches)
        except Exception as error:
            raise _CallError(error) from None
        after = memory.download(pool, 0, image.nbytes)
        self._job.progress.mark("checking")
        return image.judge(before, after)

    def _pool(self, case: Case, comm: Communicator, nbytes: int) -> Buffer:
        """All members ask for the same size. An implementation's own memory serves one group alone."""
        implementation = self._implementations[case.impl]
        pools = self._pools[case.impl, comm if has_own_memory(implementation) else None]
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
        works, progress = [], self._job.progress
        is_first = self._may_compile and (case.operation, case.nranks) not in self._called
        compiles = is_first and self._implementations[case.impl].functions is not None
        for number, launch in enumerate(launches):
            if comm.rank == case.late and number in (0, len(launches) // 2):
                time.sleep(_LATE_S)
            phase = OPENING if compiles and not number else "verifying"
            progress.mark(phase, operation=number + 1 if len(launches) > 1 else 0)
            if case.mode == "overlapped":
                works.append(launch())
            else:
                complete(launch)
            if (number + 1) % _MOST_QUEUED == 0:
                memory.drain()
        if compiles:
            progress.mark("verifying")  # the host has compiled it, so a kernel that never ends is a hang like any other
        if case.count:
            self._called.add((case.operation, case.nranks))
        for work in works:
            if work is not None:
                work.wait()

    def _barrier(self, case: Case, comm: Communicator | None, memory: Memory) -> Result:
        """Checks that no rank leaves the barrier before the late one enters.

        It needs no common clock. Every rank reads its own before the control barrier, and the late one sleeps after
        it. So a rank that has waited for less than that sleep has left early.
        """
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


def _copy(source: Buffer, target: Buffer) -> None:
    target.copy_(source)


def has_own_memory(implementation: Implementation) -> bool:
    return hasattr(implementation.functions, "empty")
