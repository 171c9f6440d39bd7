"""A suite's verdicts from stored runs. A live run is judged by the same code, from what it has just stored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ccbench.accept.evidence import Evidence, StageMatch, gather, rows_of
from ccbench.accept.platform import platform_symptoms, rank_symptoms
from ccbench.accept.require import path_symptoms
from ccbench.accept.stages import stages_of
from ccbench.accept.suite import Check, Suite
from ccbench.benchmarks.registry import assess_measurements
from ccbench.core.errors import Failure, Topic
from ccbench.core.text import joined, some
from ccbench.hardware.counter_column import without_hosts
from ccbench.results.records import CheckRow, Measurement
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import INCOMPLETE, Assessment, Symptom, combined, held_to_each_other
from ccbench.verdict.blame import Pattern, blame_hosts
from ccbench.verdict.checks import COMPLETE, INTERRUPTED, NO_VERDICT, RANKS, asked_column, check_row
from ccbench.verdict.compute import wrong_compute
from ccbench.verdict.events import beyond_the_rows, is_event
from ccbench.verdict.overall import Overall
from ccbench.verdict.rows import crosses_hosts, wrong_data
from ccbench.verdict.runs import JudgedRun, in_order, judged_run_of, still_counting, with_one_spelling

_AMOUNTS = ("duration", "scaleup_bw", "scaleout_bw", "tolerance")  # settings that are limits, or how much to measure


@dataclass(frozen=True)
class Judgement:
    rows: list[CheckRow]
    used: list[StoredRun]  # oldest first
    notes: list[str]


def assess_suite(suite: Suite, runs: Sequence[StoredRun]) -> Judgement:
    ordered = in_order(with_one_spelling(runs))
    stages = [stages_of(stored) for stored in ordered]
    gathered = [gather(suite, check, stages) for check in suite.checks]
    drawn = {id(stage.stored) for evidence in gathered for stage in evidence.stages}
    used = [stored for stored in ordered if id(stored) in drawn]
    rows = [
        row_of(suite, check, evidence, assess_check(suite, check, evidence).with_symptoms(_uncovered(evidence, used)))
        for check, evidence in zip(suite.checks, gathered, strict=True)
    ]
    broken = _broken(ordered, gathered, drawn)
    for name, symptoms in {
        "all data is right": _wrong_elsewhere(gathered, ordered),
        "nothing else failed": _failed_elsewhere(gathered, ordered),
        COMPLETE: _of_broken(broken, used if all(row.status == "ok" for row in rows) else ()),
        "every file was judged": _unjudged(gathered, ordered if used else (), broken),
        "every run has its ranks": _too_small(suite, gathered, drawn),
    }.items():
        rows += [check_row(name, Assessment(symptoms=found))] if (found := list(symptoms)) else []
    notes = []
    if used and (passed_over := [stored for stored in ordered if id(stored) not in drawn]):
        notes.append(f"not drawn on: {some(stored.name for stored in passed_over)}; --run-id picks a run")
    if all(isinstance(row, CheckRow) for stored in runs for row in stored.rows) and any(s.rows for s in runs):
        notes.append("these files hold verdicts and no measurements; give the JSONL of the run")
    return Judgement(rows, used, notes)


def assess_check(suite: Suite, check: Check, evidence: Evidence) -> Assessment:
    parts = [_assessed(check, evidence, judged_runs) for judged_runs in _judged_together(check, evidence)]
    found = combined(list(held_to_each_other(parts)))
    symptoms = [*_gaps(evidence), *(s for s in found.symptoms if s.topic != Topic.HEALTHY)]
    for stage in evidence.stages:
        if stage.lacks:
            symptoms.append(Symptom("failed", INCOMPLETE, f"run {stage.stored.name} is incomplete: {stage.lacks}"))
        else:
            symptoms += (
                replace(Symptom.of(f), code=None, stage="") for f in beyond_the_rows(stage.findings, stage.rows)
            )
    if check.benchmark.needs_backend:
        symptoms += [*path_symptoms(check.require, evidence.rows), *platform_symptoms(suite, check, evidence)]
    # Where other checks measure, they hold the job to the suite's ranks.
    if check.benchmark.needs_backend or not suite.needs_backend:
        symptoms += rank_symptoms(suite, check, evidence.counting)
    there = dict.fromkeys(host for stage in evidence.stages for host in stage.stored.hosts)
    return replace(found, symptoms=symptoms, untested=[host for host in there if host not in set(found.hosts)])


def _as_failure(text: str, topic: str, hosts: tuple[str, ...] = ()) -> Symptom:
    return Symptom("failed", topic, text, hosts)


def _judged_together(check: Check, evidence: Evidence) -> Iterator[list[JudgedRun[StageMatch]]]:
    """Pools the rows of all runs, to compare them. A run that passed and was partly replaced stays out of that."""
    pooled = []
    for judged_run in evidence.counting:
        is_partly_replaced = len(judged_run.counts_for) < len(judged_run.hosts)
        if judged_run.item.matched_rows.is_whole_run or (
            is_partly_replaced and not _assessed(check, evidence, [judged_run]).faults
        ):
            yield [judged_run]
        else:
            pooled.append(judged_run)
    if pooled:
        yield pooled


def _assessed(check: Check, evidence: Evidence, judged_runs: Sequence[JudgedRun[StageMatch]]) -> Assessment:
    stages = list(dict.fromkeys(judged_run.item.stage for judged_run in judged_runs))
    # With all rows of those stages, since a counter is read some rows after the one in which it rose.
    rows = tuple(
        replace(row, counters=without_hosts(row.counters, evidence.replaced_hosts[stage])) if row.counters else row
        for stage in stages
        for row in stage.rows
    )
    run = replace(stages[-1].stored, rows=rows, findings=(), lacks=joined(*(stage.lacks for stage in stages)))
    found = check.benchmark.assessed(run, rows_of(judged_runs), check.criteria)
    hosts = {host for judged_run in judged_runs for host in judged_run.counts_for}
    if not any(row.host_names for row in found.rows):
        found = replace(
            found, hosts=list(dict.fromkeys(host for judged_run in judged_runs for host in judged_run.hosts))
        )
    return (
        found.for_hosts(hosts)
        if any(len(judged_run.counts_for) < len(judged_run.hosts) for judged_run in judged_runs)
        else found
    )


def _gaps(evidence: Evidence) -> Iterator[Symptom]:
    """Every host that has some of the check's rows must have all."""
    hosts_with: dict[tuple[str, str], set[str]] = defaultdict(set)
    for judged_run in evidence.counting:
        hosts_with[judged_run.item.matched_rows.measurement].update(judged_run.hosts)
        if shortfall := judged_run.item.matched_rows.shortfall:
            yield Symptom("missing", "missing", shortfall, suspects=tuple(judged_run.counts_for))
    everyone = set[str]().union(*hosts_with.values())
    lacking: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for name, point in evidence.wanted:
        if (name, point) not in hosts_with:
            lacking[name, ()].append(point)
        elif others := everyone - hosts_with[name, point]:
            lacking[name, tuple(sorted(others))].append(point)
    for (name, hosts), points in lacking.items():
        is_all_absent = not any(name == other for other, _ in hosts_with)
        where = joined(name, "" if is_all_absent and len(points) > 1 else some(filter(None, points)), by=" at ")
        instead = some(filter(None, evidence.near_misses), 3) if is_all_absent else ""
        text = joined(f"no {where}", some(hosts), by=" on ")
        text += f" as the check asks for it (there are rows with {instead})" if instead else ""
        yield Symptom("missing", "missing", text, suspects=hosts or None)
    if not lacking and not evidence.rows:
        yield Symptom("missing", "missing", "no row was measured")


