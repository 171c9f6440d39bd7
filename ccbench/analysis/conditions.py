"""What fails a check whatever its figures are."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ccbench.analysis.evidence import Evidence
from ccbench.analysis.series import describe, figure_of
from ccbench.config.suite import Check, Suite
from ccbench.errors import Exit
from ccbench.results.peers.table import LIBRARIES
from ccbench.results.records import LinkRow, ProbeRow, Row, Status, SweepRow
from ccbench.text import some

_SAME_LIBRARY = {**LIBRARIES, "rccl": ("nccl",)}  # torch on ROCm calls RCCL nccl


class Objection(NamedTuple):
    status: Status
    text: str
    hosts: tuple[str, ...] = ()  # those that it singles out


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
    yield from _of_rows(check, list(evidence.rows))
    if evidence.measurements:
        yield from _of_platform(suite, evidence)
        yield from _of_rank_counts(suite, check, evidence)


def wrong_hosts(rows: Iterable[Row]) -> tuple[str, ...]:
    """Corruption spreads to healthy ranks, so a row that is wrong on all of its several hosts singles out none."""
    found: list[str] = []
    for row in rows:
        hosts = set((getattr(row, "hosts", "") or getattr(row, "host", "")).split(",")) - {""}
        faults = getattr(row, "faults", ())
        faulty = {fault.host for fault in faults}
        all_listed = sum(fault.wrong for fault in faults) == getattr(row, "wrong", None)
        found += sorted(hosts if len(hosts) == 1 else faulty if all_listed and faulty < hosts else ())
    return tuple(dict.fromkeys(found))


def _of_rows(check: Check, rows: list[Row]) -> Iterator[Objection]:
    def tell(status: Status, problem: str, these: list[Row], hosts: tuple[str, ...] = ()) -> Iterator[Objection]:
        if these:
            more = f" and {len(these) - 1} more" if len(these) > 1 else ""
            reason = f" ({these[0].reason})" if these[0].reason and these[0].status == status else ""
            yield Objection(status, f"{problem}: {describe(these[0])}{more}{reason}", hosts)

    wrong = [row for row in rows if row.status == "wrong" or getattr(row, "wrong", None)]
    yield from tell("wrong", "wrong data", wrong, wrong_hosts(wrong))
    for status in ("missing", "unsupported", "failed", "slow"):
        these = [row for row in rows if row.status == status]
        yield from tell(
            status, status, these, tuple(row.host for row in these if isinstance(row, ProbeRow) and status == "failed")
        )
    if check.settings.values.get("check", True):
        unchecked = [row for row in rows if row.status == "unchecked"]
        yield from tell("unchecked", "the data was not checked (`check: false` allows that)", unchecked)
    yield from tell(
        "missing", "no figure", [row for row in rows if row.status in ("ok", "unchecked") and not figure_of(row)]
    )
    if check.limits or check.command == "links":
        shared = [row for row in rows if getattr(row, "shared_device", False)]
        yield from tell("failed", "ranks shared a device, which passes no limit", shared)
        yield from tell(
            "failed", "with one rank nothing crossed a link", [r for r in rows if getattr(r, "nranks", 0) == 1]
        )


def _of_platform(suite: Suite, evidence: Evidence) -> Iterator[Objection]:
    runs = [part.stored.run for part in evidence.parts]
    examples = [rows[0] for groups in evidence.measurements for rows in groups if isinstance(rows[0], SweepRow)]
    for device in {source.device for source in examples or runs} if suite.device else ():
        if device != suite.device:
            yield Objection(
                "failed", f"the suite needs device {suite.device} and the run used {device or 'an unknown one'}"
            )
    for backend in {source.backend for source in examples or runs} if suite.backend else ():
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
    firsts = [rows[0] for groups in evidence.measurements for rows in groups]
    if any(getattr(row, "nranks", 0) is None for row in firsts):
        yield Objection("missing", "the rank count is unknown; see --nranks")
        return
    covered = min(_covered(groups) for groups in evidence.measurements) if check.command != "links" else _linked(firsts)
    if check.settings.values.get("group"):  # the check itself leaves ranks out
        covered = min(part.stored.run.nranks or covered for part in evidence.parts)
    short = _short_hosts(evidence, firsts)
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
    if not check.min_ranks:
        return
    if not check.settings.values.get("split"):
        if (own := min(getattr(row, "nranks", covered) for row in firsts)) < check.min_ranks:
            yield Objection("failed", f"too few ranks: {own} of {check.min_ranks}{named}", tuple(short))
        return
    for row in firsts:
        if isinstance(row, SweepRow) and (row.nranks or 0) < check.min_ranks:
            text = f"too few ranks: {row.nranks} of {check.min_ranks} on {some(row.hosts.split(',')) or row.group}"
            yield Objection("failed", text, () if "," in row.hosts else (row.hosts,))


def _covered(groups: list[list[Row]]) -> int:
    return sum(getattr(rows[0], "nranks", 1) for rows in groups)


def _linked(rows: list[Row]) -> int:
    return len({rank for row in rows if isinstance(row, LinkRow) for rank in (row.src_rank, row.dst_rank)})


def _short_hosts(evidence: Evidence, rows: list[Row]) -> dict[str, str]:
    """The hosts that have fewer ranks or devices than the fullest, each with a sentence."""
    ranks = {row.hosts: row.nranks or 0 for row in rows if isinstance(row, SweepRow) and row.group.startswith("node:")}
    ranks = {host: count for host, count in ranks.items() if host and "," not in host}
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
