"""One rank's side of a replay: a sequence of operations, bound to buffers and groups, timed and checked."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, cycle
from typing import NamedTuple

from ccbench.benchmarks.replay.workload import Operation
from ccbench.collectives.definitions import COLLECTIVES, Layout, Piece, Shape
from ccbench.collectives.patterns import SHIFT
from ccbench.core.buffers import Buffer
from ccbench.core.communicator import Communicator, Launch
from ccbench.core.dtypes import DTYPES, Dtype
from ccbench.job.stage import Job
from ccbench.measure.check import DataCheck, Oracle
from ccbench.measure.clock import HostClock
from ccbench.measure.collective_check import CollectiveCheck
from ccbench.measure.engine import Round, Workload
from ccbench.measure.memory import Buffers, set_bytes
from ccbench.results.records import Fault

Faults = dict[int, Fault]
"""The wrong data of each operation, by its first place in the sequence."""
_BYTES_A_SIGN_OF_LIFE = 2**26  # a CPU rank reports progress this often, since a step may outlast --timeout


@dataclass(frozen=True)
class RankCall:
    """A rank's part in an operation."""

    operation: Operation
    members: tuple[int, ...]  # of its communicator; all ranks for send_recv
    shape: Shape
    layout: Layout
    in_place: bool
    splits: tuple[list[int], list[int]] | None = None  # of all_to_allv: the elements sent, and those received

    @classmethod
    def of(cls, operation: Operation, job: Job, rank: int) -> "RankCall | None":
        place = next((place for place, group in enumerate(operation.groups) if rank in group), None)
        if place is None:
            return None
        collective, width = COLLECTIVES[operation.test], operation.element_bytes
        is_pairs = operation.test == "send_recv"
        members = tuple(range(job.size)) if is_pairs else operation.groups[place]
        size, me = len(members), members.index(rank)
        count = operation.size_bytes // width // (size if collective.divides else 1)
        pairs = tuple((src, dst) for src, dst in operation.groups) if is_pairs else None
        shape = Shape(count, width, size, me, operation.root, pairs=pairs)
        if not operation.splits:
            in_place = collective.has_in_place and job.backend.placements(operation.test)[0] == "in"
            return cls(operation, members, shape, collective.layout(shape), in_place)
        # rows[a][b] is the number of elements that member a sends to member b.
        rows = [[nbytes // width for nbytes in row] for row in operation.splits[place * size : (place + 1) * size]]
        recvs = [row[me] for row in rows]
        starts = accumulate(recvs, initial=0)
        pieces = (
            Piece(at, rows[peer][me], peer, sum(rows[peer][:me])) for peer, at in zip(range(size), starts, strict=False)
        )
        layout = Layout(sum(rows[me]), sum(recvs), tuple(piece for piece in pieces if piece.count))
        return cls(operation, members, shape, layout, False, (rows[me], recvs))

    @property
    def dtype(self) -> Dtype:
        return DTYPES[self.operation.dtype or "uint8"]

    @property
    def op(self) -> str | None:
        return "sum" if COLLECTIVES[self.operation.test].reduces else None

    @property
    def set_bytes(self) -> int:
        return set_bytes(self.layout, self.dtype, self.in_place)

    def bind(self, comm: Communicator, send: Buffer, recv: Buffer) -> Launch:
        if self.splits:
            return comm.all_to_allv(send, recv, *self.splits)
        return COLLECTIVES[self.operation.test].bind(comm, send, recv, self.shape)


@dataclass(frozen=True)
class Rank:
    """What a rank keeps from row to row."""

    job: Job
    comms: Mapping[tuple[int, ...], Communicator]
    pool: Buffer
    oracles: dict[tuple[Dtype, str | None, int], Oracle]

    @property
    def everyone(self) -> Communicator:
        return self.comms[tuple(range(self.job.size))]


class _Bound(NamedTuple):
    check: CollectiveCheck
    launches: list[Launch]  # one for each set of buffers


class CallSequence(Workload[Faults]):
    """The operations run one after another, and all ranks take them in the same order.

    Each operation has `sets` sets of buffers, or as many as it has calls in a block if that is fewer. If `sets` is 0,
    all operations share the same memory, so their data is checked only by `verify`, after the timing.
    """

    def __init__(self, me: Rank, operations: Sequence[Operation], sets: int, block: int, row: int) -> None:
        self._me, self._sets, self._block, self._shift = me, sets, block, row * SHIFT
        places: dict[Operation, int] = {}
        self._order = [places.setdefault(operation, place) for place, operation in enumerate(operations)]
        self._uses = Counter(self._order)
        self._operations = operations
        self._bound: dict[int, _Bound] = {}

    def prepare(self) -> None:
        me, memory, at = self._me, self._me.job.device.memory, 0
        barrier = me.everyone.barrier() if me.job.device.is_cpu else None
        self._clock = HostClock(me.everyone.begin_barrier(), memory.drain, barrier)
        for place, uses in self._uses.items():
            if not (call := RankCall.of(self._operations[place], me.job, me.job.rank)):
                continue
            sets = max(1, min(self._sets, uses * self._block))
            buffers = Buffers.cut(memory, me.pool, call.layout, call.dtype, call.in_place, sets)
            inputs, outputs = (side._replace(at=at + side.at) for side in (buffers.inputs, buffers.outputs))
            buffers = replace(buffers, inputs=inputs, outputs=outputs)
            at += sets * call.set_bytes if self._sets else 0
            oracle = me.oracles[call.dtype, call.op, len(call.members)]
            check = DataCheck(buffers, oracle, call.members, me.job.me, self._shift + 16 * place)
            launches = [call.bind(me.comms[call.members], send, recv) for send, recv in buffers.pairs()]
            self._bound[place] = _Bound(CollectiveCheck(me.job, check, bool(call.op), call.shape.count), launches)
            check.prepare(slice(None))

    def _launches(self, block: int) -> list[Launch]:
        job, launches, moved = self._me.job, list[Launch](), 0
        turns = {place: cycle(bound.launches) for place, bound in self._bound.items()}
        for number, place in enumerate(self._order * block, 1):
            if place in turns:
                launches.append(next(turns[place]))
            moved += self._operations[place].size_bytes
            if job.device.is_cpu and moved >= _BYTES_A_SIGN_OF_LIFE and len(self._order) > 1:
                launches.append(partial(job.progress.mark, job.progress.read().phase, operation=number))
                moved = 0
        return launches

    def run(self, block: int, of: Round) -> list[float]:
        time_s = self._clock.time(self._launches(block)) / block
        if self._sets:
            for place, bound in self._bound.items():
                calls = block * self._uses[place]
                bound.check.after_block(slice(calls), calls, "timed")
        return [time_s]

    def verify(self) -> Faults:
        """Each operation once more, alone and on other data."""
        for check, launches in self._bound.values():
            check.exactly(launches[0])
        return {place: check.fault for place, (check, _) in self._bound.items() if check.fault}