def row_of(suite: Suite, check: Check, evidence: Evidence, assessment: Assessment) -> CheckRow:
    settings = check.plan.settings.values
    amounts = {**check.limits, **{key: settings[key] for key in _AMOUNTS if settings.get(key)}}
    measurement = {key: value for key, value in settings.items() if key not in _AMOUNTS}
    if not check.plan.load:  # so that it asks the same as a check from before that key
        measurement.pop("load", None)
    asked = {
        "command": check.benchmark.command,
        **measurement,
        "env": check.record.get("env"),
        "require": check.require,
    }
    asked |= {"device_name": suite.device_name, "allow_unsupported": check.allows_unsupported}
    return check_row(
        check.name,
        assessment,
        stage=check.name,
        rows=len(evidence.rows),
        evidence=",".join(dict.fromkeys(stage.stored.run.run_id for stage in evidence.stages)),
        asked=asked_column(asked, amounts | crosses_hosts(evidence.rows) | {RANKS: assessment.ranks}),
        rerun_of=check.rerun_of,
    )


def assess_live_check(
    suite: Suite, check: Check, stored: StoredRun, failure: Failure | None
) -> tuple[Assessment, CheckRow]:
    """`stored` holds what this check has measured, up to the failure if there is one."""
    (stage,) = (stage for stage in stages_of(stored) if stage.name == check.name)
    evidence = gather(suite, check, [[replace(stage, lacks=failure.text if failure else "", findings=())]])
    found = assess_check(suite, check, evidence)
    causes = [
        _as_failure(finding.text, finding.topic)
        for finding in stage.findings
        if is_event(finding) and not finding.ends_run
    ]
    causes += [_as_failure(failure.text, INCOMPLETE, failure.hosts)] if failure else []
    if causes:  # the rows that are missing would only repeat them
        others = (symptom for symptom in found.symptoms if symptom.topic not in ("missing", INCOMPLETE))
        found = replace(found, symptoms=[*causes, *others], hosts=found.hosts or stored.hosts, untested=())
    return found, row_of(suite, check, evidence, found)


