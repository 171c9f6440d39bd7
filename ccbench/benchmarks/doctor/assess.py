"""The doctor's verdict, from what the hosts read of themselves."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import cast

from ccbench.benchmarks.doctor.comparison import compared
from ccbench.benchmarks.doctor.row import DoctorRow
from ccbench.benchmarks.doctor.settings import CHECKS, HostCheck
from ccbench.core.errors import Topic
from ccbench.core.text import counted, joined, some
from ccbench.results.records import FINE, Status
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import GRAVITY, Assessment, Criteria, Symptom, remark
from ccbench.verdict.host_names import natural_order

SET_UP = "set_up"


def assess(run: StoredRun, rows: Sequence[DoctorRow], criteria: Criteria) -> Assessment:
    """If the criteria do not say which checks to ignore, it ignores those that the rows' own run ignored."""
    ignore = criteria.settings.get("ignore", {row.check.lower() for row in rows if row.ignored}) or ()
    rows = [_ignoring(row, ignore) for row in compared([_as_read(row) for row in rows])]
    hosts = sorted({row.host for row in rows}, key=natural_order)
    symptoms = sorted(_symptoms(rows, len(hosts)), key=lambda symptom: GRAVITY.index(symptom.status))
    read = {row.host for row in rows if row.status != "unchecked" or row.ignored}
    if unread_hosts := tuple(host for host in hosts if host not in read):
        seen, advice = f"nothing could be read on {some(unread_hosts)}", "run it where /proc and /sys are the host's"
        symptoms.append(Symptom("inconclusive", "inconclusive", seen, suspects=unread_hosts, advice=advice))
    passed = counted(sum(row.status == "ok" for row in rows), "check")
    all_clear = f"nobody is blamed: {passed} passed on {counted(len(hosts), 'host')}"
    if criteria.is_check:  # a suite shows one line for the check, so the remarks are summed up in one
        unread = some(row.check for row in rows if row.status == "unchecked")
        symptoms = [symptom for symptom in symptoms if symptom.topic != Topic.REMARK]
        if unread:
            symptoms.append(remark(Topic.REMARK, f"not checked: {unread}"))
    if rows and run.complete and not any(symptom.exit_code for symptom in symptoms):
        symptoms.append(remark(Topic.HEALTHY, all_clear))
    return Assessment(
        symptoms=symptoms,
        hosts=hosts,
        held_to="held to a sound setup, and to each other" if len(hosts) > 1 else "held to a sound setup",
        rows=rows,
        asked={check: 0.0 for check in CHECKS if check not in ignore} | {"compared": len(hosts) > 1},
        all_clear=all_clear,
    )


def _as_read(row: DoctorRow) -> DoctorRow:
    """The row as its host judged it, before any comparison. Older files have only the final status, so that stands."""
    status = cast(Status, (row.own_status or row.ignored or row.status).lower())
    return replace(row, status=status, own_status=status, ignored="")


def _ignoring(row: DoctorRow, ignore: Collection[str]) -> DoctorRow:
    is_ignored = row.check.lower() in ignore and row.status not in FINE
    return replace(row, status="unchecked", ignored=row.status) if is_ignored else row


def _symptoms(rows: Sequence[DoctorRow], nhosts: int) -> Iterator[Symptom]:
    """Hosts that have the same fault in the same parts share one symptom."""
    parts_with = defaultdict(list)
    for row in rows:
        if row.status != "ok" or row.differs:
            parts_with[row.host, _without_place(row)].append(row.part)
    hosts_with = defaultdict(list)
    for (host, fault), parts in parts_with.items():
        hosts_with[fault, tuple(sorted(parts, key=natural_order))].append(host)
    for (fault, own_parts), hosts in hosts_with.items():
        yield _symptom(fault, own_parts, sorted(hosts, key=natural_order), nhosts)


def _without_place(row: DoctorRow) -> DoctorRow:
    """Keeps all that the row's symptom says, but not its host and part, so that equal faults are equal rows."""
    kept = {name: getattr(row, name) for name in ("check", "value", "expected", "status", "reason", "ignored")}
    return DoctorRow(**kept)


def _symptom(row: DoctorRow, parts: Sequence[str], hosts: Sequence[str], nhosts: int) -> Symptom:
    everywhere = len(hosts) == nhosts > 1
    who = "every host" if everywhere else some(hosts)
    what = joined(row.check, some(filter(None, parts), 4), by=" of ")
    if row.status == "unchecked" and not row.ignored:
        return remark(Topic.REMARK, f"not checked on {'any host' if everywhere else who}: {what}: {row.reason}")
    found = f"{what} is {row.value or 'unknown'}"
    if row.status == "ok":
        return remark("difference", f"on {who}, {found}, and most have {row.expected}; {row.reason}")
    if row.expected:
        found += f", expected {row.expected}"
    if row.ignored:
        return remark(Topic.REMARK, f"ignored on {who}: {found}")

    check = CHECKS.get(row.check, HostCheck("a fault", ""))  # a later release's file may have other checks
    why, _, fix = row.reason.rpartition("; ")  # a reason is "why; fix", or only a fix
    evidence, advice = joined(found, why, by="; "), fix or check.fix
    if row.status == "inconclusive":
        seen = f"{who} may be set up wrongly"
        return Symptom("inconclusive", "inconclusive", seen, suspects=tuple(hosts), evidence=evidence, advice=advice)
    seen = f"{who} {'has' if everywhere or len(hosts) == 1 else 'have'} {check.problem}"
    return Symptom("failed", SET_UP, seen, () if everywhere else tuple(hosts), (), evidence=evidence, advice=advice)
