"""Did it get slower, and what changed?"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from ccbench.analysis.pooling import INCIDENTAL, Point, Series, conditions, in_order, pool
from ccbench.analysis.series import KINDS, SeriesKey, describe
from ccbench.errors import Exit
from ccbench.results.peers.table import LIBRARIES
from ccbench.results.records import HostInfo, OverlapRow, ProbeRow, Row, SweepRow
from ccbench.results.stored import StoredRun
from ccbench.text import some

Verdict = Literal["same", "noise", "faster", "slower", "missing", "wrong"]

_THROUGH_TORCH = ("gloo", "nccl", "rccl", "hccl", "xccl")


@dataclass(frozen=True)
class Side:
    """All that a comparison needs of a file, so that its rows can be freed before the other is read."""

    series: dict[SeriesKey, Series]
    runs: tuple[StoredRun, ...]  # without their rows
    wrong: str  # a row with wrong data in the latest run


class Change(NamedTuple):
    series: Series  # BASE's
    at: int
    base: Point
    new: Point | None
    verdict: Verdict
    noise_pct: float = 0.0


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    added: int  # rows that only NEW has
    differences: list[tuple[str, str, str]]  # what, in BASE, in NEW
    warnings: list[str]
    wrong: str

    @property
    def counts(self) -> Counter[str]:
        return Counter(change.verdict for change in self.changes)

    @property
    def exit_code(self) -> Exit:
        counts = self.counts
        if self.wrong or counts["wrong"]:
            return Exit.WRONG_DATA
        if all(change.new is None for change in self.changes):
            return Exit.USAGE
        return Exit.VERDICT if counts["slower"] or counts["missing"] else Exit.OK


def side_of(runs: Sequence[StoredRun]) -> Side:
    ordered = in_order(runs)
    wrong = next((describe(row) for row in ordered[-1].rows if row.status == "wrong" and type(row) in KINDS), "")
    # A CSV names its hosts only in its rows.
    bare = (
        replace(stored, rows=(), run=replace(stored.run, hosts=stored.run.hosts or tuple(_named(stored.hosts))))
        for stored in ordered
    )
    return Side(pool(ordered), tuple(bare), wrong)


def _named(hosts: Iterable[str]) -> Iterator[HostInfo]:
    return (HostInfo(name=name) for name in hosts)


def compare(base: Side, new: Side, tolerance_pct: float) -> Comparison:
    changes: list[Change] = []
    warnings: list[str] = []
    pairs = list(_pairs(base, new, warnings))
    added = sum(len(series.points) for series in new.series.values())
    for mine, theirs in pairs:
        higher = _higher_is_better(mine.example)
        for at, point in mine.points.items():
            other = theirs.points.get(at) if theirs else None
            if point.value is not None:
                added -= other is not None
                changes.append(Change(mine, at, point, other, *_verdict(point, other, higher, tolerance_pct)))
        if theirs:
            warnings += _unlike(mine.example, theirs.example)
    warnings += _doubts(base, new, changes, tolerance_pct)
    used = [(mine.run, theirs.run) for mine, theirs in pairs if theirs] or [(-1, -1)]
    differences = _differences(base.runs[max(run for run, _ in used)], new.runs[max(run for _, run in used)])
    return Comparison(changes, max(added, 0), differences, list(dict.fromkeys(warnings)), new.wrong)


def _higher_is_better(row: Row) -> bool | None:
    if isinstance(row, ProbeRow):
        return {"higher": True, "lower": False}.get(row.better)
    return KINDS[type(row)].higher_is_better


def _verdict(base: Point, new: Point | None, higher: bool | None, tolerance_pct: float) -> tuple[Verdict, float]:
    if new is not None and new.status == "wrong":
        return "wrong", 0.0
    if new is None or new.value is None or base.value is None:
        return "missing", 0.0
    noise_pct = base.noise_pct + new.noise_pct
    apart_pct = 100 * (max(new.value, base.value) / min(new.value, base.value) - 1)
    if apart_pct <= tolerance_pct + 1e-9 or higher is None:
        return "same", noise_pct
    if apart_pct <= noise_pct:
        return "noise", noise_pct
    return "faster" if (new.value > base.value) == higher else "slower", noise_pct


def _pairs(base: Side, new: Side, warnings: list[str]) -> Iterator[tuple[Series, Series | None]]:
    """Each series of BASE with NEW's. A soft field may differ only where NEW never has BASE's value."""
    candidates: dict[tuple[Any, ...], list[Series]] = defaultdict(list)
    offered: set[tuple[str, Any]] = set()
    for key, series in new.series.items():
        candidates[_hard(key)].append(series)
        offered |= {(name, getattr(series.example, name)) for name in KINDS[key[0]].soft}
    claims: dict[int, tuple[list[bool], SeriesKey]] = {}
    chosen: dict[SeriesKey, Series] = {}
    for key, series in base.series.items():
        scored = [
            (_mismatch(series.example, other.example), other)
            for other in candidates.get(_hard(key), ())
            if _may_pair(series.example, other.example, offered)
        ]
        if scored:
            score, chosen[key] = min(scored, key=lambda item: (item[0], -item[1].run))
            if id(chosen[key]) not in claims or score < claims[id(chosen[key])][0]:
                claims[id(chosen[key])] = score, key
    for key, series in base.series.items():
        other = chosen.get(key)
        if other is None or claims[id(other)][1] == key:
            yield series, other
        elif getattr(series.example, "backend", "") == getattr(other.example, "backend", ""):
            yield series, None  # NEW could have measured it too
        else:
            apart = _apart(series.example, base.series[claims[id(other)][1]].example)
            warnings.append(f"BASE's rows with {apart} have no counterpart in NEW and are left out")


def _hard(key: SeriesKey) -> tuple[Any, ...]:
    return key[0], *key[1][: len(KINDS[key[0]].same)]


def _mismatch(mine: Row, theirs: Row) -> list[bool]:
    return [getattr(mine, name) != getattr(theirs, name) for name in KINDS[type(mine)].soft]


def _may_pair(mine: Row, theirs: Row, offered: set[tuple[str, Any]]) -> bool:
    for name in KINDS[type(mine)].soft:
        ours, other = getattr(mine, name), getattr(theirs, name)
        if ours != other and "" not in (ours, other) and (name == "dtype" or (name, ours) in offered):
            return False
    return True


def _apart(row: Row, other: Row) -> str:
    names = [name for name in KINDS[type(row)].soft if getattr(row, name) != getattr(other, name)]
    return " and ".join(f"{name} {getattr(row, name)}" for name in names)


def _unlike(base: Row, new: Row) -> Iterator[str]:
    if getattr(base, "shared_device", False) or getattr(new, "shared_device", False):
        yield "ranks shared a device, so these figures are not the speed of any link"
    if isinstance(base, OverlapRow) and isinstance(new, OverlapRow) and base.backend != new.backend:
        yield f"not alike: backend {base.backend} against {new.backend}"
    if not isinstance(base, SweepRow) or not isinstance(new, SweepRow):
        return
    if not base.test or not base.nranks:
        yield "the test or the rank count is unknown, so the two may be different measurements; see --test and --nranks"
    if base.backend != new.backend and base.backend and new.backend:
        pair = {base.backend, new.backend}
        why = "they are different libraries or programs"
        if pair & set(_THROUGH_TORCH) and pair & {*LIBRARIES, "nccl-direct"}:
            why = "a call through torch costs about 15 us more, which dominates small sizes"
        if pair & set(LIBRARIES):
            why += "; a peer's C figure is a mean, ours the median of the slowest rank"
        yield f"not alike: backend {base.backend} against {new.backend} ({why})"
    for name in ("measure", "placement", "graph", "device", "dtype"):
        mine, theirs = (str(getattr(row, name)) or "unknown" for row in (base, new))
        if mine != theirs:
            yield f"not alike: {name} {mine} against {theirs}"


def _doubts(base: Side, new: Side, changes: list[Change], tolerance_pct: float) -> Iterator[str]:
    for name, side in (("BASE", base), ("NEW", new)):
        if not side.runs[-1].complete:
            yield f"the latest run of {name} is incomplete: {side.runs[-1].lacks}"
        if (kinds := len(set(map(conditions, side.runs)))) > 1:
            yield f"{name} holds runs under {kinds} sets of conditions; each row is from the latest that has it"
    if base.wrong:
        yield f"BASE has wrong data ({base.wrong})"
    hidden = 0
    for change in changes:
        if change.new and change.new.latest and change.verdict in ("same", "noise"):
            alone = change.new._replace(value=change.new.latest)
            hidden += (
                _verdict(change.base, alone, _higher_is_better(change.series.example), tolerance_pct)[0] == "slower"
            )
    if hidden:
        yield f"NEW's last run alone is slower in {hidden} rows, though the median of its equal runs is not"
    if drowned := sum(change.verdict == "noise" for change in changes):
        yield f"{drowned} rows moved by more than the tolerance but within their noise; append equal runs to tell"


def _differences(base: StoredRun, new: StoredRun) -> list[tuple[str, str, str]]:
    mine, theirs = _facts(base), _facts(new)
    found = []
    for topic in mine:
        # A CSV or a log that is silent on a topic does not differ in it.
        if all(facts[topic] or stored.outcome for facts, stored in ((mine, base), (theirs, new))):
            absent = "unset" if topic == "tuning" else "-"
            names = mine[topic] | theirs[topic]
            if topic == "setting" and base.run.tool != new.run.tool:
                continue
            pairs = ((name, mine[topic].get(name, absent), theirs[topic].get(name, absent)) for name in names)
            found += [(f"{topic} {name}".strip(), was, now) for name, was, now in pairs if was != now]
    before, after = set(base.hosts), set(new.hosts)
    if before and after and before != after:
        found.append(("hosts", some(sorted(before - after)) or "-", some(sorted(after - before)) or "-"))
    return found


def _facts(stored: StoredRun) -> dict[str, dict[str, str]]:
    run = stored.run
    models = some(sorted({rank.device_name for rank in run.ranks if rank.device_name}))
    return {
        "tool": {"": run.tool},
        "ranks": {"": str(run.nranks)} if run.nranks else {},
        "device": {"": models} if models else {},
        "version": _across_hosts(run.versions, [(host.name, host.versions) for host in run.hosts]),
        "tuning": _across_hosts(run.tuning, [(host.name, host.tuning) for host in run.hosts]),
        "setting": {key: str(value) for key, value in run.settings.items() if key not in INCIDENTAL},
    }


def _across_hosts(first: dict[str, str], hosts: list[tuple[str, dict[str, str]]]) -> dict[str, str]:
    """Rank 0's values, with the hosts that have others."""
    odd: dict[str, list[str]] = defaultdict(list)
    for host, values in hosts:
        for name, value in values.items():
            if value != first.get(name):
                odd[name].append(f"{value} on {host}")
    return first | {name: f"{first.get(name, 'unset')} ({some(others, 3)})" for name, others in odd.items()}
