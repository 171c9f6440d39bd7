"""What happened to a run, and that no row shows: it broke, was interrupted, or could not write a file."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ccbench.core.errors import Exit, Finding, Topic
from ccbench.hardware.path import PATH
from ccbench.results.records import Measurement
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import INCOMPLETE, Assessment, Symptom
from ccbench.verdict.checks import NO_VERDICT

_EVENTS = (Topic.FAILURE, Topic.DEVICE, Topic.OUTPUT, Topic.REFUSED, Topic.NOT_JUDGED, Topic.TOOL_LIMIT)

Assess = Callable[[StoredRun], Assessment]
"""A command's judge, for a run that has just ended or for one that was read back."""


def is_event(finding: Finding) -> bool:
    return finding.topic in _EVENTS and bool(finding.exit_code)


def beyond_the_rows(findings: Sequence[Finding], rows: Sequence[Measurement]) -> list[Finding]:
    """The stored findings that still count when a run is judged again. Those that come from its rows are made anew."""
    kept = list(filter(is_event, findings))
    if not (rows and rows[0].REMAKES_FINDINGS):
        kept += (f for f in findings if f.exit_code and not f.from_rows and f.topic != Topic.VERDICT)
    return list(dict.fromkeys(kept))


def not_judged(stored: StoredRun, why: str) -> Finding:
    """For an input that says nothing of what was asked. It still fails if it broke or has wrong data."""
    if any(row.is_wrong or row.wrong_compute for row in stored.measurements):
        code = Exit.WRONG_DATA
    else:
        code = Exit.INCONCLUSIVE if stored.complete else Exit.VERDICT
    return Finding(topic=Topic.NOT_JUDGED, text=f"{stored.source} {why}", exit_code=int(code))


def with_events(assessment: Assessment, run: StoredRun) -> Assessment:
    """Adds what happened to the run to the verdict on its rows."""
    said = {symptom.text for symptom in assessment.symptoms if not symptom.stage}
    if run.verdicts:  # a suite's checks have already taken in what happened during them
        stored = beyond_the_rows([f for f in run.findings if not f.stage or f.exit_code == Exit.BROKE], ())
    else:
        stored = beyond_the_rows(run.findings, run.measurements)
    events = [Symptom.of(finding) for finding in stored if finding.text not in said]
    if not run.complete and not any(event.exit_code == Exit.BROKE or event.topic == Topic.DEVICE for event in events):
        culprits = run.outcome.hosts if run.outcome else ()
        events.append(Symptom("failed", INCOMPLETE, run.lacks, culprits, code=Exit.BROKE))
    if not events:
        return assessment
    whole = replace(assessment.with_symptoms(events), hosts=assessment.hosts or run.hosts)
    if whole.word == "WRONG DATA":
        return whole
    if run.outcome and run.outcome.interrupted:
        symptoms = [replace(s, code=Exit.BROKE) if s.exit_code else s for s in whole.symptoms]
        return replace(whole, symptoms=symptoms, headline=NO_VERDICT)
    if whole.word == "INCOMPLETE" and not run.complete and assessment.headline != NO_VERDICT:
        # Only our own runs have an outcome, which says why they broke. Others' logs have their first error.
        errors = (event.text for event in events if event.topic == Topic.FAILURE and not run.outcome)
        return replace(whole, headline=f"the run is incomplete: {next(errors, run.lacks)}")
    return whole


def assess_library_log(run: StoredRun) -> Assessment:
    """A job's log with no measurement can show a failure, and never health."""
    if failures := [finding for finding in run.findings if finding.topic == Topic.FAILURE]:
        symptoms = [replace(Symptom.of(failure), status="failed", code=None) for failure in failures]
        return Assessment(symptoms=symptoms, hosts=run.hosts)
    if unsettled := next((finding for finding in run.findings if finding.topic == Topic.UNSETTLED), None):
        symptom = replace(Symptom.of(unsettled), status="inconclusive", topic=Topic.VERDICT, code=None)
    else:
        is_slowed = any(finding.topic == PATH for finding in run.findings)
        seen = f"the log shows no error, {'but something slows the job' if is_slowed else 'and no known fault'}"
        symptom = Symptom("inconclusive", Topic.VERDICT, seen, evidence="it has no measurement, so it cannot pass")
    return Assessment(symptoms=[symptom], hosts=run.hosts)
