"""What a stored run found, ready to be shown: its faults in three parts each, and its remarks."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ccbench.core.errors import Exit, Finding, Topic
from ccbench.core.statement import Statement
from ccbench.core.text import joined
from ccbench.results.records import CheckRow
from ccbench.results.stored import StoredRun
from ccbench.verdict.advice import statement_of, with_advice_on_blamed
from ccbench.verdict.assessment import FAULT_WORDS, Assessment, Symptom
from ccbench.verdict.limits import LIMIT
from ccbench.views.verdicts import limit_of

_BOOKKEEPING_TOPICS = (Topic.FINISHED, Topic.VERDICT, Topic.PROGRESS)


@dataclass(frozen=True)
class ReportedFault:
    topic: str
    statement: Statement
    exit_code: int
    check: str = ""
    hosts: tuple[str, ...] = ()  # those blamed
    ranks: tuple[int, ...] = ()

    @classmethod
    def of(cls, finding: Finding) -> "ReportedFault":
        statement = statement_of(finding)
        first_line, _, other_lines = statement.seen.partition("\n")  # 0.2.0 stored a hang in two lines
        statement = Statement(first_line, joined(other_lines, statement.evidence, by="; "), statement.advice)
        return cls(finding.topic, statement, finding.exit_code, finding.stage, finding.hosts, finding.ranks)

    @property
    def word(self) -> str:
        if self.exit_code == Exit.BROKE and self.hosts:  # a host that broke the run fails, but an interrupt does not
            return "FAIL"
        return FAULT_WORDS[Exit(self.exit_code)]


def headline(verdict: Assessment) -> str:
    """The verdict's text. Where it quotes a fault, only what was seen is kept, since the rest is shown below it."""
    for fault in verdict.faults:
        if fault.text in verdict.text:
            return verdict.text.replace(fault.text, fault.seen.partition("\n")[0])
    return verdict.text


def findings_of(stored: StoredRun, assessment: Assessment) -> list[Finding]:
    """Today's findings on the run's rows, and the remarks that only the run itself could make.

    A suite keeps the findings that it stored, since its checks are not judged again.
    """
    if stored.verdicts:
        return [finding for finding in stored.findings if finding.topic != Topic.VERDICT]
    today = {finding.text: finding for finding in assessment.findings}
    only_stored = [f for f in stored.findings if f.text not in today and f.topic != Topic.HEALTHY]
    findings = [*today.values(), *(finding for finding in only_stored if not finding.exit_code)]
    if stored.outcome and stored.outcome.exit_code != assessment.exit_code:
        # The release that made the run judged it differently, so its reasons are kept as remarks.
        findings += [Finding(topic=f.topic, text=f"when it ran: {f.text}") for f in only_stored if f.exit_code]
    return findings


def faults_of(stored: StoredRun, assessment: Assessment) -> list[ReportedFault]:
    findings = findings_of(stored, assessment)
    checks = {row.check: row for row in stored.verdicts}
    passed_checks = checks.keys() - {fault.stage for fault in assessment.faults}
    faults = [ReportedFault.of(f) for f in findings if f.exit_code and f.stage not in passed_checks]
    if checks:
        for symptom in assessment.faults:
            told = [finding.text for finding in findings if finding.stage == symptom.stage]
            if not _is_told(symptom.text, told):
                faults += _faults_of_check(symptom, checks.get(symptom.stage), told)
    # A later run may have cleared some of this run's hosts, and then the assessment no longer has them.
    cleared = set(stored.hosts).difference(assessment.hosts, assessment.blamed) if assessment.hosts else set()
    faults = [fault for fault in faults if not (fault.hosts and cleared.issuperset(fault.hosts))]
    faults = [_with_worst_figure(fault, stored, checks.get(fault.check)) for fault in faults]
    return list(dict.fromkeys(_with_suite_advice(fault, checks, assessment.blamed) for fault in faults))


def remarks_of(stored: StoredRun, assessment: Assessment) -> list[Finding]:
    """The findings that fail nothing, and the warnings from reading the run's file."""
    findings = findings_of(stored, assessment)
    remarks = [finding for finding in findings if not finding.exit_code and finding.topic not in _BOOKKEEPING_TOPICS]
    for row in stored.verdicts:
        if row.status == "ok" and not _is_told(row.reason, (finding.text for finding in findings)):
            remarks.append(Finding(topic=Topic.REMARK, text=row.reason, stage=row.check))
    return remarks + [Finding(topic=Topic.REMARK, text=warning) for warning in stored.warnings]


def _is_told(reason: str, findings: Iterable[str]) -> bool:
    """Whether these findings say all that a check's reason says. A CSV has no findings, and old releases kept few."""
    for text in findings:
        reason = reason.replace(text, "").replace(text.partition("\n")[0], "")
    return bool(re.fullmatch(r"[; ]*(and \d+ more)?", reason))


def _faults_of_check(symptom: Symptom, row: CheckRow | None, told: Sequence[str]) -> Iterator[ReportedFault]:
    """For a failed check whose findings have no lines of their own. In JSONL its row has them; a CSV has one text."""
    whole = ReportedFault.of(symptom.finding())
    if not row or not row.findings:
        yield whole
        return
    for finding in row.findings:
        if finding.exit_code and not any(text.startswith(finding.statement.seen) for text in told):
            still_blamed = tuple(host for host in finding.hosts if host in whole.hosts)
            yield replace(ReportedFault.of(finding), check=whole.check, hosts=still_blamed)


def _with_worst_figure(fault: ReportedFault, stored: StoredRun, check: CheckRow | None) -> ReportedFault:
    """A missed limit that comes without evidence gets the check's worst figure, in the suite's unit."""
    if fault.topic != LIMIT or fault.statement.evidence or not check or check.measured is None:
        return fault
    limit, short_pct = limit_of(check, stored.written_check(check.check)), -(check.margin_pct or 0)
    if not limit or short_pct <= 0:
        return fault
    evidence = f"the worst is {limit.in_unit(check.measured)}, which misses {limit.key} by {short_pct:.1f}%"
    return replace(fault, statement=replace(fault.statement, evidence=evidence))


def _with_suite_advice(fault: ReportedFault, checks: Mapping[str, CheckRow], blamed: Sequence[str]) -> ReportedFault:
    """A check that fails without the blamed hosts too has another cause, so its own advice stands."""
    rerun = next((row for row in checks.values() if row.rerun_of and fault.check in (row.check, row.rerun_of)), None)
    if fault.check not in checks or (rerun and rerun.status != "ok"):
        return fault
    return replace(fault, statement=with_advice_on_blamed(fault.statement, blamed, passed_without_them=bool(rerun)))
