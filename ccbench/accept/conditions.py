"""What fails a check whatever its figures are."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ccbench.accept.suite import Check, Suite
from ccbench.benchmarks.evidence import Evidence, Objection
from ccbench.core.errors import Exit
from ccbench.core.text import some
from ccbench.results.records import FINE, REFERENCE_TOOLS, Measurement, Status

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
