"""A suite's verdicts from stored runs. A live run is judged by the same code, from what it has just stored."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ccbench.analysis import evidence_other, evidence_sweep
from ccbench.analysis.conditions import Objection, objections, wrong_hosts
from ccbench.analysis.evidence import Evidence, Part, candidates, parts_of
from ccbench.analysis.pooling import in_order
from ccbench.analysis.series import by_point, by_series, describe, figure_of
from ccbench.config.suite import LIMITS, Check, Suite
from ccbench.errors import Exit
from ccbench.results.records import CheckRow, Row, Status
from ccbench.results.stored import StoredRun
from ccbench.text import some

COMPLETE = "the run is complete"

_GATHER = {"run": evidence_sweep.gather, **evidence_other.GATHER}
_GRAVITY: tuple[Status, ...] = ("wrong", "missing", "unsupported", "failed", "slow", "unchecked", "ok")
_MOST_REASONS = 6


class Reading(NamedTuple):
    """One row against one limit."""

    margin_pct: float
    limit: str
    measured: float
    required: float
    row: Row


@dataclass(frozen=True)
class Judgement:
    rows: list[CheckRow]
    used: list[StoredRun]  # oldest first
    notes: list[str]

    @property
    def exit_code(self) -> Exit:
        statuses = {row.status for row in self.rows}
        return Exit.WRONG_DATA if "wrong" in statuses else Exit.OK if statuses == {"ok"} else Exit.VERDICT


def judge(suite: Suite, runs: Sequence[StoredRun]) -> Judgement:
    ordered = in_order(runs)
    parts = [parts_of(stored) for stored in ordered]
    gathered = [gather(check, parts) for check in suite.checks]
    rows = [verdict(suite, check, evidence) for check, evidence in zip(suite.checks, gathered, strict=True)]
    drawn = {id(part.stored) for evidence in gathered for part in evidence.parts}
    used = [stored for stored in ordered if id(stored) in drawn]
    rows += [*_wrong_elsewhere(gathered, ordered, drawn), *_broken(rows, ordered, used)]
    notes = []
    if used and (passed_over := [stored for stored in ordered if id(stored) not in drawn]):
        notes.append(f"not drawn on: {some(stored.name for stored in passed_over)}; --run-id picks a run")
    if used and not ordered[-1].complete and id(ordered[-1]) not in drawn:
        notes.append(f"warning: the latest run, {ordered[-1].name}, is incomplete and has none of the suite's rows")
    if suite.device_name and not all(stored.run.ranks for stored in used):
        notes.append(f"warning: the results do not show that the devices are {suite.device_name}, as the suite asks")
    if all(isinstance(row, CheckRow) for stored in runs for row in stored.rows) and any(s.rows for s in runs):
        notes.append("these files hold verdicts and no measurements; give the JSONL of the run")
    for check, evidence in zip(suite.checks, gathered, strict=True):
        if unproven := [name for part in evidence.parts for name in check.env if name not in part.tuning]:
            notes.append(f"warning: the results do not show that {some(unproven)} was set, as {check.name!r} asks")
    return Judgement(rows, used, notes)


def singled_out(verdicts: Sequence[CheckRow]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(host for row in verdicts for host in row.hosts.split(",") if host))


def gather(check: Check, runs: Sequence[Sequence[Part]]) -> Evidence:
    return _GATHER[check.command](check, candidates(check, runs))


def verdict(suite: Suite, check: Check, evidence: Evidence, besides: Sequence[Objection] = ()) -> CheckRow:
    against = [*besides, *objections(suite, check, evidence)]
    readings = [*_readings(check, evidence, against), *_against_the_others(check, evidence, against)]
    readings += [_reading("min_link_bw", measured, floor, row) for row, measured, floor in evidence.floors]
    missed = sorted((reading for reading in readings if reading.margin_pct < 0), key=lambda reading: reading.margin_pct)
    for limit, count in Counter(reading.limit for reading in missed if not against or not evidence.floors).items():
        of = sum(reading.limit == limit for reading in readings)
        hosts = [host for reading in missed if reading.limit == limit for host in _own_hosts(check, reading.row)]
        on = f", on {some(hosts)}" if hosts else ""
        against.append(Objection("slow", f"{limit} is missed by {count} of {of} rows{on}", tuple(hosts)))
    if not against and not evidence.measurements:
        against.append(Objection("missing", "no row was measured"))
    against.sort(key=lambda objection: _GRAVITY.index(objection.status))
    reasons = list(dict.fromkeys(objection.text for objection in against))
    more = [f"and {len(reasons) - _MOST_REASONS} more"] if len(reasons) > _MOST_REASONS else []
    figures: dict[str, Any] = {}
    if tightest := min(readings, key=lambda reading: reading.margin_pct, default=None):
        limit_unit = LIMITS[check.command][tightest.limit].unit if check.command != "links" else "GB/s"
        figures = tightest._asdict() | {"unit": limit_unit or getattr(tightest.row, "unit", "")}
        figures["where"] = describe(figures.pop("row"))
    return CheckRow(
        check=check.name,
        status=against[0].status if against else "ok",
        reason="; ".join(reasons[:_MOST_REASONS] + more),
        rows=sum(map(len, evidence.measurements)),
        hosts=",".join(dict.fromkeys(host for objection in against for host in objection.hosts if host)),
        evidence=",".join(dict.fromkeys(part.stored.run.run_id for part in evidence.parts)),
        **figures,
    )


def _reading(limit: str, measured: float, required: float, row: Row) -> Reading:
    ahead = measured - required if limit.startswith("min") else required - measured
    return Reading(100 * ahead / required, limit, measured, required, row)


def _readings(check: Check, evidence: Evidence, against: list[Objection]) -> Iterator[Reading]:
    """Every row against every limit; of a soak's passes, the worst."""
    for limit, required in check.limits.items():
        if not (name := LIMITS[check.command][limit].field):
            continue
        for rows in (rows for groups in evidence.measurements for rows in groups):
            measured = [row for row in rows if figure_of(row)]
            # Overlap alone may be zero or less. Any other such figure was never measured.
            usable = [row for row in measured if _is_figure(getattr(row, name), signed=name == "overlap_pct")]
            if len(usable) < len(measured):
                against.append(Objection("missing", f"no {name} for {describe(rows[0])}"))
            if usable:
                worst = (min if limit.startswith("min") else max)(usable, key=lambda row: getattr(row, name))
                yield _reading(limit, getattr(worst, name), required, worst)


