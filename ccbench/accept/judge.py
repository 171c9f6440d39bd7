"""A suite's verdicts from stored runs. A live run is judged by the same code, from what it has just stored."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ccbench.accept.suite import Check, Suite
from ccbench.benchmarks.benchmark import Evidence, Objection, Part, Reading, latest_rows
from ccbench.benchmarks.registry import BENCHMARKS
from ccbench.core.errors import Exit, Topic
from ccbench.core.text import some
from ccbench.results.records import FINE, REFERENCE_TOOLS, CheckRow, Measurement, Status
from ccbench.results.stored import StoredRun, by_point, by_series, in_order
from ccbench.settings.resolve import show


def parts_of(stored: StoredRun) -> list[Part]:
    run, checks = stored.run, stored.written_checks
    rows: dict[str, list[Measurement]] = defaultdict(list)
    for row in stored.measurements:
        rows[row.stage].append(row)
    if not checks:
        settings = {key: show(value) for key, value in run.settings.items()}
        return [Part(stored, "", own, stored.findings, stored.lacks, settings, run.tuning) for own in rows.values()]
    stages = {stage.name: stage.tuning for stage in stored.stages}
    # Files of 0.1.0 have only the variables of the first workers, with the first check's own among them.
    inherited = {name: value for name, value in run.tuning.items() if name not in _mapping(checks[0].get("env"))}
    parts = []
    for check in checks:
        name = str(check.get("name"))
        findings = [finding for finding in stored.findings if finding.stage == name]
        finished = any(finding.topic == Topic.FINISHED for finding in findings)
        lacks = "" if finished else stored.lacks or "the check did not finish"
        tuning = stages.get(name, inherited) | _mapping(check.get("env"))
        settings = _mapping(next((check[key] for key in BENCHMARKS if key in check), check))
        parts.append(Part(stored, name, rows[name], findings, lacks, settings, tuning))
    return parts


def _mapping(node: object) -> dict[str, str]:
    return {str(key): show(value) for key, value in node.items()} if isinstance(node, dict) else {}


def candidates(check: Check, runs: Sequence[Sequence[Part]]) -> list[Part]:
    """Latest first. Of an `accept` run that has a check of this name, only that one counts."""
    found = []
    for parts in reversed(runs):
        own = [part for part in parts if part.stage == check.name]
        found += own or sorted(parts, key=lambda part: len(part.tuning.items() ^ check.env.items()))
    return found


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


_SAME_LIBRARY = {**REFERENCE_TOOLS, "rccl": ("nccl",)}  # torch on ROCm calls RCCL nccl


def objections(suite: Suite, check: Check, evidence: Evidence) -> Iterator[Objection]:
    yield from (Objection("missing", gap) for gap in evidence.gaps)
    for part in evidence.parts:
        if part.lacks:
            yield Objection("failed", f"run {part.stored.name} is incomplete: {part.lacks}")
    stored = (finding for part in evidence.parts for finding in part.findings)
    for finding in stored if evidence.findings is None else evidence.findings:
        if finding.exit_code:
            status: Status = "wrong" if finding.exit_code == Exit.WRONG_DATA else "failed"
            yield Objection(status, finding.text, finding.hosts)
    yield from _of_rows(check, evidence)
    if evidence.measurements:
        yield from _of_platform(suite, evidence)
        yield from _of_rank_counts(suite, check, evidence)
    yield from evidence.objections


def wrong_hosts(rows: Iterable[Measurement]) -> tuple[str, ...]:
    """Corruption spreads to healthy ranks, so a row that is wrong on all of its several hosts singles out none."""
    found: list[str] = []
    for row in rows:
        hosts, faulty = set(row.host_names), {fault.host for fault in row.faults}
        all_listed = sum(fault.wrong for fault in row.faults) == row.wrong
        if len(hosts) == 1:
            found += hosts
        elif all_listed and faulty < hosts:
            found += sorted(faulty)
    return tuple(dict.fromkeys(found))


def _of_rows(check: Check, evidence: Evidence) -> Iterator[Objection]:
    def tell(
        status: Status, problem: str, these: list[Measurement], hosts: tuple[str, ...] = ()
    ) -> Iterator[Objection]:
        if these:
            more = f" and {len(these) - 1} more" if len(these) > 1 else ""
            reason = f" ({these[0].reason})" if these[0].reason and these[0].status == status else ""
            yield Objection(status, f"{problem}: {these[0].description}{more}{reason}", hosts)

    rows = list(evidence.rows)
    wrong = [row for row in rows if row.status == "wrong" or row.wrong]
    yield from tell("wrong", "wrong data", wrong, wrong_hosts(wrong))
    for status in ("missing", "unsupported", "failed", "slow"):
        these = [row for row in rows if row.status == status]
        hosts = [host for row in these for host in own_hosts(evidence, row)] if status == "failed" else []
        yield from tell(status, status, these, tuple(hosts))
    if check.plan.settings.values.get("check", True):
        unchecked = [row for row in rows if row.status == "unchecked"]
        yield from tell("unchecked", "the data was not checked (`check: false` allows that)", unchecked)
    yield from tell("missing", "no figure", [row for row in rows if row.status in FINE and not row.figure])
    if check.limits or not check.benchmark.limits:  # a benchmark without limits has them among its settings
        shared = [row for row in rows if row.shared_device]
        yield from tell("failed", "ranks shared a device, which passes no limit", shared)
        yield from tell("failed", "with one rank nothing crossed a link", [r for r in rows if r.nranks == 1])


def _of_platform(suite: Suite, evidence: Evidence) -> Iterator[Objection]:
    runs = [part.stored.run for part in evidence.parts]
    sources = [row for row in evidence.examples if row.backend] or runs
    for device in {source.device for source in sources} if suite.device else ():
        if device != suite.device:
            yield Objection(
                "failed", f"the suite needs device {suite.device} and the run used {device or 'an unknown one'}"
            )
    for backend in {source.backend for source in sources} if suite.backend else ():
        if suite.backend not in (backend, *_SAME_LIBRARY.get(backend, ())):
            yield Objection(
                "failed", f"the suite needs backend {suite.backend} and the run used {backend or 'an unknown one'}"
            )
    ranks = [rank for run in runs for rank in run.ranks]
    if others := [rank for rank in ranks if suite.device_name.lower() not in rank.device_name.lower()]:
        models, hosts = some(rank.device_name for rank in others), tuple(rank.host for rank in others)
        text = f"the suite is for {suite.device_name} and found {models} on {some(hosts)}"
        yield Objection("failed", text, hosts if len(others) < len(ranks) else ())


def _of_rank_counts(suite: Suite, check: Check, evidence: Evidence) -> Iterator[Objection]:
    if (covered := evidence.ranks) is None:
        yield Objection("missing", "the rank count is unknown; see --nranks")
        return
    short = _short_hosts(evidence)
    hosts = list(dict.fromkeys(host for part in evidence.parts for host in part.stored.hosts))
    named = f" ({some(short.values())})" if short else f" on {some(hosts)}" if hosts else ""
    on_accelerators = any(part.stored.run.device != "cpu" for part in evidence.parts)
    if covered < (needed := suite.min_ranks or 0):
        # A lone host that has most of the ranks lacks a device; one with half or fewer may lack the other hosts.
        alone = hosts if len(hosts) == 1 and on_accelerators and 2 * covered > needed else []
        yield Objection("failed", f"too few ranks: {covered} of {needed}{named}", tuple(short or alone))
    elif short and on_accelerators and covered != needed:
        text = f"a device is missing{named}; if the hosts are meant to differ, write min_ranks: {covered}"
        yield Objection("failed", text, tuple(short))
    if evidence.group_ranks and evidence.group_ranks < (check.min_ranks or 0):
        yield Objection("failed", f"too few ranks: {evidence.group_ranks} of {check.min_ranks}{named}", tuple(short))


def own_hosts(evidence: Evidence, row: Measurement) -> list[str]:
    """The host that a row singles out: its only one, where the check took nodes or devices one by one."""
    return row.host_names if evidence.one_by_one and len(row.host_names) == 1 else []


def _short_hosts(evidence: Evidence) -> dict[str, str]:
    """The hosts that have fewer ranks or devices than the fullest, each with a sentence."""
    ranks = dict(evidence.ranks_by_host)
    devices: dict[str, int] = {}
    for run in (part.stored.run for part in evidence.parts):
        ranks |= Counter(rank.host for rank in run.ranks)
        devices |= {host.name: host.devices for host in run.hosts if host.devices}
    short: dict[str, str] = {}
    for noun, counts in (("ranks", ranks), ("devices", devices)):
        most = max(counts.values(), default=0)
        short |= {
            host: f"{host} has {count} {noun} and others {most}" for host, count in counts.items() if count < most
        }
    return short
