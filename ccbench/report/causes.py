"""A run's failures, grouped by their cause, each with the counters of its hosts as evidence."""

from collections import defaultdict
from dataclasses import dataclass, field

from ccbench.core.errors import Finding, Topic
from ccbench.core.text import joined, number
from ccbench.hardware.counters import Key, is_total
from ccbench.job.subset import ranks_without
from ccbench.report.faults import ReportedFault, faults_of, remarks_of
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import INCOMPLETE, Assessment
from ccbench.verdict.checks import PLATFORM, RANKS, blamed_by
from ccbench.verdict.limits import LIMIT
from ccbench.verdict.rows import ROWS, SETUP
from ccbench.views.grid import Grid

EVIDENCE_TOPICS = ("counter", "packet_loss", "path")
MOST_COUNTERS = 12  # beside one cause
_SHOWN_ELSEWHERE = (Topic.NOTE, Topic.HEALTHY, Topic.WITHOUT_BLAMED)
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


@dataclass
class FailureGroup:
    title: str
    faults: list[ReportedFault] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    counters: Grid | None = None

    @property
    def has_evidence(self) -> bool:
        return bool(self.evidence or (self.counters and self.counters.rows))


@dataclass(frozen=True)
class Explanation:
    groups: list[FailureGroup]  # those that blame hosts first
    remarks: list[str]  # the findings that fail nothing and support no cause
    counters: Grid  # of the hosts that those remarks name


def explain(stored: StoredRun, assessment: Assessment) -> Explanation:
    """Groups the faults by cause, and puts each host's counters beside the first cause that concerns it.

    If node2 is slow and its error counters rose too, that is one cause with evidence, and not two causes.
    """
    faults = faults_of(stored, assessment)
    diagnosed = {host for fault in faults if fault.topic not in EVIDENCE_TOPICS for host in fault.hosts}
    groups: dict[str, FailureGroup] = {}
    evidence: list[tuple[str, set[str]]] = []  # each text, with the hosts that it is about
    for fault in faults:
        if fault.topic in EVIDENCE_TOPICS and fault.hosts and diagnosed.issuperset(fault.hosts):
            evidence.append((fault.statement.sentence, set(fault.hosts)))
        else:
            title = _TITLES.get(fault.topic, fault.topic.replace("_", " ").capitalize())
            groups.setdefault(title, FailureGroup(title)).faults.append(fault)
    remarks = [remark for remark in remarks_of(stored, assessment) if remark.topic not in _SHOWN_ELSEWHERE]
    about = {remark: _hosts_of(remark, remark.stage, stored) for remark in remarks if remark.topic in EVIDENCE_TOPICS}
    evidence += [(remark.text, hosts) for remark, hosts in about.items()]

    ordered = sorted(groups.values(), key=lambda group: not any(fault.hosts for fault in group.faults))
    explained_hosts: set[str] = set()
    for group in ordered:
        concerned = {host for fault in group.faults for host in _hosts_of(fault, fault.check, stored)} - explained_hosts
        group.evidence = list(dict.fromkeys(text for text, hosts in evidence if hosts & concerned))
        group.counters = counters_grid(stored, concerned)
        explained_hosts |= concerned

    unused = [remark for remark in remarks if explained_hosts.isdisjoint(about.get(remark, ()))]
    texts = dict.fromkeys(joined(remark.stage, remark.text, by=": ") for remark in unused)
    remarked_hosts = {host for remark in unused for host in about.get(remark, ())}
    return Explanation(ordered, list(texts), counters_grid(stored, remarked_hosts))


def _hosts_of(finding: Finding | ReportedFault, check: str, stored: StoredRun) -> set[str]:
    """The hosts that it blames, or else the hosts of its ranks."""
    if finding.hosts or not finding.ranks:
        return set(finding.hosts)
    ranks = stored.run.ranks
    if any(row.rerun_of and row.check == check for row in stored.verdicts):
        # This check ran without the blamed hosts, and numbered the remaining ranks from 0.
        ranks = ranks_without(ranks, blamed_by([row for row in stored.verdicts if not row.rerun_of]))
    concerned = set(finding.ranks)
    return {info.host for info in ranks if info.rank in concerned}


def counters_grid(stored: StoredRun, hosts: set[str]) -> Grid:
    """Each counter that rose on these hosts, beside the same counter elsewhere. The largest contrast comes first."""
    headers = ["host", "source", "counter", "rise in the run", "most on another host"]
    if not hosts:
        return Grid("Counters", headers, [])
    rises: dict[tuple[str, str, str], dict[tuple[str, str], float]] = defaultdict(lambda: defaultdict(float))
    for metric in stored.metrics:
        if metric.source != "cpu" and not is_total(Key(metric.source, metric.device, metric.name)):
            rises[metric.source, metric.name, metric.unit][metric.host, metric.device] += metric.value
    lines = []
    for (source, name, unit), by_device in rises.items():
        elsewhere = max((rise for (host, _), rise in by_device.items() if host not in hosts), default=0)
        for (host, device), rise in by_device.items():
            if host in hosts and rise:
                cells = [host, joined(source, device, by=" "), name, _amount(rise, unit), _amount(elsewhere, unit)]
                lines.append((elsewhere / rise, -rise, cells))
    rows = [cells for *_, cells in sorted(lines)]
    notes = [f"{len(rows) - MOST_COUNTERS} more are in the results file."] if len(rows) > MOST_COUNTERS else []
    return Grid("Counters", headers, rows[:MOST_COUNTERS], notes)


def _amount(value: float, unit: str) -> str:
    return joined(f"{value:,.0f}" if value == round(value) else number(value), unit, by=" ")
