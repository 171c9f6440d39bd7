"""Measures every case on every rank."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any

from ccbench.benchmarks.moe.all_to_all import AllToAll
from ccbench.benchmarks.moe.deep_ep import DeepEp, open_deep_ep
from ccbench.benchmarks.moe.plan import COMBINE, DISPATCH, PHASES, MoeCase, MoePlan
from ccbench.benchmarks.moe.routing import Routing, route
from ccbench.benchmarks.moe.row import ROUTED, MoeResult, MoeRow, slowest_rank, with_figures
from ccbench.benchmarks.moe.settings import ALL_TO_ALL, BFLOAT16, DEEP_EP, UNIFORM, MoeSettings
from ccbench.benchmarks.moe.workload import MoeWorkload
from ccbench.benchmarks.race.controller import RaceSoFar
from ccbench.benchmarks.race.worker import agreed_lacks, room_for_each, run_alone, run_race
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import UsageError
from ccbench.core.text import first_given
from ccbench.implementations.functions import FunctionCommunicator
from ccbench.implementations.implementation import Implementation
from ccbench.implementations.opening import open_implementations
from ccbench.job.stage import Job, Planned, Results
from ccbench.measure.engine import TIMING, WARMING_UP, Orders, Round, RowState, RowTask
from ccbench.measure.memory import FreeMemory
from ccbench.measure.policies import RACE_TURNS
from ccbench.measure.stats import Samples
from ccbench.results.records import Status, with_faults

Router = Callable[[MoeCase], Routing]
_COPIES_OF_OWN, _COPIES_OF_SENT, _COPIES_OF_RECEIVED = 6, 3, 5  # how many copies of a token a rank holds at its peak


def measure(job: Job, plan: MoePlan) -> Results:
    """Every rank must run it to its end; only rank 0's rows are whole."""
    cases, router = plan.cases(job.device.is_cpu), _router(job, plan)
    _refuse_too_large(FreeMemory.agreed(job), plan, cases, router)
    backend = Implementation(ALL_TO_ALL, job)
    runner = _MoeRunner(backend, plan, router, cases, [_lacks(backend, router, case) for case in cases])
    yield Planned(len(PHASES) * len(cases), tuple(_notes(job)))
    yield from run_alone(job, runner, MoeResult)


def race(job: Job, plan: MoePlan, so_far: RaceSoFar) -> Results:
    """A backend that is named in --impl runs our own dispatch and combine, over its own all_to_allv."""
    cases, router = plan.cases(job.device.is_cpu), _router(job, plan)
    _refuse_too_large(FreeMemory.agreed(job), plan, cases, router)
    shipped: dict[str, Callable[[Job], Implementation]] = {
        ALL_TO_ALL: partial(Implementation, ALL_TO_ALL),
        DEEP_EP: partial(open_deep_ep, plan.options, plan.settings.values["deep_ep_sms"]),
    }
    candidates = {}
    for each in open_implementations(job, plan.settings, so_far.ruled_out, shipped=shipped):
        lacks = agreed_lacks(each, partial(_lacks, each, router), cases)
        candidates[each.name] = _MoeRunner(each, plan, router, cases, lacks)
    _refuse_too_large(room_for_each(job, (candidate.lacks for candidate in candidates.values())), plan, cases, router)
    if not so_far.has_begun:
        yield Planned(len(PHASES) * len(cases) * len(candidates), tuple(_notes(job)))
    yield from run_race(job, candidates, [range(job.size)], MoeResult, so_far, rows_per_group=len(PHASES))


@dataclass
class _MoeRunner:
    """The cases of one implementation."""

    implementation: Implementation
    plan: MoePlan
    router: Router
    cases: Sequence[MoeCase]
    lacks: Sequence[str]

    def connect(self) -> None:
        self._comm = self.implementation.job.connect(range(self.implementation.job.size))

    def task(self, place: int) -> RowTask[MoeResult]:
        job, case, comm = self.implementation.job, self.cases[place], self._comm
        is_ours = not isinstance(comm, FunctionCommunicator)
        functions = AllToAll(job.device.where, job.backend.name) if is_ours else self.implementation.functions
        group: Any = comm.group if isinstance(comm, FunctionCommunicator) else comm
        workload = MoeWorkload(
            job, case, self.router(case), self.router(_unskewed(case)), comm, functions, group, is_ours and job.size > 1
        )
        return RowTask(workload, partial(_policy, self.plan.options), [Samples(range(job.size))])

    def rows(self, place: int, state: RowState[MoeResult]) -> list[MoeRow]:
        if not (ranks := list(state.verified.values())):
            return []
        traffic, rows = self.router(self.cases[place]).traffic, []
        busiest = traffic.busiest(bool(getattr(self.implementation.functions, "ONCE_PER_NODE", False)))
        for row in self._described(place):
            samples = replace(state.groups[0], times_s=slowest_rank(ranks, row.phase, ROUTED))
            row = replace(state.stamped(row, samples), imbalance=traffic.imbalance)
            row = with_figures(row, ranks, float(traffic.received.mean()), *busiest)
            faults = [rank.faults[row.phase] for rank in ranks if row.phase in rank.faults]
            rows.append(with_faults(row, faults, len(ranks)))
        dispatch, combine = rows
        return [dispatch, replace(combine, counters="")]  # the counters span both phases, so only one row has them

    def unmeasured(self, place: int, status: Status, reason: str) -> list[MoeRow]:
        return [replace(row, status=status, reason=reason) for row in self._described(place)]

    def _described(self, place: int) -> Iterator[MoeRow]:
        job, functions, case = self.implementation.job, self.implementation.functions, self.cases[place]
        for phase in PHASES:
            yield MoeRow(
                **asdict(case),
                impl=self.implementation.name,
                phase=phase,
                counts_digest=self.plan.counts_digest if job.rank == 0 else "",
                token_bytes=case.token_bytes(phase),
                nranks=job.size,
                hosts=",".join(job.topology.hosts_of(range(job.size))),
                backend=job.backend.name,
                device=job.device.kind,
                shared_device=job.shares_device,
                sms=functions.sms if isinstance(functions, DeepEp) else None,
                statistic="median",
                ranks_time="max",
            )

    def close(self) -> None:
        if close := getattr(self.implementation.functions, "close", None):
            close()
        self._comm.close()


