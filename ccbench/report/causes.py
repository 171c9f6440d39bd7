"""A run's failures, grouped by their cause, each with the counters of its hosts as evidence."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

from ccbench.benchmarks.benchmark import Ground
from ccbench.core.errors import Exit, Finding, Topic
from ccbench.core.text import joined
from ccbench.hardware.counters import Key, is_total
from ccbench.report.hosts import faults_of, hosts_behind, named_by
from ccbench.results.records import FINE, CheckRow
from ccbench.results.stored import StoredRun
from ccbench.views.grid import Grid, number
from ccbench.views.verdicts import limit_of

EVIDENCE_TOPICS = ("counter", "packet_loss", "path")
MOST_COUNTERS = 12  # beside one cause
_UNSAID_TOPICS = (Topic.NOTE, Topic.PROGRESS, Topic.FINISHED, Topic.VERDICT, Topic.HEALTHY, Topic.WITHOUT_BLAMED)
_TITLES = {
    Topic.FAILURE: "The run broke",
    Topic.DEVICE: "A device is missing",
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
    "missing": "Not measured",
    "unsupported": "Not supported",
    "unchecked": "The data was not checked",
    Ground.LIMIT: "A limit was missed",
    Ground.ROWS: "Rows were slow or failed",
    Ground.RANKS: "Too few ranks or devices",
    Ground.PLATFORM: "Not the platform that the suite is for",
    Ground.SETUP: "No limit can be met in this setup",
}


@dataclass(frozen=True)
class Symptom:
    text: str
    check: str = ""
    hosts: tuple[str, ...] = ()  # those singled out
    undecided: bool = False

    @property
    def line(self) -> str:
        return joined(self.check, self.text, by=": ") + (" (INCONCLUSIVE)" if self.undecided else "")


@dataclass
class FailureGroup:
    title: str
    symptoms: list[Symptom] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    counters: Grid | None = None


@dataclass(frozen=True)
class Explanation:
    groups: list[FailureGroup]  # those that single out hosts first
    others: list[str]  # the findings that fail nothing and support no cause
    counters: Grid  # of the hosts that those name


def explain(stored: StoredRun) -> Explanation:
    about = cache(lambda finding: hosts_behind(finding, stored))
    faults = faults_of(stored)
    diagnosed = {host for finding in faults if finding.topic not in EVIDENCE_TOPICS for host in finding.hosts}
    supporting = [f for f in faults if f.topic in EVIDENCE_TOPICS and f.hosts and diagnosed.issuperset(f.hosts)]
    groups: dict[str, FailureGroup] = {}
    concerned: dict[str, set[str]] = defaultdict(set)

    def add(key: str, symptom: Symptom, hosts: Iterable[str]) -> None:
        title = _TITLES.get(key, key.replace("_", " ").capitalize())
        groups.setdefault(title, FailureGroup(title)).symptoms.append(symptom)
        concerned[title].update(hosts)

    for finding in (finding for finding in faults if finding not in supporting):
        undecided = finding.exit_code == Exit.INCONCLUSIVE
        add(finding.topic, Symptom(finding.text, finding.stage, finding.hosts, undecided), about(finding))
    for check in stored.verdicts:
        if check.status != "ok" and not _told_by(check, faults):
            hosts, undecided = tuple(named_by(check)), check.status == "inconclusive"
            add(_cause_of(check), Symptom(_reason(stored, check), check.check, hosts, undecided), hosts)
    for key, symptom in _of_rows(stored, explained=bool(faults)) if not stored.verdicts else ():
        add(key, symptom, ())
    if not stored.complete and not any(finding.ends_run for finding in faults):
        add("the run is incomplete", Symptom(stored.lacks), ())

    remarks = [f for f in stored.findings if not f.exit_code and f.topic not in _UNSAID_TOPICS]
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


def _told_by(check: CheckRow, faults: list[Finding]) -> bool:
    """Whether its benchmark's findings say all that its reason would."""
    own = [finding for finding in faults if finding.stage == check.check]
    all_named = {host for finding in own for host in finding.hosts}.issuperset(named_by(check))
    of_rows = check.causes in ("", Ground.ROWS) and check.status in ("slow", "failed", "wrong", "inconclusive")
    return bool(own) and all_named and of_rows


def _reason(stored: StoredRun, check: CheckRow) -> str:
    reason, limit = check.reason or check.status, limit_of(check, stored.written_check(check.check))
    if limit and check.measured is not None and (short_pct := -(check.margin_pct or 0)) > 0:
        return f"{reason}; the worst is {limit.in_unit(check.measured)}, which misses by {short_pct:.1f}%"
    return reason


def _cause_of(check: CheckRow) -> str:
    if check.status not in ("slow", "failed"):
        return check.status
    causes = check.causes.split("+")
    # Too few ranks or another platform would explain a missed limit, so they come first.
    known = (cause for cause in (Ground.PLATFORM, Ground.SETUP, Ground.RANKS, Ground.LIMIT) if cause in causes)
    return next(known, causes[0] or "a check failed")


def _of_rows(stored: StoredRun, explained: bool) -> Iterator[tuple[str, Symptom]]:
    """For a run without a suite. Wrong data is told even beside findings, which may be about something else."""
    bad = defaultdict(list)
    for row in stored.measurements:
        if row.is_wrong or (not explained and row.status not in (*FINE, "unsupported")):
            bad["wrong" if row.is_wrong else row.status].append(row)
    for status, (first, *rest) in bad.items():
        text = joined(first.description + (f" and {len(rest)} more" if rest else ""), first.reason, by=": ")
        yield Ground.ROWS if status in ("slow", "failed") else status, Symptom(text, undecided=status == "inconclusive")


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
