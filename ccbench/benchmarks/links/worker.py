"""A link scan, on every rank. Rank 0 chooses each step, and all its pairs go through the engine together."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import median

from ccbench.backends.native import Native, one_after_another
from ccbench.benchmarks.fabric.leaves import GIVE_TOPOLOGY, with_switch_paths
from ccbench.benchmarks.links.assess import assess
from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.retest_planner import RetestPlanner, ScanStep
from ccbench.benchmarks.links.row import LinkRow, LinkSample
from ccbench.benchmarks.links.schedule import Cluster, pair_of
from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.benchmarks.links.wiring import Wiring, pinned, wiring_of, with_wiring
from ccbench.collectives.definitions import Layout, Piece
from ccbench.collectives.patterns import SHIFT
from ccbench.core.buffers import Buffer
from ccbench.core.communicator import NEVER, Communicator, Launch
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import Finding, Topic
from ccbench.core.text import one_line, shortened
from ccbench.core.topology import Pair
from ccbench.job.progress import CONNECTING, NOBODY
from ccbench.job.stage import Job, Planned, Results
from ccbench.measure.check import DataCheck, exact_oracle
from ccbench.measure.clock import HostClock, in_turn
from ccbench.measure.engine import TIMING, WARMING_UP, Engine, Orders, Round, RowError, RowState, Workload
from ccbench.measure.memory import Buffers, FreeMemory, set_bytes
from ccbench.measure.observers import RUN_QUEUE_DELAY
from ccbench.measure.policies import SLOW_ROUND_BLOCKS, Pacing, RunningClock
from ccbench.measure.stats import Samples, spread_pct
from ccbench.results.records import Fault, Metric
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Criteria

BYTES = DTYPES["uint8"]
_MOST_TRANSFERS = 256  # in a block. More could fill the device's queue, and a host that is blocked cannot time out
_TOKEN_BYTES = 8
_MOST_DIRECT_BYTES = 2**23
_PING_BLOCKS = 5
_TRIPS_ON_CPU, _TRIPS_ON_DEVICE = 4, 32  # in a block. On a device its start and its end cost as much as a trip
_PATIENCE = 0.15  # of the timeout: gloo waits five times as long to connect, and must give up before the watchdog
_ASKING_S = 0.2
_ONE_BLOCK_ABOVE_S = 0.1  # a brief measurement times only one block where a transfer takes longer
_LONG_SCAN_S = 30  # from which the user is told how long it will take
_OVERRUN_S = 10  # past --duration, after which the user is told why the scan goes on
PINGING = "pinging"


def one_set_bytes(size_bytes: int) -> int:
    return set_bytes(Layout(size_bytes, 0, ()), BYTES, in_place=False)


class Endpoint:
    """A communicator lives for one step and holds two ranks, so neither their number nor their memory grows."""

    def __init__(self, job: Job, size_bytes: int, sets: int, checking: bool) -> None:
        self.job, self.size_bytes, self.checking = job, size_bytes, checking
        self.sets, self.pool = sets, job.device.memory.allocate(sets * one_set_bytes(size_bytes))
        self.trips = _TRIPS_ON_CPU if job.device.is_cpu else _TRIPS_ON_DEVICE
        self.token_pools = [job.device.memory.allocate(self.trips * one_set_bytes(_TOKEN_BYTES)) for _ in range(2)]
        self._patience_s = job.settings.timeout * _PATIENCE
        self._comm: Communicator | None = None
        self._direct: Communicator | None = None

    def connect(self, peer: int) -> None:
        job = self.job
        # An accelerator's library would meet its own timeout by stalling or ending the process; `_drain` keeps time.
        timeout_s = self._patience_s if job.device.is_cpu else NEVER.total_seconds()
        self._comm = job.backend.connect(sorted((job.rank, peer)), timeout_s)
        self._drain()
        self._direct = self._comm.direct()

    def close(self, broken: bool) -> None:
        comm, self._comm = self._comm, None
        if comm:
            self.job.progress.mark("closing")
            close = comm.abort if broken else comm.close
            close()

    def _drain(self) -> None:
        """NCCL waits for ever for a dead peer, so its stream is polled, and now and then the communicator."""
        memory, began_s = self.job.device.memory, time.monotonic()
        ask_at_s = began_s + _ASKING_S
        while not memory.is_idle():
            if (now_s := time.monotonic()) > ask_at_s:
                ask_at_s = now_s + _ASKING_S
                if self._comm and (error := self._comm.error()):
                    raise RuntimeError(error)
                if now_s - began_s > self._patience_s:
                    raise RuntimeError(f"nothing arrived for {self._patience_s:g} s")

    def bound(self, buffer: Buffer, sending: bool) -> Launch:
        """A call through torch takes several times as long as a small message, so those go to the library itself."""
        assert self._comm
        comm = (self._direct if buffer.nbytes <= _MOST_DIRECT_BYTES else None) or self._comm
        post = [(1 - comm.rank, buffer)]
        return comm.exchange(post, []) if sending else comm.exchange([], post)

    def timed(self, launches: Sequence[Launch]) -> float:
        assert self._comm
        drain = self.job.device.drain if self.job.device.is_cpu else self._drain
        block = one_after_another(launches)
        return HostClock(self._comm.begin_barrier(), drain).time([block] if isinstance(block, Native) else launches)


class _Flow:
    """Messages of one size to the peer, or from it. Each of a block has its own buffer, so that all are checked."""

    def __init__(self, end: Endpoint, pool: Buffer, size_bytes: int, peer: int, sending: bool, shift: int) -> None:
        job, self._end, self._sending = end.job, end, sending
        layout = Layout(size_bytes, 0, ()) if sending else Layout(0, size_bytes, (Piece(0, size_bytes, peer),))
        buffers = Buffers.cut(job.device.memory, pool, layout, BYTES, False, _MOST_TRANSFERS)
        oracle = exact_oracle(BYTES, None, job.size, job.device.memory)
        self._check = DataCheck(buffers, oracle, range(job.size), job.me, shift)
        self._launches: list[Launch] = []

    def launches(self, count: int) -> list[Launch]:
        """Buffers are filled and bound when a block first needs them."""
        buffers, ready = self._check.buffers, len(self._launches)
        if ready < min(count, buffers.sets):
            self._check.prepare(slice(ready, count))
            for send, recv in islice(buffers.pairs(), ready, count):
                self._launches.append(self._end.bound(send if self._sending else recv, self._sending))
        return list(in_turn(self._launches, count))

    def fault(self, count: int) -> Fault | None:
        """Checks what the last block received, and poisons its buffers again for the next."""
        if self._sending or not self._end.checking:
            return None
        fault = self._check.judge(slice(0, count), "timed")
        self._check.prepare(slice(0, count))
        return fault


class OneWay(Workload[Fault]):
    """One direction of the pair. A block ends with the receiver's receipt, so that the sender's clock is true."""

    def __init__(self, end: Endpoint, peer: int, sending: bool, shift: int) -> None:
        self._end, self._peer = end, peer
        self._data = _Flow(end, end.pool, end.size_bytes, peer, sending, shift)
        self._pings = _Flow(end, end.token_pools[0], _TOKEN_BYTES, peer, sending, shift)
        self._answers = _Flow(end, end.token_pools[1], _TOKEN_BYTES, peer, not sending, shift)
        self._fault: Fault | None = None

    def run(self, block: int, of: Round) -> list[float]:
        if of.phase == CONNECTING:
            self._end.connect(self._peer)
            return []
        if of.phase == PINGING:
            counts = {self._pings: block, self._answers: block}
            trips = zip(self._pings.launches(block), self._answers.launches(block), strict=True)
            time_s = self._end.timed([launch for trip in trips for launch in trip]) / (2 * block)
        else:
            counts = {self._data: block, self._answers: 1}
            time_s = self._end.timed([*self._data.launches(block), *self._answers.launches(1)]) / block
        for flow, count in counts.items():
            self._fault = self._fault or flow.fault(count)
        return [time_s]

    def verify(self) -> Fault | None:
        return self._fault

    def row_error(self, error: Exception) -> RowError | None:
        # The libraries raise RuntimeError. Any other error is ours, and no fault of a link.
        if not isinstance(error, RuntimeError) or "out of memory" in str(error):
            return None
        self._end.close(broken=True)
        without_places = re.sub(r"\[[^]]*\.(cc|cpp|h):\d+\] ?", "", one_line(error, 1000))
        return RowError("failed", shortened(without_places, 160))


_LARGEST_POOL_BYTES, _LARGEST_POOL_ON_CPU_BYTES = 2**32, 2**27
_WARM_UPS = 2  # the first transfer may have to connect, so it takes another to tell how long one is


def link_pacing(iters: int | None, most_transfers: int) -> Pacing:
    return Pacing(
        iters,
        block_s=0.02,  # long beside the receipt, which a block pays once
        fewest_operations=1,
        usual_operations=most_transfers,
        most_operations=most_transfers,
        steady_pct=2.2,  # a spread of 5% in the first five blocks
        budget_s=1.5,
        most_blocks=15,
    )


def scan(job: Job, plan: LinksPlan) -> Results:
    """Every rank must run this generator to its end. Rank 0 yields the samples as they come, and then the rows."""
    plan.refuse_empty(Cluster(job.topology, plan.options))
    job = replace(job, topology=with_switch_paths(job, plan.settings))
    if plan.options.oversubscription > 1 and not job.control.broadcast(bool(job.topology.switch_paths)):
        raise plan.settings.refuse("oversubscription", f"needs the switches; {GIVE_TOPOLOGY}")
    size_bytes = plan.size_bytes(job.device.is_cpu)
    job.progress.mark("allocating", "")
    scanner = Scanner(plan.options, Endpoint(job, size_bytes, buffer_sets(job, plan, size_bytes), plan.options.check))
    wirings = hold_to_own_ports(job)
    if job.rank == 0:
        yield from _lead(job, plan, wirings, scanner)
    else:
        scanner.finish([])


def hold_to_own_ports(job: Job) -> list[Wiring]:
    """Makes each rank use only the ports nearest to its GPU. All ranks call this, and rank 0 gets their wirings."""
    wiring = wiring_of(job.nics, job.device, job.backend.name, job.local_size, job.settings.share_device)
    wirings = pinned(job.control.gather(wiring, Wiring), job.topology.hosts)
    ports_up = [",".join(port.name for port in each.own_ports if port.rate_Gbps) for each in wirings]
    if names := job.control.scatter(ports_up):
        os.environ["NCCL_IB_HCA"] = f"={names}"  # NCCL reads this as it makes its first communicator
    return wirings


def buffer_sets(job: Job, plan: LinksPlan, size_bytes: int) -> int:
    if lack := job.backend.lacks(BYTES, None, size_bytes):
        raise plan.settings.refuse("size", f"is too large: {lack}")
    free_memory, needed = FreeMemory.agreed(job), one_set_bytes(size_bytes)
    if needed > 0.9 * free_memory.free_bytes:
        raise free_memory.refusal(plan.settings, "size", needed, free_memory.fitting_size(1.25))
    largest_bytes = _LARGEST_POOL_ON_CPU_BYTES if job.device.is_cpu else _LARGEST_POOL_BYTES
    pool_bytes = min(free_memory.free_bytes // 2, largest_bytes + 2**20)
    return max(1, min(_MOST_TRANSFERS, pool_bytes // needed))


def _lead(job: Job, plan: LinksPlan, wirings: Sequence[Wiring], scanner: "Scanner") -> Results:
    options = plan.options
    sharing = frozenset(rank for rank, wiring in enumerate(wirings) if not wiring.own_nic)
    cluster = Cluster(job.topology, options, sharing)
    ledger = Ledger(job.topology, options, job.shares_device, job.backend.name)
    planner = RetestPlanner(cluster, ledger)
    rounds, began, has_told_of_overrun = planner.planned, time.monotonic(), False
    yield Planned(2 * sum(map(len, rounds)), tuple(plan.notes(cluster, rounds, job.device.is_cpu)))
    for done, step in enumerate(planner.steps(lambda: scanner.clock.elapsed_s >= (options.duration or 0)), 1):
        records = scanner.measure(step) or []
        planner.take(record for record in records if isinstance(record, LinkSample))
        yield from records
        if done == 1 and len(rounds) > 1 and not options.duration:
            expected_s = (time.monotonic() - began) * len(rounds)
            if expected_s >= _LONG_SCAN_S:
                text = f"the scan should take about {expected_s:.0f} s, and more if it finds suspects"
                yield Finding(topic=Topic.PROGRESS, text=text)
        if options.duration and scanner.clock.elapsed_s > options.duration + _OVERRUN_S and not has_told_of_overrun:
            has_told_of_overrun = True
            yield Finding(topic=Topic.PROGRESS, text="the duration is over; suspect pairs are being measured again")
    yield from end_scan(job, scanner, ledger.final_rows(), wirings)


def end_scan(job: Job, scanner: "Scanner", measured: Sequence[LinkRow], wirings: Sequence[Wiring]) -> Results:
    """On rank 0, while the others are in `Scanner.finish`. It yields the last findings, and then the judged rows."""
    rated = [replace(with_wiring(row, wirings), elapsed_s=scanner.clock.elapsed_s) for row in measured]
    last = scanner.finish(rated)
    job.progress.mark("judging", "")
    fell_back = set(job.paths.fell_back(range(job.size)))
    rows = [
        replace(row, fell_back=",".join(host for host in row.host_names if host in fell_back)) if fell_back else row
        for row in last
        if isinstance(row, LinkRow)
    ]
    yield from (record for record in last if not isinstance(record, LinkRow))
    yield from assess(StoredRun.of_rows("links", rows), rows, Criteria()).rows


class Scanner:
    def __init__(self, options: LinkSettings, end: Endpoint, brief: bool = False) -> None:
        """A `brief` measurement is one round of three blocks however they scatter, and of one where a block is long."""
        self._options, self._end, self._job = options, end, end.job
        self._engine = Engine.of(end.job, own_rounds=True)
        self._pacing = link_pacing(options.iters, end.sets if options.check else _MOST_TRANSFERS)
        self._is_brief = brief
        if brief:
            self._pacing = replace(self._pacing, fixed_blocks=SLOW_ROUND_BLOCKS)
        self.clock = RunningClock()
        self._errors: dict[Pair, str] = {}  # of this step's pairs, on rank 0
        self._latencies_us: dict[int, float] = {}  # by the sender
        self._guesses_s: dict[Sequence[int], float] = {}  # each direction's quickest warm-up
        self._cpu_waits_s: dict[tuple[int, int | None], float] = {}  # by measurement and rank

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
        self._errors, self._latencies_us, self._cpu_waits_s, states = {}, {}, {}, []
        for upwards in (True, False):  # from the lower rank to the higher, then back
            ways = [Samples(pair if upwards else pair[::-1], "rank0") for pair in pairs]  # by the sender's clock
            sending, shift = (job.rank < peer) == upwards, self._engine.rows * SHIFT
            workload = Workload[Fault]() if peer == NOBODY else OneWay(self._end, peer, sending, shift)
            began_s = time.monotonic()
            state = self._engine.measure(workload, Fault, partial(self._policy, upwards), ways)
            states.append(state)
            self.clock.lap(upwards, ways)
            for metric in (metric for metric in state.metrics if metric.name == RUN_QUEUE_DELAY):
                self._cpu_waits_s[state.number, metric.rank] = metric.value / 100 * (time.monotonic() - began_s)
        has_failed = [pair_of(rank, peers.get(rank, rank)) in self._errors for rank in ranks]
        self._end.close(broken=job.control.scatter(has_failed))
        # A rank's fault is in what it received: the data of one direction, or the receipts of the other.
        faults = {rank: fault for state in reversed(states) for rank, fault in state.verified.items()}
        samples = []
        if step:
            for state in states:
                samples += [self._sample(step, state, way, faults.get(way.members[1])) for way in state.groups]
        return [*samples, *(metric for state in states for metric in state.metrics)]

    def finish(self, rows: Sequence[LinkRow]) -> list[LinkRow | Metric | Finding]:
        """On rank 0 this ends the scan, and adds the counters' totals to its rows. Other ranks spend the scan in it."""
        while self.measure(None) is not None:
            pass
        return [*self._engine.finish(rows, [row.ends for row in rows]), *self._job.paths.update(self._job.control)]

    def _policy(self, connecting: bool, state: RowState[Fault]) -> Iterator[Orders]:
        def to_all(order: Round) -> Orders:
            return {rank: order for way in self._unbroken(state) for rank in way.members}

        if connecting:
            yield to_all(Round(CONNECTING, [0]))
        yield to_all(Round(PINGING, [1] + [self._end.trips] * _PING_BLOCKS))  # the first may have to connect
        for way in self._unbroken(state):
            self._latencies_us[way.members[0]] = 1e6 * median(state.latest[way.members[0]].times_s[1:])
        # A brief fault can pass unseen while a pair warms up, so a pair that is known warms up only once.
        known = all(way.members in self._guesses_s for way in state.groups)
        is_connected = self._is_brief and self._job.device.is_cpu  # by the pings, where one socket carries all sizes
        yield to_all(Round(WARMING_UP, [1] * (1 if known or is_connected else _WARM_UPS)))
        for way in self._unbroken(state):
            took_s = state.latest[way.members[0]].times_s[-1]
            self._guesses_s[way.members] = min(took_s, self._guesses_s.get(way.members, took_s))
        while True:
            orders: dict[int, Round] = {}
            needed = False
            for way in self._unbroken(state):
                operation_s = way.median_s if way.times_s else self._guesses_s[way.members]
                blocks = self._pacing.after([way], operation_s)
                if blocks:
                    needed = True
                elif not self._pacing.iters:  # a pair that is done runs on, so that the others keep the same load
                    blocks = self._pacing.next_round(operation_s, 0, 0, 0.0, 0.0)
                if self._is_brief and operation_s > _ONE_BLOCK_ABOVE_S:
                    blocks = blocks[:1]
                if blocks:
                    orders |= dict.fromkeys(way.members, Round(TIMING, blocks))
            if not needed:
                return
            yield orders

    def _unbroken(self, state: RowState[Fault]) -> list[Samples]:
        """The directions that go on. Receipts travel the other way, so a failure belongs to both of a pair."""
        # The end that gave up first says why; the other may only have seen it leave.
        for way in state.groups:
            if failed := [(state.errors[rank].at, rank) for rank in way.members if rank in state.errors]:
                _, rank = min(failed)
                error = state.errors[rank]
                doing = "cannot connect" if error.phase == CONNECTING else "broke off"
                self._errors.setdefault(pair_of(*way.members), f"{doing}, says rank {rank}: {error.text}")
        return [way for way in state.groups if pair_of(*way.members) not in self._errors]

    def _sample(self, step: ScanStep, state: RowState[Fault], way: Samples, fault: Fault | None) -> LinkSample:
        (src, dst), size_bytes = way.members, self._end.size_bytes
        sample = LinkSample(
            src_rank=src,
            dst_rank=dst,
            phase=step.phase,
            concurrent=len(step.pairs),
            size_bytes=size_bytes,
            statistic="median",
            ranks_time="sender",
            buffers="rotating" if self._end.pool.nbytes > one_set_bytes(size_bytes) else "same",
        )
        sample = state.stamped(sample, way)
        if (error := self._errors.get(pair_of(src, dst))) and not fault:
            return replace(sample, status="failed", reason=error)
        sample = replace(
            sample,
            bw_GBps=size_bytes / way.median_s / 1e9 if way.times_s else None,
            latency_us=self._latencies_us.get(src),
            spread_pct=spread_pct(way.times_s),
            timed_s=way.total_s,
            cpu_wait_s=max(self._cpu_waits_s.get((state.number, rank), 0.0) for rank in way.members),
        )
        if fault:
            return replace(sample, status="wrong", wrong=fault.wrong, reason=str(fault))
        return replace(sample, wrong=0) if self._options.check else replace(sample, status="unchecked")
