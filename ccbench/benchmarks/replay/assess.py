"""A replay's verdict: its data, what the job's files show, and the step here against the job's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from ccbench.benchmarks.replay.job_times import RECORD_DURATIONS, JobSign
from ccbench.benchmarks.replay.row import ReplayRow
from ccbench.benchmarks.replay.topics import BUCKETS, CHECKPOINT, HEAVY_STAGE, SLOWER_NOW, SLOWER_THEN, UNDECIDED
from ccbench.core.errors import Topic
from ccbench.core.statement import Statement
from ccbench.core.text import figure, first_given, joined
from ccbench.core.units import format_size
from ccbench.results.records import TORCH_NAMES
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria, Symptom, remark
from ccbench.verdict.assessment_column import assessment_in
from ccbench.verdict.limits import Limit
from ccbench.verdict.rows import assess_rows

LIMITS = {"max_step_us": Limit("step_us", lambda row: row.step_us, "us")}
SLOWER = 1.25  # one side counts as slower if it takes this many times as long as the other
BOUND = 0.5  # a job is bound by the network if transfer takes this share of its step
WORTH_JOINING = 0.05  # larger buckets are recommended if they save this share of the step
_SCAN_FOR_LONGER = "run `ccbench links --duration 10m`, which finds a flapping link"


def ms(time_us: float) -> str:
    return f"{figure(time_us / 1e3, 3)} ms"


def assess(run: StoredRun, rows: Sequence[ReplayRow], criteria: Criteria) -> Assessment:
    found = assess_rows(run, rows, criteria, LIMITS)
    symptoms = [symptom for row in rows if row.job_signs for symptom in _of_signs(row.job_signs)]
    job_has_fault = any(symptom.exit_code for symptom in symptoms)
    if rows and run.complete:
        if not rows[0].step_us:
            symptoms += _of_files_alone(rows, job_has_fault)
        for conclusion in _conclusions(rows):
            if conclusion.topic == Topic.HEALTHY:
                symptoms += _after_link_scan(conclusion, rows, job_has_fault)
            else:
                symptoms.append(conclusion)
    return found.with_symptoms(symptoms)


def needs_link_scan(rows: Sequence[ReplayRow]) -> bool:
    """The step takes as long as it did in the job. That proves little, since a link may have been slow both times."""
    return any(conclusion.topic == Topic.HEALTHY for conclusion in _conclusions(rows))


def _after_link_scan(healthy: Symptom, rows: Sequence[ReplayRow], job_has_fault: bool) -> list[Symptom]:
    """`healthy` stands only if neither the scan nor the job's files show a fault. The scan's faults always count."""
    cell = first_given(row.link_scan for row in rows)  # 0.2.0 made no scan
    faults = assessment_in(cell, "link_scan").faults if cell else []
    if any(fault.status == "slow" for fault in faults):
        return [*faults, _note("the step is as slow as it was in the job, so the job had this fault too", healthy)]
    if faults:
        return [*faults, _note("the step takes as long as it did in the job, but the links did not pass", healthy)]
    if job_has_fault:
        return []
    if not cell:
        seen = "the step takes as long as it did in the job, but the links were not scanned"
        return [_note(seen, healthy, advice="run `ccbench links`")]
    return [healthy]


def _note(seen: str, healthy: Symptom, advice: str = "") -> Symptom:
    return Symptom.saying("ok", Topic.REMARK, Statement(seen, healthy.evidence, advice))


def _of_signs(cell: str) -> Iterator[Symptom]:
    try:
        signs = msgspec.json.decode(cell, type=list[JobSign])
    except msgspec.DecodeError:
        said = Statement("the column job_signs cannot be read", advice="use the file as ccbench wrote it")
        signs = [JobSign.of(UNDECIDED, said, is_sure=False)]
    for sign in signs:
        if not sign.is_sure:
            yield replace(
                Symptom.saying("inconclusive", sign.topic, sign.statement), suspects=sign.hosts, ranks=sign.ranks
            )
        elif sign.topic in (HEAVY_STAGE, CHECKPOINT):  # these are the job's design, and no fault
            yield Symptom.saying("ok", sign.topic, sign.statement)
        else:
            yield replace(Symptom.saying("failed", sign.topic, sign.statement), blamed=sign.hosts, ranks=sign.ranks)


def _conclusions(rows: Sequence[ReplayRow]) -> Iterator[Symptom]:
    job = rows[0]  # each row says the same of the job
    can_time = not job.shared_device and not any(row.is_wrong for row in rows)
    if can_time:
        yield from _of_buckets(job)
    if not (can_time and job.step_us and job.job_library):  # a workload file has no library, and no job to judge
        return
    if job.job_ranks != job.traced_ranks:
        yield _remark(f"no conclusion on the job, which had {job.traced_ranks} ranks; replay on as many")
    elif TORCH_NAMES.get(job.backend, job.backend) != job.job_library:
        yield _remark(f"no conclusion on the job, which used {job.job_library}; replay with that backend")
    elif times := _StepTimes.of(rows):
        yield _compared(times, rows)
    else:
        yield _without_durations(job.step_us, job.job_period_us)


def _remark(text: str) -> Symptom:
    return remark(Topic.REMARK, text)


def _of_buckets(row: ReplayRow) -> Iterator[Symptom]:
    if not (row.step_us and row.bucketed_step_us and row.bucket_bytes):
        return
    saved = 1 - row.bucketed_step_us / row.step_us
    size, took = format_size(row.bucket_bytes), ms(row.bucketed_step_us)
    if saved < WORTH_JOINING or not row.buckets_gain:
        yield _remark(f"larger buckets show no clear gain: {took} a step in buckets of {size}")
    else:
        seen = "the calls are too small to reach the bandwidth"
        evidence = f"in buckets of up to {size} the step takes {took}, which saves {saved:.0%}"
        yield Symptom.saying(
            "ok", BUCKETS, Statement(seen, evidence, "join the calls that do not depend on one another")
        )


def _of_files_alone(rows: Sequence[ReplayRow], job_has_fault: bool) -> Iterator[Symptom]:
    """What --analyze cannot tell. A user who already has a finding to act on needs no other next step."""
    job = rows[0]
    if not job.job_library or job.left_out:  # a workload file, or traces with nothing to replay
        return
    has_durations = any(row.observed_us for row in rows)
    if has_durations and not job.has_all_ranks:
        yield _remark("the times include the wait for the ranks that left no file")
    elif job_has_fault:
        return
    elif has_durations:
        yield _remark("to judge the network too, run this on the job's hosts without --analyze")
    else:
        yield Symptom.saying(
            "ok",
            Topic.REMARK,
            Statement("the files have no durations, so they cannot show a straggler", "", RECORD_DURATIONS),
        )


def _without_durations(step_us: float, period_us: float | None) -> Symptom:
    seen = "the files have no durations, so the job's network cannot be judged"
    evidence = f"here, communication takes {step_us / period_us:.0%} of the job's step" if period_us else ""
    return Symptom.saying("ok", Topic.REMARK, Statement(seen, evidence, RECORD_DURATIONS))


class _StepTimes(NamedTuple):
    """The time of a step's transfer, here and in the job."""

    here_us: float
    here_worst_us: float
    job_us: float
    job_alone_us: float  # without credit for overlap, since calls on different fabrics do not slow each other
    what: str

    @classmethod
    def of(cls, rows: Sequence[ReplayRow]) -> "_StepTimes | None":
        """If the job has durations for only some of the step's calls, both sides count only those."""
        job = rows[0]
        step_us, worst_us = job.step_us or 0.0, job.step_worst_us or 0.0
        if job.observed_step_us and job.observed_step_alone_us:
            return cls(step_us, worst_us, job.observed_step_us, job.observed_step_alone_us, "a step's transfer")
        timed = [row for row in rows if row.observed_us is not None and row.calls_a_step]
        if not (here_us := sum(row.calls_a_step * (row.time_us or 0) for row in timed)):
            return None
        job_us = sum(row.calls_a_step * (row.observed_us or 0) for row in timed)
        alone_us = sum(row.calls_a_step * (row.observed_alone_us or 0) for row in timed)
        return cls(here_us, here_us * worst_us / step_us, job_us, alone_us, "the step's timed part")

    @property
    def evidence(self) -> str:
        return f"{self.what} took {ms(self.job_us)} in the job, and {ms(self.here_us)} here"