def rows_after(suite: Suite, checks: Sequence[Check], failure: Failure, is_interrupted: bool) -> Iterator[CheckRow]:
    """For the checks that a run which broke did not begin, or an interrupted one did not finish."""
    if is_interrupted:
        symptom = Symptom("inconclusive", INTERRUPTED, NO_VERDICT)
    else:
        symptom = (
            Symptom("missing", "missing", "the run ended before it")
            if checks
            else _as_failure(failure.text, INCOMPLETE, failure.hosts)
        )
    for check in checks:
        yield row_of(suite, check, Evidence(), Assessment(symptoms=[symptom]))
    if not checks:
        yield check_row(COMPLETE, Assessment(symptoms=[symptom]))


def _uncovered(evidence: Evidence, used: Sequence[StoredRun]) -> Iterator[Symptom]:
    covered = {host for stage in evidence.stages for host in stage.stored.hosts}
    if covered and (others := sorted({host for stored in used for host in stored.hosts if host not in covered})):
        text = f"no row of this check is from {some(others)}; run it there too"
        yield Symptom("inconclusive", "inconclusive", text, suspects=tuple(others))


def _wrong_elsewhere(gathered: Sequence[Evidence], runs: Sequence[StoredRun]) -> Iterator[Symptom]:
    judged = {id(row) for evidence in gathered for row in evidence.rows}
    others = [row for stored in runs for row in stored.measurements if not (row.is_wrong and id(row) in judged)]
    of_judged_stages = {id(row) for evidence in gathered for stage in evidence.stages for row in stage.rows}
    for symptom in (*wrong_data(others), *wrong_compute(row for row in others if id(row) not in of_judged_stages)):
        yield replace(symptom, seen=f"in rows that no check covers, {symptom.seen}")


def _failed_elsewhere(gathered: Sequence[Evidence], runs: Sequence[StoredRun]) -> Iterator[Symptom]:
    """Such as a fatal counter, in rows that no check asks for. A later run clears it as it would in a report."""
    stage_match = [entry for evidence in gathered for entry in evidence.stage_match]
    wanted = {id(row) for entry in stage_match for row in entry.matched_rows.rows}
    counted = {id(row) for stage in {entry.stage for entry in stage_match} for row in stage.rows}  # whose counters were

    def others(stored: StoredRun) -> list[Measurement]:
        rows = (row for row in stored.measurements if id(row) not in wanted)
        return [replace(row, counters="") if row.counters and id(row) in counted else row for row in rows]

    left = [(stored, rows) for stored in runs if (rows := others(stored))]
    if any(row.is_notable or row.fell_back for _, rows in left for row in rows):
        overall = Overall([judged_run_of(stored, assess_measurements(stored, rows)) for stored, rows in left])
        for fault in (fault for fault in overall.verdict.faults if fault.status == "failed"):
            yield replace(fault, seen=f"in rows that no check covers, {fault.seen}")


def _broken(runs: Sequence[StoredRun], gathered: Sequence[Evidence], drawn: set[int]) -> list[StoredRun]:
    """Whether or not they have rows, unless a check says so already, or a later run that is drawn on replaces them."""
    told = {id(stage.stored) for evidence in gathered for stage in evidence.stages if stage.lacks}
    judged_runs = [
        JudgedRun(None, stored, stored.hosts, is_whole=stored.complete and id(stored) in drawn) for stored in runs
    ]
    counting = {id(judged_run.run) for judged_run in still_counting(judged_runs)} | drawn
    return [stored for stored in runs if not stored.complete and id(stored) in counting - told]


def _of_broken(broken: Sequence[StoredRun], passed: Sequence[StoredRun]) -> Iterator[Symptom]:
    groups = [(stored.hosts, Pattern.GOOD) for stored in passed if stored.complete]
    blame = blame_hosts([*groups, *((stored.hosts, Pattern.ALWAYS) for stored in broken)])
    for stored in broken:
        blamed = (stored.outcome and stored.outcome.hosts) or tuple(h for h in stored.hosts if h in blame.blamed)
        text = f"run {stored.name} of {stored.source} is incomplete: {stored.lacks}"
        yield Symptom("failed", INCOMPLETE, text, blamed, tuple(h for h in stored.hosts if h in blame.suspects))


def _unjudged(
    gathered: Sequence[Evidence], runs: Sequence[StoredRun], broken: Sequence[StoredRun]
) -> Iterator[Symptom]:
    heard = {entry.stage.stored.source for evidence in gathered for entry in evidence.stage_match}
    heard |= {stored.source for stored in broken}
    if left := sorted({stored.source for stored in runs} - heard):
        text = f"no check has a use for the rows of {some(left)}; add one, or leave those files out"
        yield Symptom("inconclusive", "inconclusive", text)


def _too_small(suite: Suite, gathered: Sequence[Evidence], drawn: set[int]) -> Iterator[Symptom]:
    """A run with too few ranks fails the suite, unless another check uses it."""
    for check, evidence in zip(suite.checks, gathered, strict=True):
        yield from rank_symptoms(
            suite, check, [judged_run for judged_run in evidence.too_small if id(judged_run.run) not in drawn]
        )
