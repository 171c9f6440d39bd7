"""Which series of NEW stands for each of BASE, and how far the two are unlike."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ccbench.analysis.pooling import Series
from ccbench.analysis.series import KINDS, SeriesKey
from ccbench.results.peers.table import LIBRARIES
from ccbench.results.records import OverlapRow, Row, SweepRow

_THROUGH_TORCH = ("gloo", "nccl", "rccl", "hccl", "xccl")


def paired(
    base: Mapping[SeriesKey, Series], new: Mapping[SeriesKey, Series], warnings: list[str]
) -> Iterator[tuple[Series, Series | None]]:
    """Each series of BASE with NEW's. A soft field may differ only where NEW never has BASE's value."""
    candidates: dict[tuple[Any, ...], list[Series]] = defaultdict(list)
    offered: set[tuple[str, Any]] = set()
    for key, series in new.items():
        candidates[_hard(key)].append(series)
        offered |= {(name, getattr(series.example, name)) for name in KINDS[key[0]].soft}
    claims: dict[int, tuple[list[bool], SeriesKey]] = {}
    chosen: dict[SeriesKey, Series] = {}
    for key, series in base.items():
        scored = [
            (_mismatch(series.example, other.example), other)
            for other in candidates.get(_hard(key), ())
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
        elif getattr(series.example, "backend", "") == getattr(other.example, "backend", ""):
            yield series, None  # NEW could have measured it too
        else:
            apart = _apart(series.example, base[claims[id(other)][1]].example)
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


def unlike(base: Row, new: Row) -> Iterator[str]:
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