def _compared(times: _StepTimes, rows: Sequence[ReplayRow]) -> Symptom:
    job = rows[0]
    if times.here_us > SLOWER * times.job_alone_us:
        said = Statement("the network is slower now than during the job", times.evidence, "run `ccbench links`")
        return Symptom.saying("inconclusive", SLOWER_NOW, said)
    if times.job_us > SLOWER * times.here_us:
        return _slower_in_the_job(times, rows)
    if not job.job_period_us:
        return Symptom.saying(
            "ok", Topic.HEALTHY, Statement("the network works as it did during the job", times.evidence)
        )
    share = min(1.0, times.job_us / job.job_period_us)
    verdict = "bound by a network that is working" if share >= BOUND else "not bound by the network"
    evidence = times.evidence
    if job.waited_step_us and job.waited_step_us > times.job_us:
        evidence += f"; ranks also wait {ms(job.waited_step_us)}, but for no rank in particular"
    return Symptom.saying(
        "ok", Topic.HEALTHY, Statement(f"the job is {verdict}: transfer is {share:.0%} of its step", evidence)
    )


def _slower_in_the_job(times: _StepTimes, rows: Sequence[ReplayRow]) -> Symptom:
    """The network is blamed only once the other explanations are ruled out."""
    job = rows[0]

    def undecided(doubt: str, advice: str) -> Symptom:
        return Symptom.saying(
            "inconclusive", UNDECIDED, Statement(f"the job was slower, but {doubt}", times.evidence, advice)
        )

    if not job.has_all_ranks:
        return undecided("it may have waited for ranks that left no file", "give every rank's file")
    if job.may_overlap and times.job_us <= 2 * times.here_us:  # two calls at once each count the other's time
        return undecided("a dump counts calls that overlap twice", "record with the profiler")
    median_step_us = times.job_us * (job.usual_step_share or 1)
    if median_step_us <= SLOWER * times.here_us:
        return undecided("only in some of its steps", _SCAN_FOR_LONGER)
    if times.job_us <= times.here_worst_us:
        return undecided(f"steps here take up to {ms(times.here_worst_us)} too", _SCAN_FOR_LONGER)
    worst = max(rows, key=lambda row: row.calls_a_step * ((row.observed_us or 0) - (row.time_us or 0)))
    call = joined(worst.test, format_size(worst.size_bytes), f"on group {worst.group}", by=" ")
    has_several = sum(bool(row.calls_a_step) for row in rows) > 1
    said = Statement(
        "the network was slower during the job than it is now",
        joined(times.evidence, f"most was lost in {call}" if has_several else "", by="; "),
        "look for competing traffic, and run `ccbench links --duration 10m`",
    )
    return Symptom.saying("slow", SLOWER_THEN, said)
