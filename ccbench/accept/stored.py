"""`ccbench accept` on stored results. Nothing here needs torch."""

from collections.abc import Sequence
from dataclasses import replace

from ccbench.accept.assess import assess_suite
from ccbench.accept.outputs import SuiteView
from ccbench.accept.suite import Suite
from ccbench.benchmarks.registry import assess_suite_run
from ccbench.core.text import some
from ccbench.job.recorder import Recorder
from ccbench.job.stage import Controller, JobRequest
from ccbench.report.render import render
from ccbench.results.outcome import coverage
from ccbench.results.records import CheckRow, Run
from ccbench.results.stored import StoredRun
from ccbench.settings.resolve import Settings


def judge_stored(suite: Suite, runs: Sequence[StoredRun], settings: Settings) -> int:
    judgement = assess_suite(suite, runs)
    judged = [f"judged: run {s.run.run_id} of {s.source}, {s.run.backend}, {coverage(s.run)}" for s in judgement.used]
    run = replace(_covered(judgement.used), notes=(f"suite {suite.name}", *judged[-20:], *judgement.notes))
    request = JobRequest(
        command="accept",
        row=CheckRow,
        settings=settings,
        stages=(),
        view=SuiteView(suite, run),
        controller=Controller(),
        assess=assess_suite_run,
        render=render,
        vet=lambda nranks: None,
        described={"suite": suite.record},
    )
    verdicts = StoredRun(run=run, rows=tuple(judgement.rows)).dated_by(judgement.used)
    return Recorder(request, "", run.nranks or 0).replay(verdicts, [stored.source for stored in runs])


def _covered(used: Sequence[StoredRun]) -> Run:
    """A run that describes the evidence. Each host and its ranks are taken from the latest run on that host."""
    latest = {host: stored.run for stored in used for host in stored.hosts}
    runs = list({id(run): run for run in latest.values()}.values()) or [stored.run for stored in used[-1:]]
    ranks = tuple(rank for run in runs for rank in run.ranks if latest.get(rank.host) is run)
    return Run(
        run_id="",
        command="accept",
        nranks=len(ranks) or sum(run.nranks or 0 for run in runs),
        backend=some(run.backend for run in runs),
        device=some(run.device for run in runs),
        hosts=tuple(host for run in runs for host in run.hosts if latest.get(host.name) is run),
        ranks=ranks,
    )
