"""Which series of NEW stands for each of BASE, and what differs between their runs besides the figures."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ccbench.compare.comparison import PooledSeries
from ccbench.core.text import some
from ccbench.results.records import Measurement
from ccbench.results.stored import INCIDENTAL, SeriesKey, StoredRun
from ccbench.settings.resolve import show


def paired(
    base: Mapping[SeriesKey, PooledSeries], new: Mapping[SeriesKey, PooledSeries], warnings: list[str]
) -> Iterator[tuple[PooledSeries, PooledSeries | None]]:
    """Each series of BASE with NEW's. A part of the variant may differ only where NEW never has BASE's value."""
    candidates: dict[tuple[Any, ...], list[PooledSeries]] = defaultdict(list)
    offered: set[tuple[str, Any]] = set()
    for key, series in new.items():
        candidates[key[:2]].append(series)
        offered |= series.example.variant.items()
    claims: dict[int, tuple[list[bool], SeriesKey]] = {}
    chosen: dict[SeriesKey, PooledSeries] = {}
    for key, series in base.items():
        scored = [
            (_mismatch(series.example, other.example), other)
            for other in candidates.get(key[:2], ())
            if _may_pair(series.example, other.example, offered)
        ]
        if scored:
            score, chosen[key] = min(scored, key=lambda item: (item[0], -item[1].run))
            if id(chosen[key]) not in claims or score < claims[id(chosen[key])][0]:
                claims[id(chosen[key])] = score, key
    for key, series in base.items():
        other = chosen.get(key)
        if other is None or claims[id(other)][1] == key:
            yield series, other
        elif series.example.backend == other.example.backend:
            yield series, None  # NEW could have measured it too
        else:
            apart = _apart(series.example, base[claims[id(other)][1]].example)
            warnings.append(f"BASE's rows with {apart} have no counterpart in NEW and are left out")


def _mismatch(mine: Measurement, theirs: Measurement) -> list[bool]:
    return [value != theirs.variant[name] for name, value in mine.variant.items()]


def _may_pair(mine: Measurement, theirs: Measurement, offered: set[tuple[str, Any]]) -> bool:
    for name, ours in mine.variant.items():
        other = theirs.variant[name]
        if ours != other and "" not in (ours, other) and (name == "dtype" or (name, ours) in offered):
            return False
    return True


def _apart(row: Measurement, other: Measurement) -> str:
    return " and ".join(f"{name} {value}" for name, value in row.variant.items() if value != other.variant[name])


def differences(base: StoredRun, new: StoredRun) -> list[tuple[str, str, str]]:
    """What, in BASE, in NEW."""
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
        "setting": {key: show(value) or "unset" for key, value in run.settings.items() if key not in INCIDENTAL},
    }


def _across_hosts(first: dict[str, str], hosts: list[tuple[str, dict[str, str]]]) -> dict[str, str]:
    """Rank 0's values, with the hosts that have others."""
    odd: dict[str, list[str]] = defaultdict(list)
    for host, values in hosts:
        for name, value in values.items():
            if value != first.get(name):
                odd[name].append(f"{value} on {host}")
    return first | {name: f"{first.get(name, 'unset')} ({some(others, 3)})" for name, others in odd.items()}