def _is_figure(value: float | None, signed: bool) -> bool:
    return value is not None and math.isfinite(value) and (signed or value > 0)


def _against_the_others(check: Check, evidence: Evidence, against: list[Objection]) -> Iterator[Reading]:
    if (required := check.limits.get("max_below_median")) is None:
        return
    for groups in evidence.measurements:
        slowest = [
            max(timed, key=lambda row: figure_of(row) or 0) for rows in groups if (timed := [*filter(figure_of, rows)])
        ]
        if len(slowest) < 2:
            if len(check.limits) == 1:  # beside an absolute limit, the same suite must serve for one node
                against.append(Objection("missing", "max_below_median needs two groups or more to compare"))
            continue
        by_bus = all(getattr(row, "busbw_GBps", None) for row in slowest)
        speeds = {id(row): getattr(row, "busbw_GBps", 0) if by_bus else 1 / (figure_of(row) or 1) for row in slowest}
        slowest.sort(key=lambda row: speeds[id(row)])
        middle = len(slowest) // 2
        near = range(max(0, middle - 2), min(len(slowest), middle + 2 + len(slowest) % 2))
        for place, row in enumerate(slowest):
            # Leaving one out moves the median by a place at most, so only the middle few are looked at.
            own = min(max(place, near[0]), near[-1])
            median = statistics.median(speeds[id(slowest[other])] for other in near if other != own)
            yield _reading("max_below_median", 100 * (1 - speeds[id(row)] / median), required, row)


def _own_hosts(check: Check, row: Row) -> list[str]:
    """The host that a row singles out: its only one, where the check took nodes or devices one by one."""
    hosts = (getattr(row, "hosts", "") or getattr(row, "host", "")).split(",")
    return hosts if len(hosts) == 1 and (check.within_nodes or check.settings.values.get("split")) else []


def _wrong_elsewhere(gathered: list[Evidence], runs: list[StoredRun], drawn: set[int]) -> Iterator[CheckRow]:
    """Wrong data that no check asked about fails too, unless a later run has measured that row again."""
    if not any(row.status == "wrong" for stored in runs for row in stored.rows):
        return
    judged = {id(row) for evidence in gathered for row in evidence.rows}
    redone: set[tuple[Any, ...]] = set()
    wrong: list[Row] = []
    for stored in reversed(runs):
        own = {(key, at): same for key, rows in by_series(stored.rows).items() for at, same in by_point(rows)}
        standing = (rows for key, rows in own.items() if id(stored) in drawn or key not in redone)
        wrong += [row for rows in standing for row in rows if row.status == "wrong" and id(row) not in judged]
        redone |= own.keys()
    if wrong:
        reason = f"wrong data in {len(wrong)} rows that no check covers, such as {describe(wrong[0])}"
        yield CheckRow(check="all data is right", status="wrong", reason=reason, hosts=",".join(wrong_hosts(wrong)))


def _broken(verdicts: list[CheckRow], runs: list[StoredRun], used: list[StoredRun]) -> Iterator[CheckRow]:
    if all(row.status == "ok" for row in verdicts) and (broken := [stored for stored in used if not stored.complete]):
        yield CheckRow(check=COMPLETE, status="failed", reason=f"run {broken[0].name} is incomplete: {broken[0].lacks}")
    # Of one log for each node, that of a node which hung has no rows, and must not drop out for that.
    covered = {host for stored in used for host in stored.hosts}
    unheard = {host: stored for stored in runs if not stored.complete for host in stored.hosts if host not in covered}
    if used and unheard:
        first = next(iter(unheard.values()))
        reason = f"{some(unheard)} took part only in a run that is incomplete, such as {first.name}: {first.lacks}"
        yield CheckRow(check="every host was judged", status="missing", reason=reason, hosts=",".join(unheard))
