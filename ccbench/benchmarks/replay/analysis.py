"""From a job's files to its workload, its times and what was wrong with it. This needs no torch and no cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ccbench.benchmarks.replay.hang import hang_signs
from ccbench.benchmarks.replay.job_times import JobAnalysis, JobSign, JobTimes
from ccbench.benchmarks.replay.left_out import TOO_MUCH, left_out_of
from ccbench.benchmarks.replay.matching import MatchedCalls, match
from ccbench.benchmarks.replay.steps import find_steps
from ccbench.benchmarks.replay.timing import job_times
from ccbench.benchmarks.replay.topics import FROZEN_RANK, MISSING_RANK, NOT_COVERED
from ccbench.benchmarks.replay.traces.files import JobTraces, read_job
from ccbench.benchmarks.replay.workload import JobWorkload
from ccbench.core.statement import Statement
from ccbench.core.text import counted, ranks_named


def analyze(names: Sequence[str], given_nranks: int | None = None) -> JobAnalysis:
    job = read_job(names, given_nranks)
    left_out = left_out_of(job)
    uncovered = JobSign.of(NOT_COVERED, left_out.statement, is_sure=False)
    signs: tuple[JobSign, ...]
    if left_out.kinds and not any(len(trace.calls) for trace in job.ranks):
        signs = (uncovered, *_without_files(job, job.nranks))
        return JobAnalysis(
            JobWorkload.of_step(job.nranks, []), JobTimes(job.library), tuple(job.notes), signs, left_out.kinds
        )
    matched = match(job)
    steps = find_steps(matched)
    times, waits = job_times(matched, steps)
    notes, hangs = [*job.notes, *matched.notes, *steps.notes], hang_signs(matched)
    if mismatched := int(matched.mismatched.sum()):
        notes.append(f"the ranks' records differ for {counted(mismatched, 'call')}; the commonest is used")
    if left_out.share >= TOO_MUCH:
        waits = [*map(_only_suspected, waits), uncovered]
    elif left_out.kinds:
        notes.append(f"{left_out.statement.seen}: {left_out.statement.evidence}")
    signs = (*hangs, *waits)
    # Gaps in the files do not matter once a culprit is known. A rank that died leaves one.
    if not any(sign.topic in (MISSING_RANK, FROZEN_RANK) and sign.is_sure for sign in hangs):
        signs += tuple(_gaps(matched))
    return JobAnalysis(steps.workload, times, tuple(notes), signs, left_out.kinds)


def _only_suspected(sign: JobSign) -> JobSign:
    """A rank that spends its time in calls that are left out looks as if it were computing."""
    said = replace(sign.statement, seen=f"{sign.statement.seen}, unless the calls left out explain it")
    return JobSign.of(sign.topic, said, sign.ranks, sign.hosts, is_sure=False)


def _without_files(job: JobTraces, nranks: int) -> Iterator[JobSign]:
    if len(job.ranks) < nranks:
        present = {trace.rank for trace in job.ranks}
        said = Statement(
            f"{ranks_named(set(range(nranks)) - present)} left no file, and may be at fault",
            f"of {nranks} ranks, the files cover only {ranks_named(present)}",
            "give every rank's file; if there is none, see how that rank ended",
        )
        yield JobSign.of(NOT_COVERED, said, is_sure=False)


def _gaps(matched: MatchedCalls) -> Iterator[JobSign]:
    """Any rank that the files do not show beside the others may be the one at fault."""
    yield from _without_files(matched.job, matched.nranks)
    shared_calls = np.bincount(matched.channel, matched.holders == matched.witnesses, len(matched.channels))
    if apart := [matched.channels[place] for place in np.flatnonzero(shared_calls == 0).tolist()]:
        said = Statement(
            "some ranks were far behind, or the files are from different times",
            f"the files of {ranks_named(apart[0].members)} have no call of their group in common",
            "record more calls, as with a larger TORCH_FR_BUFFER_SIZE",
        )
        yield JobSign.of(NOT_COVERED, said, is_sure=False)
