"""Each collective in one place: its buffers, its right answer, its bus factor and its call.

`count` is nccl-tests' count: a rank's share for the collectives that divide a buffer, else the whole buffer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from ccbench.core.buffers import Buffer
from ccbench.core.communicator import Communicator, Launch, complete

ALIGN_BYTES = 16


@dataclass(frozen=True)
class Shape:
    """One call of a collective, as one rank sees it."""

    count: int
    element_bytes: int
    nranks: int
    rank: int = 0
    root: int = 0
    op: str = "sum"
    pairs: tuple[tuple[int, int], ...] | None = None

    @property
    def total(self) -> int:
        return self.count * self.nranks


@dataclass(frozen=True)
class Piece:
    """`count` elements of the output, from `at`, must equal those of rank `source`'s input from `source_at`.

    A source of None stands for the reduction of all ranks' inputs.
    """

    at: int
    count: int
    source: int | None
    source_at: int = 0


@dataclass(frozen=True)
class Layout:
    """One rank's buffers, in elements, and what its output must hold."""

    send_count: int
    recv_count: int
    pieces: tuple[Piece, ...]  # empty where this rank's output is not defined
    send_at: int = 0  # in place, where the input and output lie in the one buffer
    recv_at: int = 0


@dataclass(frozen=True)
class Collective:
    name: str
    layout: Callable[[Shape], Layout]
    bind: Callable[[Communicator, Buffer, Buffer, Shape], Launch]
    bus_factor: Callable[[int], float]  # busBW / algBW, from the number of ranks; docs/method.md derives each
    divides: bool = False  # the size is divided into a share for each rank
    input_is_share: bool = False  # a rank's input is one such share, as in all_gather
    reduces: bool = False
    rooted: bool = False
    has_in_place: bool = True
    alg_factor: Callable[[int], float] = lambda n: 1.0

    def size_count(self, shape: Shape) -> int:
        """The elements that a row's size stands for."""
        if self.name == "all_to_allv":
            return sum(uneven_counts(shape))
        return shape.total if self.divides else shape.count


def _others(n: int) -> float:
    return (n - 1) / n


def _once(n: int) -> float:
    return 1.0


def _from_each(s: Shape, source_at: int = 0) -> tuple[Piece, ...]:
    return tuple(Piece(peer * s.count, s.count, peer, source_at) for peer in range(s.nranks))


def _gathered(s: Shape) -> Layout:
    return Layout(s.count, s.total, _from_each(s), send_at=s.rank * s.count)


def _scattered(s: Shape, source: int | None) -> Layout:
    return Layout(s.total, s.count, (Piece(0, s.count, source, s.rank * s.count),), recv_at=s.rank * s.count)


def _at_root(s: Shape, layout: Layout) -> Layout:
    return layout if s.rank == s.root else Layout(layout.send_count, layout.recv_count, (), layout.send_at)


def _whole(s: Shape, source: int | None) -> Layout:
    return Layout(s.count, s.count, (Piece(0, s.count, source),))


