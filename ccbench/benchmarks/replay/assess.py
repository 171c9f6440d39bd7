"""A replay's verdict: its data, what the job's files show, and the step here against the job's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from ccbench.benchmarks.replay.job_times import JobSign
from ccbench.benchmarks.replay.row import ReplayRow
from ccbench.benchmarks.replay.topics import BUCKETS, CHECKPOINT, HEAVY_STAGE, SLOWER_NOW, SLOWER_THEN, UNDECIDED
from ccbench.core.errors import Topic
from ccbench.core.text import figure, first_given, joined
from ccbench.core.units import format_size
from ccbench.results.records import TORCH_NAMES
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria, Symptom, remark
from ccbench.verdict.assessment_column import assessment_in
from ccbench.verdict.limits import Limit
from ccbench.verdict.rows import assess_rows

LIMITS = {"max_step_us": Limit("step_us", lambda row: row.step_us, "us")}
SLOWER = 1.25  # times as long, for one side to count as slower
BOUND = 0.5  # the share of a step from which transfer bounds it
WORTH_JOINING = 0.05  # of a step
_RECORD_TIMES = "record with the profiler, or with TORCH_NCCL_ENABLE_TIMING=1"


def ms(time_us: float) -> str:
    return f"{figure(time_us / 1e3, 3)} ms"


def assess(run: StoredRun, rows: Sequence[ReplayRow], criteria: Criteria) -> Assessment:
    found = assess_rows(run, rows, criteria, LIMITS)
    signs = [symptom for row in rows if row.job_signs for symptom in _of_signs(row.job_signs)]
    symptoms = list(signs)
    for conclusion in _conclusions(rows) if rows and run.complete else ():
        if conclusion.topic != Topic.HEALTHY:
            symptoms.append(conclusion)
        elif not any(sign.exit_code for sign in signs):
            symptoms += _if_links_are_good(conclusion, rows)
    return found.with_symptoms(symptoms)


def needs_link_scan(rows: Sequence[ReplayRow]) -> bool:
    """The step takes as long as it did in the job. But a link may have been slow both times."""
    return any(conclusion.topic == Topic.HEALTHY for conclusion in _conclusions(rows))


def _if_links_are_good(healthy: Symptom, rows: Sequence[ReplayRow]) -> Sequence[Symptom]:
    unchanged = "the step's transfer takes as long here as it did in the job"
    if not (cell := first_given(row.link_scan for row in rows)):  # 0.2.0 made no scan
        return [_remark(f"{unchanged}, but no scan shows whether the links are good; run `ccbench links`")]
    if faults := assessment_in(cell, "link_scan").faults:
        return [*faults, _remark(f"{unchanged}, so what the scan of links shows now held for the job too")]
    return [healthy]


def _of_signs(cell: str) -> Iterator[Symptom]:
    try:
        signs = msgspec.json.decode(cell, type=list[JobSign])
    except msgspec.DecodeError:
        signs = [
            JobSign(UNDECIDED, "the column job_signs cannot be read; use the file as ccbench wrote it", is_sure=False)
        ]
    for sign in signs:
        if not sign.is_sure:
            yield Symptom("inconclusive", sign.topic, sign.text, suspects=sign.hosts, ranks=sign.ranks)
        elif sign.topic in (HEAVY_STAGE, CHECKPOINT):  # they are the job's design
            yield remark(sign.topic, sign.text)
        else:
            yield Symptom("failed", sign.topic, sign.text, sign.hosts, ranks=sign.ranks)


def _conclusions(rows: Sequence[ReplayRow]) -> Iterator[Symptom]:
    job = rows[0]  # each row says the same of the job
    can_time = not job.shared_device and not any(row.is_wrong for row in rows)
    if can_time:
        yield from _of_buckets(job)
    if not job.job_library or job.left_out or (job.step_us and not can_time):
        return
    if not job.step_us:
        yield _of_files_alone(rows)
    elif job.job_ranks != job.traced_ranks:
        yield _remark(f"no conclusion on the job, which had {job.traced_ranks} ranks; replay on as many")
    elif TORCH_NAMES.get(job.backend, job.backend) != job.job_library:
        yield _remark(f"no conclusion on the job, which used {job.job_library}; replay with that backend")
    elif sides := _Sides.of(rows):
        yield _compared(sides, rows)
    else:
        yield _without_durations(job.step_us, job.job_period_us)


def _remark(text: str) -> Symptom:
    return remark(Topic.REMARK, text)


def _of_buckets(row: ReplayRow) -> Iterator[Symptom]:
    if not (row.step_us and row.bucketed_step_us and row.bucket_bytes):
        return
    saved = 1 - row.bucketed_step_us / row.step_us
    took = f"in buckets of up to {format_size(row.bucket_bytes)} the step took {ms(row.bucketed_step_us)}"
    if saved < WORTH_JOINING or not row.buckets_gain:
        yield _remark(f"larger buckets show no clear gain: {took}")
    else:
        text = f"the sizes are too small to reach the bandwidth: {took}, which saves {saved:.0%}"
        yield remark(BUCKETS, f"{text}, if the job's calls do not depend on one another")


def _of_files_alone(rows: Sequence[ReplayRow]) -> Symptom:
    if not any(row.observed_us for row in rows):
        return _remark(f"the files have no durations; to split transfer from waiting, {_RECORD_TIMES}")
    if not rows[0].has_all_ranks:
        return _remark("the times include the wait for ranks that left no file; to split it off, give every rank's")
    return _remark("to learn whether the network was slower than it is now, leave out --analyze on the job's hosts")


def _without_durations(step_us: float, period_us: float | None) -> Symptom:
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
    def of(cls, rows: Sequence[ReplayRow]) -> "_Sides | None":
        job = rows[0]
        step_us, worst_us = job.step_us or 0.0, job.step_worst_us or 0.0
        if job.observed_step_us and job.observed_step_alone_us:
            return cls(step_us, worst_us, job.observed_step_us, job.observed_step_alone_us, "a step's transfer")
        timed = [row for row in rows if row.observed_us is not None and row.calls_a_step]
        if not (here_us := sum(row.calls_a_step * (row.time_us or 0) for row in timed)):
            return None
        job_us = sum(row.calls_a_step * (row.observed_us or 0) for row in timed)
        alone_us = sum(row.calls_a_step * (row.observed_alone_us or 0) for row in timed)
        return cls(here_us, here_us * worst_us / step_us, job_us, alone_us, "the part of a step that has durations")


def _compared(sides: _Sides, rows: Sequence[ReplayRow]) -> Symptom:
    job = rows[0]
    both = f"{sides.what} took {ms(sides.job_us)} in the job and takes {ms(sides.here_us)} here"

    def undecided(text: str, topic: str = UNDECIDED) -> Symptom:
        return Symptom("inconclusive", topic, text)

    if sides.here_us > SLOWER * sides.job_alone_us:
        return undecided(f"the network is slower now than during the job: {both}; run `ccbench links`", SLOWER_NOW)
    if sides.job_us > SLOWER * sides.here_us:
        if not job.has_all_ranks:
            return undecided(f"{both}, but that may be the wait for ranks that left no file; give every rank's")
        if job.may_overlap and sides.job_us <= 2 * sides.here_us:  # two calls at once each count the other's time
            return undecided(f"{both}, but a dump counts calls that overlap twice; record with the profiler")
        if sides.job_us * (job.usual_step_share or 1) <= SLOWER * sides.here_us:
            return undecided(f"{both}, but only some of the job's steps were slow; run `ccbench links --duration 10m`")
        if sides.job_us <= sides.here_worst_us:
            return undecided(f"{both}, but up to {ms(sides.here_worst_us)}; run `ccbench links --duration 10m`")
        worst = max(rows, key=lambda row: row.calls_a_step * ((row.observed_us or 0) - (row.time_us or 0)))
        most = joined(worst.test, format_size(worst.size_bytes), f"on {worst.group}", by=" ")
        text = (
            f"the network was slower during the job than it is now: {both}. Most was lost in {most}. "
            "Look for a link that fails at times (`ccbench links --duration 10m`), or for what competed with the job"
        )
        return Symptom("slow", SLOWER_THEN, text)
    if not job.job_period_us:
        return remark(Topic.HEALTHY, f"the network works as it did during the job: {both}")
    share = min(1.0, sides.job_us / job.job_period_us)
    verdict = "bound by a network that is working" if share >= BOUND else "not bound by the network"
    text = f"{verdict}: {both}; that is {share:.0%} of the job's step"
    if job.waited_step_us and job.waited_step_us > sides.job_us:
        text += f". Ranks also wait {ms(job.waited_step_us)} for one another, but for no rank in particular"
    return remark(Topic.HEALTHY, text)
