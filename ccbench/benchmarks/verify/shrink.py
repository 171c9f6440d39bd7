"""The cases to try around one that failed: simpler ones, and others that differ from it in one thing."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ccbench.benchmarks.verify.case import MODES, PLAIN, VALUES, WITH_SPLITS, Case
from ccbench.benchmarks.verify.draw import Ranks
from ccbench.core.dtypes import DTYPES, OPS

_EXTRAS = (
    ("mode", "calls"),
    ("late",),
    ("input_offset", "output_offset", "skewed"),
    ("values", "seed"),
    ("uneven",),
    ("root",),
)
"""What a case can do without, each as the fields that are dropped together."""


def _without(case: Case, *names: str) -> Case:
    return replace(case, **{name: PLAIN[name] for name in names})


def simpler(case: Case, groups: Sequence[Ranks]) -> list[Case]:
    """The simplest first, so that the first to fail is a long step: after a crash, each step costs fresh workers.

    Each is simpler in something and no less simple in anything, so shrinking ends.
    """
    bare = _without(case, *(name for names in _EXTRAS for name in names))
    usual = replace(bare, dtype=case.dtype and "float", op=case.op and "sum")
    counts = [1] if case.dtype and not case.count else _smaller_counts(case.count)  # an empty call is no plain one
    found = [replace(base, count=count) for base in (usual, bare) for count in (*counts[:12], case.count)]
    found += [_without(case, *names) for names in _EXTRAS]
    found += [case.on(ranks) for ranks in _smaller_groups(case.ranks, groups)]
    found += [replace(case, dtype=usual.dtype), replace(case, op=usual.op), _without(case, "placement")]
    found += [replace(case, count=count) for count in counts]
    found += [_without(case, name) for name in ("mode", "skewed", "input_offset", "output_offset", "values", "seed")]
    fewer_calls = sorted({1, 2, 3, case.calls // 2, case.calls * 3 // 4, case.calls - 1})
    found += [replace(case, calls=calls) for calls in fewer_calls if 0 < calls < case.calls]
    for name in ("input_offset", "output_offset"):
        changed: dict[str, Any] = {name: min(1, getattr(case, name))}
        found.append(replace(case, **changed))
    return [each for each in dict.fromkeys(found) if each != case]


def _smaller_counts(count: int) -> list[int]:
    """Counts that keep its remainder by a power of two, counts at a boundary, and counts that bisect a threshold.

    For 1003 they include 3, 11 and 43 (remainders), 256 and 257 (boundaries), and 502, 753 and 878 (bisection).
    """
    powers = [2**power for power in range(count.bit_length())]
    counts = {1, 2, 3, 5, 7, *(count - count // power for power in powers[1:]), count - 1}
    for power in powers:
        counts |= {power, power + 1, count % power, power + count % min(power, 256), count - power}
    return sorted(each for each in counts if 0 < each < count)


def _smaller_groups(ranks: Ranks, groups: Sequence[Ranks]) -> list[Ranks]:
    def complexity(group: Ranks) -> tuple[int, bool]:
        return len(group), group != tuple(range(len(group)))

    known = dict.fromkeys([(0,), *((rank,) for rank in ranks[:8]), (0, 1), *groups, tuple(range(len(ranks)))])
    return sorted((group for group in known if complexity(group) < complexity(ranks)), key=complexity)


def other_groups(ranks: Ranks, nranks: int) -> Iterator[Ranks]:
    """Up to three groups of the same size that swap these ranks for others of the job.

    For (0, 1) in a job of 3 they are (2, 1) and (0, 2). If the case fails on both, it needs neither 0 nor 1.
    """
    others = [rank for rank in range(nranks) if rank not in ranks]
    if not others:
        return
    for first in range(0, len(ranks), len(others))[:3]:
        swapped = dict(zip(ranks[first:], others, strict=False))
        yield tuple(swapped.get(rank, rank) for rank in ranks)


def variations(case: Case, groups: Sequence[Ranks]) -> Iterator[Case]:
    """Each differs in one thing, other than the count. They show what the failure needs."""
    yield from (case.on(ranks) for ranks in groups)
    if not case.dtype:
        return
    changes: list[dict[str, Any]] = [{"op": op} for op in OPS if case.op]
    changes += [{"dtype": dtype} for dtype in DTYPES]
    # Libraries cut by bytes, so another dtype may fail only where its last element starts at the same byte.
    last_at = (case.count - 1) * case.element_bytes
    changes += [
        {"dtype": name, "count": last_at // each.size_bytes + 1} for name, each in DTYPES.items() if last_at > 0
    ]
    changes += [{"placement": placement} for placement in ("out", "in")]
    changes += [{"values": values} for values in VALUES]
    changes += [{"root": root} for root in range(min(case.nranks, 8)) if case.collective.rooted]
    if case.test in WITH_SPLITS:
        changes.append({"uneven": not case.uneven})
    changes += [{"input_offset": at, "output_offset": at, "skewed": False} for at in (0, 1)]
    changes += [{"mode": mode, "calls": max(2, case.calls)} for mode in MODES if mode != "repeated"]
    changes += [{"mode": "serial", "calls": 1}, {"late": 0 if case.late is None else None}]
    yield from (replace(case, **change) for change in changes)


def other_counts(case: Case) -> Iterator[Case]:
    """Its neighbours, those that share its remainder, round ones, and some at random. They show which counts fail."""
    if not case.dtype:
        return
    draw, count = random.Random(case.count), case.count
    counts = [count + step for step in (*range(1, 34), *(2**power for power in range(6, 17)))]
    for unit in (case.nranks, *(2**power for power in range(1, 13))):
        counts += [(count // unit + times) * unit for times in (1, 2, 3)]
    counts += [int(max(count, 16) * 2 ** draw.uniform(-2, 5)) for _ in range(24)]
    yield from (replace(case, count=each) for each in dict.fromkeys(counts))
