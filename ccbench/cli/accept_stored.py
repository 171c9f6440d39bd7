"""`ccbench accept` on stored results. Nothing here needs torch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ccbench.analysis import accept
from ccbench.benchmarks.suite import measurements_of
from ccbench.cli import files
from ccbench.cli.accept_outputs import UNKNOWN_HOST, write_outputs
from ccbench.config import units
from ccbench.config.accept import AcceptSettings
from ccbench.config.job import JobSettings
from ccbench.config.resolve import Settings
from ccbench.config.suite import Suite
from ccbench.errors import BrokenError, Exit, FlagError, parsed
from ccbench.job.recorder import check_result_files, new_run
from ccbench.render.suite_view import SuiteView
from ccbench.results import writers
from ccbench.results.outcome import coverage, sum_up
from ccbench.results.records import CheckRow, Finding, Record, Run
from ccbench.results.stored import VERDICT, StoredRun
from ccbench.text import printable, some


def judge(suite: Suite, runs: Sequence[StoredRun], settings: Settings) -> int:
    measurements_of(suite)  # a suite that could not be run is refused here too
    job = settings.of(JobSettings)
    check_result_files("accept", settings)
    result_files = writers.ResultFiles(CheckRow, job.csv, job.jsonl)
    judgement = accept.judge(suite, runs)
    notes = [f"judged: run {s.run.run_id} of {s.source}, {s.run.backend}, {coverage(s.run)}" for s in judgement.used]
    run = replace(_verdict_run(suite, job, judgement.used), notes=(*notes[-20:], *judgement.notes))
    code = judgement.exit_code
    worst = Finding(topic=VERDICT, text="", exit_code=code)
    outcome = sum_up(run, Counter(row.status for row in judgement.rows), worst, None)
    records: list[Record] = [run, *judgement.rows, replace(outcome, rows=len(judgement.rows))]
    broken = [stored for stored in judgement.used or runs if not stored.complete] if code else []
    culprits = [host for stored in broken for host in (stored.outcome and stored.outcome.hosts) or stored.hosts]
    suspects = list(dict.fromkeys(culprits)) or [UNKNOWN_HOST] * bool(broken)
    write_outputs(settings.of(AcceptSettings), suite, judgement.rows, suspects)
    for record in records:
        if problem := result_files.write(run, record):
            raise BrokenError(problem)
    if result_files.take_stdout:
        files.warn(outcome.text)
        return code
    print(*(printable(f"# {note}") for note in (f"suite {suite.name}", *run.notes)), sep="\n")
    view = SuiteView(suite)
    for record in records[1:]:
        view(record)
    return code


def _verdict_run(suite: Suite, job: JobSettings, used: Sequence[StoredRun]) -> Run:
    """It covers what its evidence covered: the latest run on each set of hosts."""
    covered = list({tuple(stored.hosts): stored.run for stored in used}.values())
    if len({host.name for run in covered for host in run.hosts}) < sum(len(run.hosts) for run in covered):
        covered = [max(covered, key=lambda run: run.nranks or 0)]
    run = new_run("accept", job, {"suite": suite.record}, "", sum(run.nranks or 0 for run in covered))
    return replace(
        run,
        rows_planned=len(suite.checks),
        backend=some(run.backend for run in covered),
        device=some(run.device for run in covered),
        hosts=tuple(host for run in covered for host in run.hosts),
        ranks=tuple(rank for run in covered for rank in run.ranks),
    )


def write_baseline(runs: Sequence[StoredRun], tolerance: str, name: str) -> int:
    import yaml

    from ccbench.analysis.baseline import suite_from

    if not 0 <= (tolerance_pct := parsed("--tolerance", tolerance, units.percent)) < 100:
        raise FlagError(f"--tolerance {tolerance} leaves no limit; give less than 100%")
    if name != writers.STDOUT:
        parsed("the suite", name, writers.check_writable)
        if Path(name).is_file() and Path(name).stat().st_size:
            raise FlagError(f"{name} exists, and --from-baseline would replace it; name a new file")
    files.write(name, yaml.safe_dump(suite_from(runs, tolerance_pct), sort_keys=False, allow_unicode=True, width=120))
    return Exit.OK
