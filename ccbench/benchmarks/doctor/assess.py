"""The doctor's verdict, from what the hosts read of themselves."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import cast

from ccbench.benchmarks.doctor.comparison import compared
from ccbench.benchmarks.doctor.row import DoctorRow
from ccbench.benchmarks.doctor.settings import CHECKS
from ccbench.core.errors import Topic
from ccbench.core.text import counted, joined, some
from ccbench.results.records import FINE, Status
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import GRAVITY, Assessment, Criteria, Symptom, remark
from ccbench.verdict.host_names import natural_order

SET_UP = "set_up"


def assess(run: StoredRun, rows: Sequence[DoctorRow], criteria: Criteria) -> Assessment:
    """Unless the criteria say what to ignore, it is what the rows' own run ignored."""
    ignore = criteria.settings.get("ignore", {row.check.lower() for row in rows if row.ignored}) or ()
    rows = [_ignoring(row, ignore) for row in compared([_as_read(row) for row in rows])]
    hosts = sorted({row.host for row in rows}, key=natural_order)
    symptoms = sorted(_symptoms(rows, len(hosts)), key=lambda symptom: GRAVITY.index(symptom.status))
    read = {row.host for row in rows if row.status != "unchecked" or row.ignored}
    if unread_hosts := tuple(host for host in hosts if host not in read):
        text = f"nothing could be read on {some(unread_hosts)}; run it where /proc and /sys are the host's"
        symptoms.append(Symptom("inconclusive", "inconclusive", text, suspects=unread_hosts))
    passed = counted(sum(row.status == "ok" for row in rows), "check")
    all_clear = f"nobody is blamed: {passed} passed on {counted(len(hosts), 'host')}"
    if criteria.is_check:  # its reason has no room for each part
        unread = some(row.check for row in rows if row.status == "unchecked")
        symptoms = [symptom for symptom in symptoms if symptom.topic != Topic.REMARK]
        symptoms += [remark(Topic.REMARK, f"not checked: {unread}")] if unread else []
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
    """Without what a comparison made of it. Earlier releases kept only the result of theirs, so that stands."""
    status = cast(Status, (row.own_status or row.ignored or row.status).lower())
    return replace(row, status=status, own_status=status, ignored="")


def _ignoring(row: DoctorRow, ignore: Collection[str]) -> DoctorRow:
    is_ignored = row.check.lower() in ignore and row.status not in FINE
    return replace(row, status="unchecked", ignored=row.status) if is_ignored else row


def _symptoms(rows: Sequence[DoctorRow], nhosts: int) -> Iterator[Symptom]:
    parts = defaultdict(list)
    for row in (row for row in rows if row.status != "ok" or row.differs):
        parts[row.host, _bare(row)].append(row.part)
    holders = defaultdict(list)  # hosts with the same fault in the same parts share a symptom
    for (host, fault), names in parts.items():
        holders[fault, tuple(sorted(names, key=natural_order))].append(host)
    for (row, own_parts), hosts in holders.items():
        yield _symptom(row, own_parts, sorted(hosts, key=natural_order), nhosts)


def _bare(row: DoctorRow) -> DoctorRow:
    """All that its symptom says, but for the host and the part."""
    said = {name: getattr(row, name) for name in ("check", "value", "expected", "status", "reason", "ignored")}
    return DoctorRow(**said)


def _symptom(row: DoctorRow, parts: Sequence[str], hosts: Sequence[str], of_hosts: int) -> Symptom:
    everywhere = len(hosts) == of_hosts > 1
    where = "every host" if everywhere else f"host{'s' if hosts[1:] else ''} {some(hosts)}"
    what = joined(row.check, some(filter(None, parts), 4), by=" of ")
    if row.status == "unchecked" and not row.ignored:
        return remark(Topic.REMARK, f"not checked on {where}: {what}: {row.reason}")
    found = f"{where}: {what} is {row.value or 'unknown'}"
    if row.status == "ok":
        return remark("difference", f"{found}, and most have {row.expected}; {row.reason}")
    claim = joined(found, row.expected and f"expected {row.expected}")
    if row.ignored:
        return remark(Topic.REMARK, f"ignored on {claim}")
    text = joined(claim, row.reason or (CHECKS[row.check].fix if row.check in CHECKS else ""), by="; ")
    if row.status == "inconclusive":
        return Symptom("inconclusive", "inconclusive", text, suspects=tuple(hosts))
    return Symptom("failed", SET_UP, text, () if everywhere else tuple(hosts), ())
