"""What to do about a finding that gives no advice of its own. docs/findings.md says the same at more length."""

from dataclasses import replace
from fnmatch import fnmatchcase

from ccbench.core.errors import Finding
from ccbench.core.statement import Statement

_ADVICE = {
    "*_host": "exclude it, and run `ccbench doctor` on it",
    "*_rank": "reseat or swap that rank's NIC, cable or GPU",
    "*_link": "trace the route between the two; inside a host, look at NVLink",
    "*_cut": "run `ccbench fabric`, which tests the switches",
    "*_rail": "look at that rail's switch, or at a setting of all hosts",
    "*_undecided": "scan more hosts, for longer, with nothing else running",
    "limit": "run `ccbench links` on these hosts to find the slow one",
    "wrong": "run `ccbench links`, which tells who corrupts the data",
    "incomplete": "fix what broke the run, and run it again",
    "missing": "measure what is missing, or take it out of the suite",
}
"""By a pattern for the topic. The first that matches counts."""


def statement_of(finding: Finding) -> Statement:
    said = finding.statement
    if said.advice or not finding.exit_code:
        return said
    usual = (advice for pattern, advice in _ADVICE.items() if fnmatchcase(finding.topic, pattern))
    return replace(said, advice=next(usual, ""))
