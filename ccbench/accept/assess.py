"""A suite's verdicts from stored runs. A live run is judged by the same code, from what it has just stored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ccbench.accept.evidence import Evidence, Match, gather, rows_of
from ccbench.accept.platform import platform_symptoms, rank_symptoms
from ccbench.accept.require import path_symptoms
from ccbench.accept.stages import stages_of
from ccbench.accept.suite import Check, Suite
from ccbench.benchmarks.registry import assess_measurements
from ccbench.core.errors import Failure, Finding, Topic
from ccbench.core.text import joined, some
from ccbench.hardware.counter_column import without_hosts
from ccbench.results.records import CheckRow, Measurement
from ccbench.results.stored import StoredRun
from ccbench.verdict.advice import usual_advice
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
    """A row for each check, and one for each fault of the runs that no check would show."""
    ordered = in_order(with_one_spelling(runs))
    stages = [stages_of(stored) for stored in ordered]
    gathered = [gather(suite, check, stages) for check in suite.checks]
    used_ids = {id(stage.stored) for evidence in gathered for stage in evidence.stages}
    used = [stored for stored in ordered if id(stored) in used_ids]
    rows = []
    for check, evidence in zip(suite.checks, gathered, strict=True):
        assessment = assess_check(suite, check, evidence).with_symptoms(_uncovered_hosts(evidence, used))
        rows.append(row_of(suite, check, evidence, assessment))

    broken = _broken_runs(ordered, gathered, used_ids)
    passed = used if all(row.status == "ok" for row in rows) else []
    implicit_checks = {
        "all data is right": _wrong_elsewhere(gathered, ordered),
        "nothing else failed": _failed_elsewhere(gathered, ordered),
        COMPLETE: _symptoms_of_broken(broken, passed),
        "every file was judged": _unjudged_files(gathered, ordered if used else (), broken),
        "every run has its ranks": _too_small(suite, gathered, used_ids),
    }
    for name, found in implicit_checks.items():
        if symptoms := list(found):
            rows.append(check_row(name, Assessment(symptoms=symptoms)))

    notes = []
    unused = [stored.name for stored in ordered if id(stored) not in used_ids]
    if used and unused:
        notes.append(f"not drawn on: {some(unused)}; --run-id picks a run")
    if any(stored.rows for stored in runs) and all(isinstance(row, CheckRow) for stored in runs for row in stored.rows):
        notes.append("these files hold verdicts and no measurements; give the JSONL of the run")
    return Judgement(rows, used, notes)


def assess_check(suite: Suite, check: Check, evidence: Evidence) -> Assessment:
    parts = [_assessed(check, evidence, matches) for matches in _judged_together(check, evidence)]
    found = combined(list(held_to_each_other(parts)))
    symptoms = [*_gaps(evidence), *(symptom for symptom in found.symptoms if symptom.topic != Topic.HEALTHY)]
    for stage in evidence.stages:
        if stage.lacks:
            symptoms.append(
                Symptom("failed", INCOMPLETE, f"run {stage.stored.name} is incomplete", evidence=stage.lacks)
            )
        else:
            events = beyond_the_rows(stage.findings, stage.rows)
            symptoms += (replace(Symptom.of(event), code=None, stage="") for event in events)
    if check.benchmark.needs_backend:
        symptoms += [*path_symptoms(check.require, evidence.rows), *platform_symptoms(suite, check, evidence)]
    # A check that opens no device, such as `doctor`, counts the ranks only if no other check of the suite does.
    if check.benchmark.needs_backend or not suite.needs_backend:
        symptoms += rank_symptoms(suite, check, evidence.counting)
    present = dict.fromkeys(host for stage in evidence.stages for host in stage.stored.hosts)
    measured = set(found.hosts)
    return replace(found, symptoms=symptoms, untested=[host for host in present if host not in measured])


def _judged_together(check: Check, evidence: Evidence) -> Iterator[list[Match]]:
    """Pools the rows of all runs, so that hosts of different runs are compared with each other.

    Two kinds are judged alone: a scan, whose rows make sense only together, and a run that passed and that later
    runs have replaced for some of its hosts.
    """
    pooled = []
    for match in evidence.counting:
        if match.item.matched.is_whole_run or _passed_and_is_partly_replaced(check, evidence, match):
            yield [match]
        else:
            pooled.append(match)
    if pooled:
        yield pooled


def _passed_and_is_partly_replaced(check: Check, evidence: Evidence, match: Match) -> bool:
    return match.is_partly_replaced and not _assessed(check, evidence, [match]).faults


def _assessed(check: Check, evidence: Evidence, matches: Sequence[Match]) -> Assessment:
    stages = list(dict.fromkeys(match.item.stage for match in matches))
    # The benchmark gets all rows of those stages, since a counter is read some rows after the one in which it rose.
    all_rows = []
    for stage in stages:
        for row in stage.rows:
            if row.counters:
                all_rows.append(replace(row, counters=without_hosts(row.counters, evidence.replaced_hosts[stage])))
            else:
                all_rows.append(row)
    lacks = joined(*(stage.lacks for stage in stages))
    run = replace(stages[-1].stored, rows=tuple(all_rows), findings=(), lacks=lacks)
    found = check.benchmark.assessed(run, rows_of(matches), check.criteria)
    if not any(row.host_names for row in found.rows):
        found = replace(found, hosts=list(dict.fromkeys(host for match in matches for host in match.hosts)))
    if any(match.is_partly_replaced for match in matches):
        return found.for_hosts({host for match in matches for host in match.counts_for})
    return found


def _gaps(evidence: Evidence) -> Iterator[Symptom]:
    """What the check asks for and the runs lack. Every host that has some of the check's rows must have all."""
    hosts_with: dict[tuple[str, str], set[str]] = defaultdict(set)
    for match in evidence.counting:
        hosts_with[match.item.matched.measurement].update(match.hosts)
        if shortfall := match.item.matched.shortfall:
            yield Symptom("missing", "missing", shortfall, suspects=tuple(match.counts_for))
    all_hosts = set[str]().union(*hosts_with.values())
    # The points, such as sizes, that are missing: by their series and the hosts that lack them. No hosts means all.
    lacking: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for series, point in evidence.wanted:
        if (series, point) not in hosts_with:
            lacking[series, ()].append(point)
        elif others := all_hosts - hosts_with[series, point]:
            lacking[series, tuple(sorted(others))].append(point)
    for (series, hosts), points in lacking.items():
        lacks_whole_series = all(series != other for other, _ in hosts_with)
        sizes = "" if lacks_whole_series and len(points) > 1 else some(filter(None, points))
        seen = joined(joined(f"no {series}", sizes, by=" at "), some(hosts), by=" on ")
        instead = some(filter(None, evidence.near_misses), 3) if lacks_whole_series else ""
        found_instead = f"there are only rows with {instead}" if instead else ""
        yield Symptom("missing", "missing", seen, suspects=hosts or None, evidence=found_instead)
    if not lacking and not evidence.rows:
        yield Symptom("missing", "missing", "no row was measured")


