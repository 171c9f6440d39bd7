"""A suite's verdicts from stored runs. A live run is judged by the same code, from what it has just stored."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ccbench.accept.conditions import objections, own_hosts, wrong_hosts
from ccbench.accept.parts import candidates, parts_of
from ccbench.accept.suite import Check, Suite
from ccbench.benchmarks.evidence import Evidence, Objection, Part, Reading, latest_rows
from ccbench.core.errors import Exit
from ccbench.core.text import some
from ccbench.results.records import CheckRow, Measurement, Status
from ccbench.results.series import by_point, by_series
from ccbench.results.stored import StoredRun, in_order

COMPLETE = "the run is complete"
_GRAVITY: tuple[Status, ...] = ("wrong", "missing", "unsupported", "failed", "slow", "unchecked", "ok")
_MOST_REASONS = 6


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
    benchmark, parts = check.benchmark, candidates(check, runs)
    return (
        benchmark.evidence(check.plan, check, parts) if benchmark.evidence else latest_rows(benchmark.row, check, parts)
    )


def verdict(suite: Suite, check: Check, evidence: Evidence, besides: Sequence[Objection] = ()) -> CheckRow:
    against = [*besides, *objections(suite, check, evidence)]
    readings = [*_readings(check, evidence, against), *evidence.readings]
    missed = sorted((reading for reading in readings if reading.margin_pct < 0), key=lambda reading: reading.margin_pct)
    explained = against and evidence.findings is not None  # the benchmark's own findings say it better
    for limit, count in Counter(reading.limit for reading in missed if not explained).items():
        of = sum(reading.limit == limit for reading in readings)
        hosts = [host for reading in missed if reading.limit == limit for host in own_hosts(evidence, reading.row)]
        on = f", on {some(hosts)}" if hosts else ""
        against.append(Objection("slow", f"{limit} is missed by {count} of {of} rows{on}", tuple(hosts)))
    if not against and not evidence.measurements:
        against.append(Objection("missing", "no row was measured"))
    against.sort(key=lambda objection: _GRAVITY.index(objection.status))
    reasons = list(dict.fromkeys(objection.text for objection in against))
    more = [f"and {len(reasons) - _MOST_REASONS} more"] if len(reasons) > _MOST_REASONS else []
    figures: dict[str, Any] = {}
    if tightest := min(readings, key=lambda reading: reading.margin_pct, default=None):
        figures = tightest._asdict() | {"margin_pct": tightest.margin_pct, "where": tightest.row.description}
        del figures["row"]
    return CheckRow(
        check=check.name,
        stage=check.name,
        status=against[0].status if against else "ok",
        reason="; ".join(reasons[:_MOST_REASONS] + more),
        rows=sum(map(len, evidence.measurements)),
        hosts=",".join(dict.fromkeys(host for objection in against for host in objection.hosts if host)),
        evidence=",".join(dict.fromkeys(part.stored.run.run_id for part in evidence.parts)),
        **figures,
    )


def _readings(check: Check, evidence: Evidence, against: list[Objection]) -> Iterator[Reading]:
    """Every row against every limit; of a soak's passes, the worst."""
    for key, required in check.limits.items():
        limit = check.benchmark.limits[key]
        for rows in (rows for groups in evidence.measurements for rows in groups if limit.read):
            measured = [row for row in rows if row.figure]
            values = [(row, limit.value_of(row)) for row in measured]
            unit = rows[0].figure_unit if limit.in_figure_unit else limit.unit
            readings = [Reading(key, value, required, unit, row) for row, value in values if value is not None]
            if len(readings) < len(measured):
                against.append(Objection("missing", f"no {limit.column} for {rows[0].description}"))
            if readings:
                yield min(readings, key=lambda reading: reading.margin_pct)


def _wrong_elsewhere(gathered: list[Evidence], runs: list[StoredRun], drawn: set[int]) -> Iterator[CheckRow]:
    """Wrong data that no check asked about fails too, unless a later run has measured that row again."""
    if not any(row.status == "wrong" for stored in runs for row in stored.rows):
        return
    judged = {id(row) for evidence in gathered for row in evidence.rows}
    redone: set[tuple[Any, ...]] = set()
    wrong: list[Measurement] = []
    for stored in reversed(runs):
        own = {
            (key, at): same
            for key, rows in by_series(stored.measurements).items()
            for at, same in by_point(rows).items()
        }
        standing = (rows for key, rows in own.items() if id(stored) in drawn or key not in redone)
        wrong += [row for rows in standing for row in rows if row.status == "wrong" and id(row) not in judged]
        redone |= own.keys()
    if wrong:
        reason = f"wrong data in {len(wrong)} rows that no check covers, such as {wrong[0].description}"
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
