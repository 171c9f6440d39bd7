"""A run's failures, grouped by their cause, each with the counters of its hosts as evidence."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache

from ccbench.core.errors import Exit, Finding, Topic
from ccbench.core.text import joined
from ccbench.hardware.counters import Key, is_total
from ccbench.job.subset import ranks_without
from ccbench.results.records import CheckRow
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import INCOMPLETE, Assessment
from ccbench.verdict.checks import PLATFORM, RANKS, blamed_by
from ccbench.verdict.limits import LIMIT
from ccbench.verdict.rows import ROWS, SETUP
from ccbench.views.grid import Grid, number
from ccbench.views.verdicts import limit_of

EVIDENCE_TOPICS = ("counter", "packet_loss", "path")
MOST_COUNTERS = 12  # beside one cause
_UNSAID_TOPICS = (Topic.NOTE, Topic.PROGRESS, Topic.FINISHED, Topic.VERDICT, Topic.HEALTHY, Topic.WITHOUT_BLAMED)
_TITLES = {
    Topic.FAILURE: "The run broke",
    Topic.DEVICE: "A device is missing",
    INCOMPLETE: "The run is incomplete",
    "high_latency": "Latency is high",
    "counter": "Error counters rose",
    "packet_loss": "Packets were lost",
    "set_up": "A host is set up wrongly, or unlike the others",
    "path": "Traffic took another path",
    "scattered": "Slow pairs, scattered",
    "intermittent_host": "A host is slow at times",
    "intermittent_rank": "A rank is slow at times",
    "intermittent_link": "A link is slow at times",
    "inconclusive": "The evidence does not decide",
    "wrong": "Wrong data",
    Topic.WRONG_COMPUTE: "A device computes wrongly",
    "missing": "Not measured",
    "unsupported": "Not supported",
    "unchecked": "The data was not checked",
    LIMIT: "A limit was missed",
    ROWS: "Rows were slow or failed",
    RANKS: "Too few ranks or devices",
    PLATFORM: "Not the platform that the suite is for",
    SETUP: "No limit can be met in this setup",
}


@dataclass(frozen=True)
class ReportedFault:
    text: str
    check: str = ""
    hosts: tuple[str, ...] = ()  # those blamed
    undecided: bool = False

    @property
    def line(self) -> str:
        return joined(self.check, self.text, by=": ") + (" (INCONCLUSIVE)" if self.undecided else "")


@dataclass
class FailureGroup:
    title: str
    symptoms: list[ReportedFault] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    counters: Grid | None = None


@dataclass(frozen=True)
class Explanation:
    groups: list[FailureGroup]  # those that blame hosts first
    others: list[str]  # the findings that fail nothing and support no cause
    counters: Grid  # of the hosts that those name


def findings_of(stored: StoredRun, assessment: Assessment) -> list[Finding]:
    """The assessment's, and the remarks that only the run itself could make. A suite's are those of its checks."""
    if stored.verdicts:
        return [finding for finding in stored.findings if finding.topic != Topic.VERDICT]
    judged = {finding.text: finding for finding in assessment.findings}
    others = [f for f in stored.findings if f.text not in judged and f.topic != Topic.HEALTHY]
    is_overruled = stored.outcome and stored.outcome.exit_code != assessment.exit_code
    earlier = [replace(f, text=f"when it ran: {f.text}", exit_code=0) for f in others if f.exit_code and is_overruled]
    return [*judged.values(), *(finding for finding in others if not finding.exit_code), *earlier]


def _hosts_behind(finding: Finding, stored: StoredRun) -> set[str]:
    """Those that it blames, else those of its ranks. A check that ran again numbered its ranks anew."""
    if finding.hosts or not finding.ranks:
        return set(finding.hosts)
    ranks = stored.run.ranks
    if any(row.rerun_of and row.check == finding.stage for row in stored.verdicts):
        ranks = ranks_without(ranks, blamed_by([row for row in stored.verdicts if not row.rerun_of]))
    concerned = set(finding.ranks)
    return {info.host for info in ranks if info.rank in concerned}


def explain(stored: StoredRun, assessment: Assessment) -> Explanation:
    about = cache(lambda finding: _hosts_behind(finding, stored))
    findings, checks = findings_of(stored, assessment), {row.check: row for row in stored.verdicts}
    failing = {fault.stage for fault in assessment.faults}
    faults = [f for f in findings if f.exit_code and (f.stage in failing or f.stage not in checks)]
    diagnosed = {host for finding in faults if finding.topic not in EVIDENCE_TOPICS for host in finding.hosts}
    supporting = [f for f in faults if f.topic in EVIDENCE_TOPICS and f.hosts and diagnosed.issuperset(f.hosts)]
    groups: dict[str, FailureGroup] = {}
    concerned: dict[str, set[str]] = defaultdict(set)

    def add(topic: str, reported_fault: ReportedFault, hosts: Iterable[str]) -> None:
        title = _TITLES.get(topic, topic.replace("_", " ").capitalize())
        groups.setdefault(title, FailureGroup(title)).symptoms.append(reported_fault)
        concerned[title].update(hosts)

    for finding in (finding for finding in faults if finding not in supporting):
        text = _with_worst(finding.text, stored, checks.get(finding.stage)) if finding.topic == LIMIT else finding.text
        undecided = finding.exit_code == Exit.INCONCLUSIVE
        add(finding.topic, ReportedFault(text, finding.stage, finding.hosts, undecided), about(finding))
    for fault in assessment.faults if checks else ():
        if not _is_told(fault.text, [finding.text for finding in findings if finding.stage == fault.stage]):
            text = _with_worst(fault.text, stored, checks.get(fault.stage))
            add(
                fault.topic,
                ReportedFault(text, fault.stage, fault.blamed, fault.status == "inconclusive"),
                fault.blamed,
            )

    remarks = [f for f in findings if not f.exit_code and f.topic not in _UNSAID_TOPICS]
    evidence = [*supporting, *(finding for finding in remarks if finding.topic in EVIDENCE_TOPICS)]
    ordered = sorted(groups.values(), key=lambda group: not any(symptom.hosts for symptom in group.symptoms))
    shown: set[str] = set()
    for group in ordered:
        hosts_ = concerned[group.title] - shown  # a host's counters stand beside its first cause
        group.evidence = list(dict.fromkeys(finding.text for finding in evidence if about(finding) & hosts_))
        group.counters = counters_grid(stored, hosts_)
        shown |= hosts_
    left = [f for f in remarks if f.topic not in EVIDENCE_TOPICS or not about(f) & shown]
    counted_on = {host for finding in left if finding.topic in EVIDENCE_TOPICS for host in about(finding)}
    others = dict.fromkeys([*(joined(f.stage, f.text, by=": ") for f in left), *stored.warnings])
    return Explanation(ordered, list(others), counters_grid(stored, counted_on))


def _is_told(reason: str, findings: Iterable[str]) -> bool:
    """A check's reason is its findings, joined. A CSV has no findings, and earlier releases stored only some."""
    for text in findings:
        reason = reason.replace(text, "").replace(text.partition("\n")[0], "")
    return bool(re.fullmatch(r"[; ]*(and \d+ more)?", reason))


