"""From a job's files to its workload, its times and what was wrong with it. This needs no torch and no cluster."""

from collections.abc import Sequence

from ccbench.benchmarks.replay.hang import hang_findings
from ccbench.benchmarks.replay.job_times import JobAnalysis
from ccbench.benchmarks.replay.matching import match
from ccbench.benchmarks.replay.steps import find_steps
from ccbench.benchmarks.replay.timing import job_times
from ccbench.benchmarks.replay.traces.files import read_job
from ccbench.core.text import counted, ranks_named


def analyze(names: Sequence[str]) -> JobAnalysis:
    matched = match(job := read_job(names))
    steps = find_steps(matched)
    times, findings = job_times(matched, steps)
    notes = [*job.notes, *matched.notes, *steps.notes]
    if len(matched.present) < matched.nranks:
        notes.append(f"of {matched.nranks} ranks, the files cover only {ranks_named(matched.present)}")
    if mismatched := int(matched.mismatched.sum()):
        notes.append(f"the members differ on {counted(mismatched, 'call')}, and the commonest record stands for all")
    return JobAnalysis(steps.workload, times, tuple(notes), (*hang_findings(matched), *findings))
