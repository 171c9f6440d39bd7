"""The conclusion from a replay's rows and the job's own times, and a replay as a suite's check."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from ccbench.benchmarks.benchmark import Demand, Evidence, Part, on_each_host_set
from ccbench.benchmarks.replay import workload_file
from ccbench.benchmarks.replay.job_times import JobAnalysis, JobTimes
from ccbench.benchmarks.replay.plan import ReplayPlan
from ccbench.benchmarks.replay.row import ReplayRow
from ccbench.benchmarks.replay.topics import BUCKETS, SLOWER_NOW, SLOWER_THEN, UNDECIDED
from ccbench.core.errors import Exit, Failure, Finding, Topic, UsageError
from ccbench.core.text import figure, joined
from ccbench.core.units import format_size
from ccbench.job.stage import Judge
from ccbench.results.records import Record

SLOWER = 1.25  # times as long, for one side to count as slower
BOUND = 0.5  # the share of a step from which transfer bounds it
WORTH_JOINING = 0.05  # of a step
_LIBRARY_OF = {"nccl-direct": "nccl", "rccl": "nccl"}
_RECORD_TIMES = "record with the profiler, or with TORCH_NCCL_ENABLE_TIMING=1"


def ms(time_us: float) -> str:
    return f"{figure(time_us / 1e3, 3)} ms"


class ReplayJudge(Judge):
    def __init__(self, plan: ReplayPlan) -> None:
        self._plan = plan
        self._rows: list[ReplayRow] = []

    def see(self, record: Record) -> Sequence[Finding]:
        if isinstance(record, ReplayRow):
            self._rows.append(record)
        return ()

    def conclude(self, failure: Failure | None) -> Sequence[Finding]:
        return list(conclusions(self._plan.analysis, self._rows)) if self._rows and not failure else ()


def conclusions(analysis: JobAnalysis, rows: Sequence[ReplayRow]) -> Iterator[Finding]:
    """One, unless the job had two faults at once."""
    times, example = analysis.times, rows[0]
    can_time = not example.shared_device and not any(row.is_wrong for row in rows)
    if can_time:
        yield from _of_buckets(example)
    yield from analysis.findings
    if not times.library or (example.step_us and not can_time):
        return
    if not example.step_us:
        said = _of_files_alone(times)
    elif example.job_ranks != analysis.workload.nranks:
        said = _remark(f"no conclusion on the job, which had {analysis.workload.nranks} ranks; replay on as many")
    elif _LIBRARY_OF.get(example.backend, example.backend) != times.library:
        said = _remark(f"no conclusion on the job, which used {times.library}; replay with that backend")
    elif sides := _Sides.of(times, rows):
        said = _compared(times, sides, rows)
    else:
        said = _without_durations(example.step_us, times.period_us)
    if said.topic != Topic.HEALTHY or not analysis.findings:
        yield said


def _remark(text: str) -> Finding:
    return Finding(topic=Topic.REMARK, text=text)


def _of_buckets(row: ReplayRow) -> Iterator[Finding]:
    if not (row.step_us and row.bucketed_step_us and row.bucket_bytes):
        return
    saved = 1 - row.bucketed_step_us / row.step_us
    took = f"in buckets of up to {format_size(row.bucket_bytes)} the step took {ms(row.bucketed_step_us)}"
    if saved < WORTH_JOINING or not row.buckets_gain:
        yield _remark(f"larger buckets show no clear gain: {took}")
    else:
        text = f"the sizes are too small to reach the bandwidth: {took}, which saves {saved:.0%}"
        yield Finding(topic=BUCKETS, text=f"{text}, if the job's calls do not depend on one another")


def _of_files_alone(times: JobTimes) -> Finding:
    if not times.kinds:
        return _remark(f"the files have no durations; to split transfer from waiting, {_RECORD_TIMES}")
    if not times.has_all_ranks:
        return _remark("the times include the wait for ranks that left no file; to split it off, give every rank's")
    return _remark("to learn whether the network was slower than it is now, leave out --analyze on the job's hosts")


def _without_durations(step_us: float, period_us: float | None) -> Finding:
    share = f"communication takes {step_us / period_us:.0%} of the job's step here, but " if period_us else ""
    return _remark(f"{share}the files have no durations, so the job's network cannot be judged; {_RECORD_TIMES}")


class _Sides(NamedTuple):
    """The same calls of a step, here and in the job."""

    here_us: float
    here_worst_us: float
    job_us: float
    job_alone_us: float  # without credit for overlap, since calls on different fabrics do not slow each other
    what: str

    @classmethod
    def of(cls, times: JobTimes, rows: Sequence[ReplayRow]) -> "_Sides | None":
        step_us, worst_us = rows[0].step_us or 0.0, rows[0].step_worst_us or 0.0
        if times.transfer_us and times.alone_us:
            return cls(step_us, worst_us, times.transfer_us, times.alone_us, "a step's transfer")
        timed = [(row, own) for row, own in zip(rows, times.kinds, strict=False) if own and row.calls_a_step]
        if not (here_us := sum(row.calls_a_step * (row.time_us or 0) for row, _ in timed)):
            return None
        job_us = sum(row.calls_a_step * own.transfer_us for row, own in timed)
        alone_us = sum(row.calls_a_step * own.alone_us for row, own in timed)
        return cls(here_us, here_us * worst_us / step_us, job_us, alone_us, "the part of a step that has durations")


def _compared(times: JobTimes, sides: _Sides, rows: Sequence[ReplayRow]) -> Finding:
    both = f"{sides.what} took {ms(sides.job_us)} in the job and takes {ms(sides.here_us)} here"

    def undecided(text: str, topic: str = UNDECIDED) -> Finding:
        return Finding(topic=topic, text=text, exit_code=Exit.INCONCLUSIVE)

    if sides.here_us > SLOWER * sides.job_alone_us:
        return undecided(f"the network is slower now than during the job: {both}; run `ccbench links`", SLOWER_NOW)
    if sides.job_us > SLOWER * sides.here_us:
        if not times.has_all_ranks:
            return undecided(f"{both}, but that may be the wait for ranks that left no file; give every rank's")
        if times.may_overlap and sides.job_us <= 2 * sides.here_us:  # two calls at once each count the other's time
            return undecided(f"{both}, but a dump counts calls that overlap twice; record with the profiler")
        if sides.job_us * times.usual <= SLOWER * sides.here_us:
            return undecided(f"{both}, but only some of the job's steps were slow; run `ccbench links --duration 10m`")
        if sides.job_us <= sides.here_worst_us:
            return undecided(f"{both}, but up to {ms(sides.here_worst_us)}; run `ccbench links --duration 10m`")
        worst = max(rows, key=lambda row: row.calls_a_step * ((row.observed_us or 0) - (row.time_us or 0)))
        most = joined(worst.test, format_size(worst.size_bytes), f"on {worst.group}", by=" ")
        text = (
            f"the network was slower during the job than it is now: {both}. Most was lost in {most}. "
            "Look for a link that fails at times (`ccbench links --duration 10m`), or for what competed with the job"
        )
        return Finding(topic=SLOWER_THEN, text=text, exit_code=Exit.VERDICT)
    if not times.period_us:
        return Finding(topic=Topic.HEALTHY, text=f"the network works as it did during the job: {both}")
    share = min(1.0, sides.job_us / times.period_us)
    verdict = "bound by a network that is working" if share >= BOUND else "not bound by the network"
    text = f"{verdict}: {both}; that is {share:.0%} of the job's step"
    if times.waited_us and times.waited_us > sides.job_us:
        text += f". Ranks also wait {ms(times.waited_us)} for one another, but for no rank in particular"
    return Finding(topic=Topic.HEALTHY, text=text)


def evidence_of(plan: ReplayPlan, demand: Demand, parts: Sequence[Part]) -> Evidence:
    return on_each_host_set(partial(_evidence, plan, demand), demand, parts)


def _evidence(plan: ReplayPlan, demand: Demand, parts: Sequence[Part]) -> Evidence:
    """The latest run that replayed this very step, at whatever rank count."""

    @cache
    def expected(nranks: int) -> tuple[str, int]:
        with suppress(UsageError):
            workload = plan.workload_for(nranks)
            return workload_file.digest(workload), len(workload.kinds)
        return "", 0

    evidence = Evidence()
    for part in (part for part in parts if not part.env_mismatch(demand)):
        replayed = (row for row in part.rows if isinstance(row, ReplayRow) and row.backend and row.calls_a_step)
        if rows := [row for row in replayed if row.job_ranks and row.workload == expected(row.job_ranks)[0]]:
            for row in rows:
                evidence.add(part, [row])
            evidence.ranks = evidence.group_ranks = rows[0].job_ranks
            if len(rows) < (kinds := expected(rows[0].job_ranks or 0)[1]):
                evidence.gaps.append(f"only {len(rows)} of the {kinds} rows of {plan.options.workload[0]}")
            return evidence
    evidence.gaps.append(f"no replay of {plan.options.workload[0]}")
    return evidence
