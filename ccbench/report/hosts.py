"""Each host's status, as the page shows it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ccbench.core.text import joined, some
from ccbench.verdict.assessment import Assessment
from ccbench.verdict.host_names import natural_order


@dataclass(frozen=True)
class HostLine:
    host: str
    word: str
    basis: str  # what it rests on


def host_lines(verdict: Assessment) -> list[HostLine]:
    """The blamed hosts come first."""
    blaming_checks, doubting_checks = defaultdict(list), defaultdict(list)
    for fault in verdict.faults:
        for host in fault.blamed:
            blaming_checks[host].append(fault.stage)
        for host in verdict.doubted_by(fault):
            doubting_checks[host].append(fault.stage)
    wrong = {host for fault in verdict.faults if fault.status == "wrong" for host in fault.blamed}
    lines = []
    for found in verdict.host_verdicts:
        host = found.host
        if host in blaming_checks:
            basis = joined("blamed", _quoted(blaming_checks[host]), by=" by ")
            lines.append(HostLine(host, "WRONG DATA" if host in wrong else "FAIL", basis))
        elif found.status == "suspect":
            basis = joined("not blamed, but not shown to be good", _quoted(doubting_checks[host]), by=" in ")
            lines.append(HostLine(host, "INCONCLUSIVE", basis))
        elif found.status == "untested":
            lines.append(HostLine(host, "NOT COVERED", f"untested: {found.reason}"))
        else:
            lines.append(HostLine(host, "PASS" if verdict.held_to else "MEASURED", found.reason))
    return lines


def _quoted(checks: Sequence[str]) -> str:
    return some((f'"{name}"' for name in checks if name), 3)


def alike(lines: Sequence[HostLine]) -> list[tuple[HostLine, list[str]]]:
    """The hosts that share a word and its basis."""
    groups = defaultdict(list)
    for line in lines:
        groups[HostLine("", line.word, line.basis)].append(line.host)
    return [(shared, sorted(hosts, key=natural_order)) for shared, hosts in groups.items()]
