"""One host's status in words: since when, why, and what to do about it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from ccbench.core.statement import Statement
from ccbench.core.text import joined, some, utc_time
from ccbench.results.records import FleetHost
from ccbench.verdict.assessment import GRAVITY
from ccbench.verdict.fleet.equals import HELD_TO_EQUALS
from ccbench.verdict.fleet.history import HostTimeline, Incident
from ccbench.verdict.fleet.summary import STILL_RUNNING, RunSummary

_TEST_IT = "run the groups that --next N prints"


class HostStatus(NamedTuple):
    record: FleetHost  # as the files hold it
    why: Statement  # as the terminal shows it. It does not name the host, so that several hosts can share it
    source: str = ""  # the file of the run that decides the status


def hosts_needed(incidents: Sequence[Incident]) -> int:
    """How large a job must be to clear a suspect of these incidents."""
    sizes = []
    for incident in incidents:
        # A run that measured several groups side by side is repeated by running one such group.
        is_by_group = incident.run.held_to == HELD_TO_EQUALS
        sizes.append(len(incident.hosts if is_by_group else incident.run.hosts))
    return max(sizes)


def with_symptoms(
    timeline: HostTimeline,
    status: Literal["blamed", "suspect"],
    incidents: Sequence[Incident],
    repairs_s: Sequence[float],
) -> HostStatus:
    """The incidents are those that still count against the host, oldest first. The latest of the gravest is quoted."""
    gravest = min(reversed(incidents), key=lambda incident: GRAVITY.index(incident.symptom.status))
    symptom = gravest.symptom
    if status == "blamed":
        proof = gravest.culprits.get(timeline.host, "")
        advice = "drain and repair; then add the host and the time to --repaired"
        needs_repair = gravest.is_wrong
    else:
        proof = _why_suspect(gravest)
        advice = _advice_for_suspect(timeline, gravest)
        needs_repair = gravest.is_wrong and not (gravest.culprits or symptom.blamed)
    not_cleared = "only --repaired clears wrong data" if needs_repair else _why_not_cleared(timeline, gravest)
    if repairs_s and gravest.run.began_s is not None:
        not_cleared = joined(not_cleared, f"that run began after its repair at {_time(repairs_s[-1])}", by="; ")
    record = FleetHost(
        host=timeline.host,
        status=status,
        since=_time(incidents[0].run.began_s),
        last_run=_time(timeline.dated[-1].began_s) if timeline.dated else "",
        reason=joined(f"{symptom.text} ({gravest.run.where})", proof, not_cleared, by="; "),
    )
    evidence = joined(symptom.evidence, proof, not_cleared, by="; ")
    return HostStatus(record, Statement(symptom.seen, evidence, advice), gravest.run.source)


def _why_suspect(incident: Incident) -> str:
    if culprits := sorted({*incident.culprits, *incident.symptom.blamed}):
        return f"ran with {some(culprits, 3)}, and has not passed without"
    if incident.symptom.status == "inconclusive" or len(incident.hosts) == 1:
        return ""
    return f"any of the run's {len(incident.hosts)} hosts may be at fault"


def _advice_for_suspect(timeline: HostTimeline, incident: Incident) -> str:
    if incident.symptom.topic == STILL_RUNNING:
        return incident.symptom.advice
    if _is_beyond_more_runs(timeline, incident):
        return "move that log out, or give a repair after it in --repaired"
    groups = f"the groups that --next {hosts_needed([incident])} prints"
    if incident.run.command == "run":
        return f"run the same test on {groups}"
    return f"run `ccbench {incident.run.command}` on {groups}"


def _is_beyond_more_runs(timeline: HostTimeline, incident: Incident) -> bool:
    """The bad log has no clock, and the host has a good run already, so a further one would change nothing."""
    return incident.run.began_s is None and timeline.has_run_without(incident)


def _why_not_cleared(timeline: HostTimeline, incident: Incident) -> str:
    """Empty unless the host has a good run that the user might expect to clear it."""
    if _is_beyond_more_runs(timeline, incident):
        return "this log has no clock, so no good run replaces it"
    if any(run.is_clean(timeline.host) for run in timeline.after(incident)):
        return "later runs were smaller, tested something else or had no equals"
    return ""


def without_symptoms(
    timeline: HostTimeline, repairs_s: Sequence[float], now_s: float, max_age_s: float | None
) -> HostStatus:
    """A host that nothing counts against passes, or is stale or untested."""
    passed = [run for run in (*timeline.undated, *timeline.dated) if run.passes(timeline.host)]
    if not passed:
        return _untested(timeline, repairs_s)
    latest = passed[-1]
    status: Literal["pass", "stale"] = "stale"
    if max_age_s is not None and latest.began_s is None:
        since_s = None
        why = Statement(
            "the last pass has no clock to show its age", advice="add --jsonl to the runs, or drop --max-age"
        )
    elif max_age_s is not None and latest.began_s is not None and now_s - latest.began_s > max_age_s:
        since_s = latest.began_s + max_age_s
        why = Statement("the last pass is older than --max-age", advice=_TEST_IT)
    else:
        status, since_s, why = "pass", _passing_since_s(timeline, passed), Statement(latest.held_to)
    record = FleetHost(
        host=timeline.host,
        status=status,
        since=_time(since_s),
        last_run=_time(latest.began_s),
        reason=f"{why.seen} ({latest.source})",
    )
    return HostStatus(record, why, latest.source)


def _passing_since_s(timeline: HostTimeline, passed: Sequence[RunSummary]) -> float | None:
    """When its first pass began, or the run that cleared its last symptom."""
    turns = [next((run for run in passed if run.began_s is not None), None)]
    for incident in timeline.incidents:
        if incident.culprits and timeline.host not in incident.culprits:
            continue  # it proved to be another host's fault
        turns.append(timeline.next_run_without(incident) or timeline.next_run_without(incident, in_any_size=True))
    return max((run.began_s for run in turns if run and run.began_s is not None), default=None)


def _untested(timeline: HostTimeline, repairs_s: Sequence[float]) -> HostStatus:
    record = FleetHost(host=timeline.host, status="untested", since=_time(repairs_s[-1]) if repairs_s else "")
    runs = [*timeline.undated, *timeline.dated]
    if not runs:
        seen = "no run since the repair" if repairs_s else "no run yet"
        return HostStatus(replace(record, reason=seen), Statement(seen, advice=_TEST_IT))
    latest = runs[-1]
    if latest.is_clean(timeline.host):
        why = Statement(
            "nothing judged the speed",
            "the run has no suite, and no equal run on other hosts",
            "run the same test on other hosts too, or use a suite",
        )
    else:
        why = Statement("the latest run did not measure it", advice=_TEST_IT)
    reason = f"{joined(why.seen, why.evidence, by=': ')} ({latest.source})"
    return HostStatus(replace(record, last_run=_time(latest.began_s), reason=reason), why, latest.source)


def _time(since_epoch_s: float | None) -> str:
    return "" if since_epoch_s is None else utc_time(since_epoch_s, "seconds")