def row_of(suite: Suite, check: Check, evidence: Evidence, assessment: Assessment) -> CheckRow:
    """The check's verdict, with a record of what it asked, by which `report` tells whether it replaces another."""
    settings = check.plan.settings.values
    amounts = {**check.limits, **{key: settings[key] for key in _AMOUNTS if settings.get(key)}}
    measurement = {key: value for key, value in settings.items() if key not in _AMOUNTS}
    if not check.plan.load:  # files from before `load` existed must still give the same digest
        measurement.pop("load", None)
    asked = {
        "command": check.benchmark.command,
        **measurement,
        "env": check.record.get("env"),
        "require": check.require,
        "device_name": suite.device_name,
        "allow_unsupported": check.allows_unsupported,
    }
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
    causes = [_as_cause(finding) for finding in stage.findings if is_event(finding) and not finding.ends_run]
    if failure:
        causes.append(_broke(failure))
    if causes:  # they explain why rows are missing, so that need not be said too
        others = (symptom for symptom in found.symptoms if symptom.topic not in ("missing", INCOMPLETE))
        found = replace(found, symptoms=[*causes, *others], hosts=found.hosts or stored.hosts, untested=())
    return found, row_of(suite, check, evidence, found)


def _as_cause(event: Finding) -> Symptom:
    return Symptom.saying("failed", event.topic, event.statement)


def _broke(failure: Failure) -> Symptom:
    return Symptom("failed", INCOMPLETE, failure.seen, failure.hosts, evidence=failure.evidence, advice=failure.advice)


def rows_after(suite: Suite, checks: Sequence[Check], failure: Failure, is_interrupted: bool) -> Iterator[CheckRow]:
    """Rows for the checks that have no verdict because the run broke or was interrupted.

    If there are none, the run broke after its last check. One more row then keeps it from passing.
    """
    if is_interrupted:
        symptom = Symptom("inconclusive", INTERRUPTED, NO_VERDICT)
    elif checks:
        symptom = Symptom("missing", "missing", "the run ended before it", advice=usual_advice(INCOMPLETE))
    else:
        symptom = _broke(failure)
    for check in checks:
        yield row_of(suite, check, Evidence(), Assessment(symptoms=[symptom]))
    if not checks:
        yield check_row(COMPLETE, Assessment(symptoms=[symptom]))


