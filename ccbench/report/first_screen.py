"""Chooses the findings that the page leads with: the hosts to act on, then the faults that blame no host."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ccbench.report.faults import ReportedFault
from ccbench.verdict.assessment import Assessment

MOST_BLAMING, MOST_BLAMELESS = 3, 2  # findings, so that they fit one screen


@dataclass(frozen=True)
class FirstScreen:
    blaming: list[ReportedFault]  # each names a host that none before it names
    more_hosts: list[str]  # the blamed hosts that found no room
    blameless: list[ReportedFault]
    more_faults: int


def first_screen(verdict: Assessment, faults: Sequence[ReportedFault]) -> FirstScreen:
    """Only the verdict says who is blamed. A stored finding may name a host that a later run has cleared."""
    unexplained = dict.fromkeys(verdict.blamed)
    blaming: list[ReportedFault] = []
    # The verdict's own faults cover the hosts that no stored finding names.
    for fault in (*faults, *(ReportedFault.of(symptom.finding()) for symptom in verdict.faults)):
        hosts = tuple(host for host in fault.hosts if host in unexplained)
        if hosts and len(blaming) < MOST_BLAMING:
            blaming.append(replace(fault, hosts=hosts))
            for host in hosts:
                unexplained.pop(host, None)
    first_of_topic: dict[str, ReportedFault] = {}
    for fault in faults:
        if not fault.hosts:
            first_of_topic.setdefault(fault.topic, fault)
    blameless = sorted(first_of_topic.values(), key=lambda fault: fault.word == "INCONCLUSIVE")[:MOST_BLAMELESS]
    shown = {(fault.check, fault.statement) for fault in (*blaming, *blameless)}
    more_faults = sum((fault.check, fault.statement) not in shown for fault in faults)
    return FirstScreen(blaming, list(unexplained), blameless, more_faults)
