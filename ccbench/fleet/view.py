"""A fleet in the terminal: a table of the hosts that do not pass, a finding for each of its rows, and the verdict."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ccbench.core.text import counted, some
from ccbench.verdict.advice import statement_of
from ccbench.verdict.fleet.reasons import HostStatus
from ccbench.verdict.fleet.status import Fleet
from ccbench.views.findings import exclude_lines, last_lines, statement_lines
from ccbench.views.grid import Grid, plain_table

_MOST_FINDINGS = {"blamed": 5, "suspect": 3, "untested": 2, "stale": 2}  # the other hosts share one row of the table
_MOST_NAMED, _MOST_BLAMED_NAMED = 4, 40  # in one row
_MOST_OTHER_SYMPTOMS = 3

Group = Sequence[HostStatus]
"""Hosts that have the same status for the same reason."""


def groups_to_act_on(fleet: Fleet) -> list[Group]:
    groups = defaultdict(list)
    for host in fleet.statuses:
        status = host.record.status
        if status in ("blamed", "suspect"):
            groups[status, host.why, host.source].append(host)
        elif status != "pass":
            groups[status, host.why, ""].append(host)
    return list(groups.values())


def short_time(iso: str) -> str:
    return iso[:16].replace("T", " ")


def verdict_sentence(fleet: Fleet) -> str:
    """The last line as files hold it."""
    verdict = fleet.assessment
    return f"{verdict.word}: {verdict.text}; exit {verdict.exit_code:d}"


def fleet_lines(fleet: Fleet) -> list[str]:
    rows, findings = [], []
    unexplained = 0
    every_group = groups_to_act_on(fleet)
    for status, most in _MOST_FINDINGS.items():
        groups = [group for group in every_group if group[0].record.status == status]
        for group in groups[:most]:
            rows.append(_row(group))
            findings += _finding(group)
        if rest := [host for group in groups[most:] for host in group]:
            rows.append(_row(rest))
            unexplained += len(rest)
    if unexplained:
        findings.append(f"and {counted(unexplained, 'more host')}; --csv - or --html FILE gives each one's reason")
    for symptom in fleet.other_symptoms[:_MOST_OTHER_SYMPTOMS]:
        findings += statement_lines(statement_of(symptom.finding()))
    if more := fleet.other_symptoms[_MOST_OTHER_SYMPTOMS:]:
        findings.append(f"and {counted(len(more), 'more problem')} without a host; --html FILE lists them")
    table = [_table(rows), ""] if rows else []
    verdict = fleet.assessment
    ending = last_lines(verdict.word, verdict.text, verdict.held_to, int(verdict.exit_code))
    return [*table, *findings, *exclude_lines(fleet.with_status("blamed")), *ending]


def _table(rows: Sequence[Sequence[str]]) -> str:
    grid = Grid("", ("status", "hosts", "since (UTC)", "run"), rows).trimmed()
    return plain_table(grid.rows, grid.headers, left=len(grid.headers))


def _row(group: Group) -> list[str]:
    status = group[0].record.status
    names = some((host.record.host for host in group), _MOST_BLAMED_NAMED if status == "blamed" else _MOST_NAMED)
    times = {short_time(host.record.since) for host in group}
    sources = {host.source for host in group}
    return [status, names, _if_shared(times), _if_shared(sources)]


def _if_shared(values: set[str]) -> str:
    return min(values) if len(values) == 1 else "several"


def _finding(group: Group) -> list[str]:
    status, why = group[0].record.status, group[0].why
    names = some((host.record.host for host in group), 1 if len(group) > 2 else 2)
    verb = "is" if len(group) == 1 else "are"
    return statement_lines(replace(why, seen=f"{names} {verb} {status}: {why.seen}"))