def _shared_counts(job: Job, plan: MoePlan) -> list[float]:
    """Only rank 0's host needs the file. If it is bad, all ranks refuse it together."""
    counts: list[float] = []
    problem = ""
    try:
        counts = plan.counts() if job.rank == 0 else []
    except UsageError as error:
        problem = str(error)
    counts, problem = job.control.broadcast((counts, problem), tuple[list[float], str])
    if problem:
        raise UsageError(problem)
    return counts


def _router(job: Job, plan: MoePlan) -> Router:
    """Each routing is drawn once."""
    counts = _shared_counts(job, plan)

    @cache
    def routing_of(case: MoeCase) -> Routing:
        alive = partial(job.progress.mark, "routing")
        return route(case, [] if case.routing == UNIFORM else counts, job.rank, job.topology.scaleup_groups, alive)

    return lambda case: routing_of(replace(case, dtype=BFLOAT16))


def _unskewed(case: MoeCase) -> MoeCase:
    return replace(case, routing=UNIFORM)


def _most_moved(router: Router, case: MoeCase) -> tuple[int, int]:
    """The most tokens that any rank sends in a call, and the most that any receives, with its own."""
    matrices = [router(each).traffic.to_ranks for each in (case, _unskewed(case))]
    most_sent = max(int(matrix.sum(axis=1).max()) for matrix in matrices)
    most_received = max(int(matrix.sum(axis=0).max()) for matrix in matrices)
    return most_sent, most_received


def _lacks(implementation: Implementation, router: Router, case: MoeCase) -> str:
    members = range(implementation.job.size)
    if implementation.functions is None:
        count = max(_most_moved(router, case)) * case.hidden
        return implementation.lacks("all_to_allv", DTYPES[BFLOAT16], None, count, 2 * count, members)

    def lack_of(function: str, dtype: str, phase: str) -> str:
        size_bytes = case.tokens * case.token_bytes(phase)
        return implementation.lacks(function, DTYPES[dtype], None, case.tokens * case.hidden, size_bytes, members)

    again = lack_of("redispatch", case.dtype, DISPATCH) if case.cached_layout else ""
    return first_given([lack_of(DISPATCH, case.dtype, DISPATCH), lack_of(COMBINE, BFLOAT16, COMBINE), again])


def _refuse_too_large(free_memory: FreeMemory, plan: MoePlan, cases: Sequence[MoeCase], router: Router) -> None:
    """Estimates the traffic from 4096 tokens at most, since routing all of a case that is too large would not fit."""
    for case in cases:
        sample = replace(case, tokens=min(case.tokens, 4096))
        sent, received = (count / sample.tokens for count in _most_moved(router, sample))
        copies = _COPIES_OF_OWN + _COPIES_OF_SENT * sent + _COPIES_OF_RECEIVED * received
        bytes_each = copies * case.token_bytes(COMBINE)
        if (needed := int(bytes_each * case.tokens)) > free_memory.free_bytes:
            raise free_memory.refusal(
                plan.settings, "tokens", needed, str(free_memory.fitting_count(bytes_each)), f"for {case}"
            )


def _notes(job: Job) -> Iterator[str]:
    if job.size == 1:
        yield "ONE RANK: NOTHING CROSSES A LINK. For two on the CPU: --device cpu --nranks 2"


def _policy(options: MoeSettings, state: RowState[MoeResult]) -> Iterator[Orders]:
    """The timed calls are spread over as many blocks as a race has turns."""
    blocks = min(RACE_TURNS, options.iters)
    yield Round(WARMING_UP, [options.warmup] if options.warmup else [])
    yield Round(TIMING, [len(range(block, options.iters, blocks)) for block in range(blocks)])