def _uncovered_hosts(evidence: Evidence, used: Sequence[StoredRun]) -> Iterator[Symptom]:
    """Hosts that other checks have rows of, and this one has not."""
    covered = {host for stage in evidence.stages for host in stage.stored.hosts}
    others = sorted({host for stored in used for host in stored.hosts} - covered)
    if covered and others:
        seen = f"no row of this check is from {some(others)}"
        yield Symptom("inconclusive", "inconclusive", seen, suspects=tuple(others), advice="run it there too")


def _outside_the_checks(symptom: Symptom) -> Symptom:
    return replace(symptom, seen=f"in rows that no check covers, {symptom.seen}")


def _wrong_elsewhere(gathered: Sequence[Evidence], runs: Sequence[StoredRun]) -> Iterator[Symptom]:
    """Wrong data in rows that no check asks for."""
    judged = {id(row) for evidence in gathered for row in evidence.rows}
    others = [row for stored in runs for row in stored.measurements if not (row.is_wrong and id(row) in judged)]
    yield from map(_outside_the_checks, wrong_data(others))
    # A check reports the wrong compute of all rows in its stages.
    in_judged_stages = {id(row) for evidence in gathered for stage in evidence.stages for row in stage.rows}
    yield from map(_outside_the_checks, wrong_compute(row for row in others if id(row) not in in_judged_stages))


def _failed_elsewhere(gathered: Sequence[Evidence], runs: Sequence[StoredRun]) -> Iterator[Symptom]:
    """Failures, such as a fatal counter, in rows that no check asks for. A later run clears them as in a report."""
    offered = [entry for evidence in gathered for entry in evidence.offered]
    wanted = {id(row) for entry in offered for row in entry.matched.rows}
    counters_judged = {id(row) for stage in {entry.stage for entry in offered} for row in stage.rows}

    def other_rows(stored: StoredRun) -> list[Measurement]:
        rows = (row for row in stored.measurements if id(row) not in wanted)
        return [replace(row, counters="") if row.counters and id(row) in counters_judged else row for row in rows]

    left = [(stored, rows) for stored in runs if (rows := other_rows(stored))]
    if any(row.is_notable or row.fell_back for _, rows in left for row in rows):
        overall = Overall([judged_run_of(stored, assess_measurements(stored, rows)) for stored, rows in left])
        yield from (_outside_the_checks(fault) for fault in overall.verdict.faults if fault.status == "failed")


def _broken_runs(runs: Sequence[StoredRun], gathered: Sequence[Evidence], used_ids: set[int]) -> list[StoredRun]:
    """The incomplete runs, even those with no rows, that no check reports already and no later run replaces."""
    reported = {id(stage.stored) for evidence in gathered for stage in evidence.stages if stage.lacks}
    # Only a run that some check uses can replace a broken one.
    candidates = [
        JudgedRun(None, stored, stored.hosts, is_whole=stored.complete and id(stored) in used_ids) for stored in runs
    ]
    counting = {id(candidate.run) for candidate in still_counting(candidates)} | used_ids
    return [stored for stored in runs if not stored.complete and id(stored) in counting - reported]


def _symptoms_of_broken(broken: Sequence[StoredRun], passed: Sequence[StoredRun]) -> Iterator[Symptom]:
    """A run's own culprit is blamed. Where it names none, a host is blamed if the breaking follows it."""
    groups = [(stored.hosts, Pattern.GOOD) for stored in passed if stored.complete]
    groups += [(stored.hosts, Pattern.ALWAYS) for stored in broken]
    blame = blame_hosts(groups)
    for stored in broken:
        culprits = stored.outcome.hosts if stored.outcome else ()
        blamed = culprits or tuple(host for host in stored.hosts if host in blame.blamed)
        suspects = tuple(host for host in stored.hosts if host in blame.suspects)
        seen = f"run {stored.name} of {stored.source} is incomplete"
        yield Symptom("failed", INCOMPLETE, seen, blamed, suspects, evidence=stored.lacks)


def _unjudged_files(
    gathered: Sequence[Evidence], runs: Sequence[StoredRun], broken: Sequence[StoredRun]
) -> Iterator[Symptom]:
    judged = {entry.stage.stored.source for evidence in gathered for entry in evidence.offered}
    judged |= {stored.source for stored in broken}
    if left := sorted({stored.source for stored in runs} - judged):
        seen = f"no check has a use for the rows of {some(left)}"
        yield Symptom("inconclusive", "inconclusive", seen, advice="add a check for them, or leave those files out")


def _too_small(suite: Suite, gathered: Sequence[Evidence], used_ids: set[int]) -> Iterator[Symptom]:
    """A run with too few ranks fails the suite, unless another check uses it."""
    for check, evidence in zip(suite.checks, gathered, strict=True):
        yield from rank_symptoms(suite, check, [match for match in evidence.too_small if id(match.run) not in used_ids])
