"""A link scan, on every rank. Rank 0 chooses each step, and all its pairs go through the engine together."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from ccbench.benchmarks.links.endpoint import BYTES, MOST_LINK_SETS, PINGING, Endpoint, OneWay, one_set_bytes
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.retest_planner import RetestPlanner, ScanStep
from ccbench.benchmarks.links.row import Ledger, LinkSample
from ccbench.benchmarks.links.schedule import Cluster, pair_of
from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.benchmarks.links.verdict import judge
from ccbench.benchmarks.links.wiring import Wiring, wiring_of
from ccbench.collectives.patterns import SHIFT
from ccbench.core.findings import Finding, Topic
from ccbench.core.topology import Pair
from ccbench.job.progress import CONNECTING, NOBODY
from ccbench.job.stage import Job, Planned, Results
from ccbench.measure.engine import TIMING, WARMING_UP, Engine, Orders, Round, Tally, Workload
from ccbench.measure.memory import Room
from ccbench.measure.policies import Pacing
from ccbench.measure.stats import Samples, spread_pct
from ccbench.results.records import Fault, Metric

_LARGEST_POOL_BYTES = 2**30  # beyond it, one set of buffers will do
_TRIPS, _PING_BLOCKS = 4, 5
_WARM_UPS = 2  # the first transfer may have to connect, so it takes another to tell how long one is


def link_pacing(iters: int | None) -> Pacing:
    return Pacing(
        iters,
        block_s=0.02,  # long beside the receipt, which a block pays once
        fewest_operations=1,
        usual_operations=256,
        most_operations=256,  # more could fill the device's queue, and a host that is blocked cannot time out
        steady_pct=2.2,  # a spread of 5% in the first five blocks
        budget_s=1.5,
        most_blocks=15,
    )


def scan(job: Job, plan: LinksPlan) -> Results:
    """Every rank must run it to its end. Rank 0 yields the samples as they come, then the rows and the findings."""
    plan.refuse_empty(Cluster(job.topology, plan.options))
    size_bytes = plan.size_bytes(job.device.is_cpu)
    job.progress.mark("allocating", "")
    scanner = _Scanner(plan.options, Endpoint(job, size_bytes, _sets(job, plan, size_bytes), plan.options.check))
    wirings = job.control.gather(wiring_of(job), Wiring)
    if job.rank == 0:
        yield from _lead(job, plan, wirings, scanner)
    while scanner.measure(None) is not None:  # on rank 0 this ends the scan, and on the others it is all of it
        pass


def _sets(job: Job, plan: LinksPlan, size_bytes: int) -> int:
    if lack := job.backend.lacks(BYTES, None, size_bytes):
        raise plan.settings.refuse("size", f"is too large: {lack}")
    room, needed = Room.agreed(job), one_set_bytes(size_bytes)
    if needed > 0.9 * room.free_bytes:
        raise room.refusal(plan.settings, "size", needed, room.fitting_size(1.25))
    return max(1, min(MOST_LINK_SETS, min(room.free_bytes // 2, _LARGEST_POOL_BYTES + 2**20) // needed))


def _lead(job: Job, plan: LinksPlan, wirings: Sequence[Wiring], scanner: "_Scanner") -> Results:
    options = plan.options
    sharing = frozenset(rank for rank, wiring in enumerate(wirings) if not wiring.own_nic)
    cluster = Cluster(job.topology, options, sharing)
    ledger = Ledger(job.topology, job.shares_device)
    planner = RetestPlanner(cluster, ledger)
    rounds, began = planner.planned, time.monotonic()
    yield Planned(2 * sum(map(len, rounds)), tuple(plan.notes(cluster, rounds, job.device.is_cpu)))
    for done, step in enumerate(planner.steps(), 1):
        records = scanner.measure(step) or []
        planner.take(record for record in records if isinstance(record, LinkSample))
        yield from records
        if done == 1 and len(rounds) > 1:
            expected_s = (time.monotonic() - began) * len(rounds)
            text = f"by its first round, the scan should take about {expected_s:.0f} s, and more if it finds suspects"
            yield Finding(topic=Topic.NOTE, text=text)
    job.progress.mark("judging", "")
    rated = [
        replace(r, nominal_GBps=wirings[r.src_rank].nominal_GBps(wirings[r.dst_rank], r.path)) for r in ledger.rows
    ]
    verdict = judge(rated, options)
    yield from verdict.rows
    yield from verdict.findings


class _Scanner:
    def __init__(self, options: LinkSettings, end: Endpoint) -> None:
        self._options, self._end, self._job = options, end, end.job
        self._engine = Engine(end.job.control, end.job.me.host, own_rounds=True)
        self._pacing = link_pacing(options.iters)
        self._errors: dict[Pair, str] = {}  # of this step's pairs, on rank 0
        self._latencies_us: dict[Pair, float] = {}

    def measure(self, step: ScanStep | None) -> list[LinkSample | Metric] | None:
        """Both directions of each pair. Only rank 0 gives the step and gets the records; None once the scan is over."""
        job, pairs = self._job, step.pairs if step else ()
        ranks = range(job.size if job.rank == 0 else 0)
        peers = {rank: peer for pair in pairs for rank, peer in (pair, pair[::-1])}
        if (peer := job.control.scatter([peers.get(rank, NOBODY) if step else None for rank in ranks])) is None:
            return None
        job.progress.mark(
            CONNECTING, "" if peer == NOBODY else "link {}-{}".format(*pair_of(job.rank, peer)), peer=peer
        )
        self._errors, self._latencies_us, tallies = {}, {}, []
        for upwards in (True, False):  # from the lower rank to the higher, then back
            ways = [Samples(pair if upwards else pair[::-1], "rank0") for pair in pairs]  # by the sender's clock
            sending, shift = (job.rank < peer) == upwards, self._engine.rows * SHIFT
            workload = Workload[Fault]() if peer == NOBODY else OneWay(self._end, peer, sending, shift)
            tallies.append(self._engine.measure(workload, Fault, partial(self._policy, upwards), ways))
        self._end.close(
            broken=job.control.scatter([pair_of(rank, peers.get(rank, rank)) in self._errors for rank in ranks])
        )
        samples = [self._sample(step, tally, way) for tally in tallies for way in tally.groups] if step else []
        return [*samples, *(metric for tally in tallies for metric in tally.metrics)]

    def _policy(self, connecting: bool, tally: Tally[Fault]) -> Iterator[Orders]:
        def to_all(order: Round) -> Orders:
            return {rank: order for way in self._unbroken(tally) for rank in way.members}

        if connecting:
            yield to_all(Round(CONNECTING, [0]))
        yield to_all(Round(PINGING, [1] + [_TRIPS] * _PING_BLOCKS))  # the first may have to connect
        for way in self._unbroken(tally):
            self._latencies_us[_ends(way)] = 1e6 * median(tally.latest[way.members[0]].times_s[1:])
        yield to_all(Round(WARMING_UP, [1] * _WARM_UPS))
        guesses_s = {_ends(way): tally.latest[way.members[0]].times_s[-1] for way in self._unbroken(tally)}
        while True:
            orders: dict[int, Round] = {}
            needed = False
            for way in self._unbroken(tally):
                operation_s = way.median_s if way.times_s else guesses_s[_ends(way)]
                blocks = self._pacing.after([way], operation_s)
                needed |= bool(blocks)
                if not blocks and not self._pacing.iters:  # the others are to be measured under the same load
                    blocks = self._pacing.next_round(operation_s, 0, 0, 0.0, 0.0)
                orders |= dict.fromkeys(way.members if blocks else (), Round(TIMING, blocks))
            if not needed:
                return
            yield orders

    def _unbroken(self, tally: Tally[Fault]) -> list[Samples]:
        """The directions that go on. Receipts travel the other way, so a failure belongs to both of a pair."""
        # The end that gave up first says why; the other may only have seen it leave.
        for way in tally.groups:
            if failed := [(tally.errors[rank].at, rank) for rank in way.members if rank in tally.errors]:
                error = tally.errors[rank := min(failed)[1]]
                doing = "cannot connect" if error.phase == CONNECTING else "broke off"
                self._errors.setdefault(pair_of(*way.members), f"{doing}, says rank {rank}: {error.text}")
        return [way for way in tally.groups if pair_of(*way.members) not in self._errors]

    def _sample(self, step: ScanStep, tally: Tally[Fault], way: Samples) -> LinkSample:
        (src, dst), size_bytes = _ends(way), self._end.size_bytes
        sample = LinkSample(
            src_rank=src,
            dst_rank=dst,
            phase=step.phase_of(src, dst),
            concurrent=len(step.pairs),
            size_bytes=size_bytes,
            statistic="median",
            ranks_time="sender",
            buffers="rotating" if len(self._end.pool) > one_set_bytes(size_bytes) else "same",
        )
        sample, fault = tally.stamped(sample, way), tally.verified.get(dst)
        if (error := self._errors.get(pair_of(src, dst))) and not fault:
            return replace(sample, status="failed", reason=error)
        sample = replace(
            sample,
            bw_GBps=size_bytes / way.median_s / 1e9 if way.times_s else None,
            latency_us=self._latencies_us.get((src, dst)),
            spread_pct=spread_pct(way.times_s),
        )
        if fault:
            return replace(sample, status="wrong", wrong=fault.wrong, reason=str(fault))
        return replace(sample, wrong=0) if self._options.check else replace(sample, status="unchecked")


def _ends(way: Samples) -> Pair:
    return way.members[0], way.members[1]