def uneven_counts(s: Shape) -> list[int]:
    """What all_to_allv sends to the rank at each distance round the ring: in proportion to it, as in nccl-tests.

    On 4 ranks with 240 elements in all, a rank keeps 0, and sends 40, 80 and 120 to the next three.
    """
    if s.nranks == 1:
        return [s.count]
    distances = s.nranks * (s.nranks - 1) // 2
    unit = ALIGN_BYTES // s.element_bytes if s.count * s.element_bytes >= ALIGN_BYTES else 1
    return [distance * s.total // distances // unit * unit for distance in range(s.nranks)]


def _uneven_layout(s: Shape) -> Layout:
    counts = uneven_counts(s)
    nearer = [0, *accumulate(counts)]  # nearer[d] is what goes to all ranks at a distance below d
    pieces, at = [], 0
    for peer in range(s.nranks):
        distance, distance_to_0 = (s.rank - peer) % s.nranks, -peer % s.nranks
        # The peer's input is in rank order. So it starts with the share for rank 0, and then wraps round the ring.
        source_at = nearer[distance] - nearer[distance_to_0]
        if distance < distance_to_0:
            source_at += nearer[-1]
        pieces.append(Piece(at, counts[distance], peer, source_at))
        at += counts[distance]
    return Layout(at, at, tuple(pieces))


def _uneven_call(comm: Communicator, send: Buffer, recv: Buffer, s: Shape) -> Launch:
    counts, peers = uneven_counts(s), range(s.nranks)
    return comm.all_to_allv(
        send, recv, [counts[(p - s.rank) % s.nranks] for p in peers], [counts[(s.rank - p) % s.nranks] for p in peers]
    )


def _partners(s: Shape) -> tuple[list[int], list[int]]:
    """Whom this rank sends to, and whom it receives from."""
    if s.pairs is None:
        return [(s.rank + 1) % s.nranks], [(s.rank - 1) % s.nranks]
    return [dst for src, dst in s.pairs if src == s.rank], [src for src, dst in s.pairs if dst == s.rank]


def busiest_side(pairs: tuple[tuple[int, int], ...] | None) -> int:
    """How many messages the busiest rank sends or receives in one send_recv."""
    return max(max(Counter(side).values()) for side in zip(*pairs, strict=True)) if pairs else 1


def _pairs_layout(s: Shape) -> Layout:
    sources = _partners(s)[1]
    pieces = tuple(Piece(slot * s.count, s.count, peer) for slot, peer in enumerate(sources))
    return Layout(s.count, s.count * len(sources), pieces)


def _pairs_call(comm: Communicator, send: Buffer, recv: Buffer, s: Shape) -> Launch:
    targets, sources = _partners(s)
    return comm.exchange(
        [(peer, send) for peer in targets],
        [(peer, recv[slot * s.count : (slot + 1) * s.count]) for slot, peer in enumerate(sources)],
    )


def _hypercube_call(comm: Communicator, send: Buffer, recv: Buffer, s: Shape) -> Launch:
    """In each step, a rank swaps all that it has with the rank whose number differs in one bit, and so doubles it."""

    def held(rank: int, ranks: int) -> Buffer:
        first = rank - rank % ranks
        return recv[first * s.count : (first + ranks) * s.count]

    own = held(s.rank, 1)
    spans = [2**bit for bit in range(s.nranks.bit_length() - 1)]
    steps = [comm.exchange([(s.rank ^ n, held(s.rank, n))], [(s.rank ^ n, held(s.rank ^ n, n))]) for n in spans]
    out_of_place = own.data_ptr() != send.data_ptr()

    def launch() -> None:
        if out_of_place:
            own.copy_(send)
        for step in steps:
            complete(step)

    return launch


COLLECTIVES = {
    collective.name: collective
    for collective in (
        Collective(
            "all_reduce",
            lambda s: _whole(s, None),
            lambda comm, send, recv, s: comm.all_reduce(send, recv, s.op),
            lambda n: 2 * _others(n),
            reduces=True,
        ),
        Collective(
            "all_gather",
            _gathered,
            lambda comm, send, recv, s: comm.all_gather(send, recv),
            _others,
            divides=True,
            input_is_share=True,
        ),
        Collective(
            "reduce_scatter",
            lambda s: _scattered(s, None),
            lambda comm, send, recv, s: comm.reduce_scatter(send, recv, s.op),
            _others,
            divides=True,
            reduces=True,
        ),
        Collective(
            "broadcast",
            lambda s: _whole(s, s.root),
            lambda comm, send, recv, s: comm.broadcast(send, recv, s.root),
            _once,
            rooted=True,
        ),
        Collective(
            "reduce",
            lambda s: _at_root(s, _whole(s, None)),
            lambda comm, send, recv, s: comm.reduce(send, recv, s.op, s.root),
            _once,
            reduces=True,
            rooted=True,
        ),
        Collective(
            "all_to_all",
            lambda s: Layout(s.total, s.total, _from_each(s, s.rank * s.count)),
            lambda comm, send, recv, s: comm.all_to_all(send, recv),
            _others,
            divides=True,
            has_in_place=False,
        ),
        Collective("all_to_allv", _uneven_layout, _uneven_call, _others, divides=True, has_in_place=False),
        Collective(
            "gather",
            lambda s: _at_root(s, _gathered(s)),
            lambda comm, send, recv, s: comm.gather(send, recv, s.root),
            _others,
            divides=True,
            input_is_share=True,
            rooted=True,
        ),
        Collective(
            "scatter",
            lambda s: _scattered(s, s.root),
            lambda comm, send, recv, s: comm.scatter(send, recv, s.root),
            _others,
            divides=True,
            rooted=True,
        ),
        Collective("send_recv", _pairs_layout, _pairs_call, _once, has_in_place=False),
        Collective(
            "barrier", lambda s: Layout(0, 0, ()), lambda comm, send, recv, s: comm.barrier(), _once, has_in_place=False
        ),
        # An all_gather made of pairwise exchanges. nccl-tests counts only the bytes received, in algBW too.
        Collective(
            "hypercube", _gathered, _hypercube_call, _once, divides=True, input_is_share=True, alg_factor=_others
        ),
    )
}

STANDARD_TESTS = tuple(name for name in COLLECTIVES if name != "hypercube")
ALIASES = {name.replace("_", ""): name for name in COLLECTIVES} | {
    "all2all": "all_to_all",
    "all2allv": "all_to_allv",
    "bcast": "broadcast",
}