def _with_worst(text: str, stored: StoredRun, check: CheckRow | None) -> str:
    limit = check and limit_of(check, stored.written_check(check.check))
    if check and limit and check.measured is not None and (short_pct := -(check.margin_pct or 0)) > 0:
        return f"{text}; the worst is {limit.in_unit(check.measured)}, which misses by {short_pct:.1f}%"
    return text


def counters_grid(stored: StoredRun, hosts: set[str]) -> Grid:
    """Each counter that rose on these hosts, beside the same counter of the others. The most unlike come first."""
    rises: dict[tuple[str, str, str], dict[tuple[str, str], float]] = defaultdict(lambda: defaultdict(float))
    for metric in stored.metrics if hosts else ():
        if metric.source != "cpu" and not is_total(Key(metric.source, metric.device, metric.name)):
            rises[metric.source, metric.name, metric.unit][metric.host, metric.device] += metric.value
    lines = []
    for (source, name, unit), own in rises.items():
        elsewhere = max((rise for (host, _), rise in own.items() if host not in hosts), default=0)
        for (host, device), rise in own.items():
            if host in hosts and rise:
                cells = [host, joined(source, device, by=" "), name, _amount(rise, unit), _amount(elsewhere, unit)]
                lines.append((elsewhere / rise, -rise, cells))
    rows = [cells for *_, cells in sorted(lines)]
    notes = [f"{len(rows) - MOST_COUNTERS} more are in the results file."] if len(rows) > MOST_COUNTERS else []
    headers = ["host", "source", "counter", "rise in the run", "most on another host"]
    return Grid("Counters", headers, rows[:MOST_COUNTERS], notes)


def _amount(value: float, unit: str) -> str:
    return joined(f"{value:,.0f}" if value == round(value) else number(value), unit, by=" ")
