"""Finds the rows that a check of collectives asks for: each in the latest run that has it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import NamedTuple

from ccbench.analysis.evidence import Evidence, Part
from ccbench.analysis.series import PLACEMENTS
from ccbench.benchmarks.case import Convention
from ccbench.benchmarks.plan import Sweep
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.collectives.dtypes import DTYPES
from ccbench.collectives.layout import Shape
from ccbench.config.suite import Check
from ccbench.config.units import ON, format_size
from ccbench.results.records import Row, SweepRow
from ccbench.text import some

_SOAK_SHARE = 0.98  # the last row of a soak is stamped just before its time is up


class _Wanted(NamedTuple):
    test: str
    dtype: str
    op: str
    placement: str | None

    def __str__(self) -> str:
        return " ".join(filter(None, [self.test, self.dtype, self.op, PLACEMENTS.get(self.placement or "")]))


_Groups = list[tuple[SweepRow, dict[int, list[Row]]]]
_Offer = tuple[Part, _Groups]
_Found = tuple[Part, SweepRow, list[Row] | None]  # a group's rows of one size; None where it should have some


def gather(check: Check, parts: Sequence[Part]) -> Evidence:
    sweep, evidence = Sweep.of(check.settings), Evidence()
    for wanted in _wanted(sweep):
        offers = [(part, groups) for part in parts if (groups := _groups(check, sweep, wanted, part))]
        if not offers:
            evidence.gaps.append(f"no {wanted}{_nearest(check, sweep, wanted, parts)}")
            continue
        sizes = [0] if wanted.test == "barrier" else sweep.sizes(on_cpu=offers[0][1][0][0].device == "cpu")
        lanes = _lanes(sweep, offers)
        before, absent, taken = len(evidence.measurements), [], set()
        for size in sizes:
            found = [group for lane in lanes for group in _latest(sweep, wanted, size, lane)]
            absent += [format_size(size) + _of(sweep, example) for _, example, rows in found if rows is None]
            if fresh := [(part, rows) for part, _, rows in found if rows and id(rows) not in taken]:
                taken |= {id(rows) for _, rows in fresh}
                evidence.measurements.append([rows for _, rows in fresh])
                evidence.parts |= dict.fromkeys(part for part, _ in fresh)
        if absent or len(evidence.measurements) == before:
            evidence.gaps.append(f"no {wanted} at {some(absent or map(format_size, sizes))}")
    if duration := sweep.options.duration:
        for part in evidence.parts:
            lasted_s = max(getattr(row, "elapsed_s", None) or 0 for row in part.rows)
            if lasted_s < _SOAK_SHARE * duration:
                evidence.gaps.append(f"the run lasted {lasted_s:.0f} s of the {duration:g} s that the check asks for")
    return evidence


def _of(sweep: Sweep, row: SweepRow) -> str:
    return f" on {some(row.hosts.split(','), 2) or row.group}" if sweep.options.split else ""


def _wanted(sweep: Sweep) -> Iterator[_Wanted]:
    options = sweep.options
    placements = ("out", "in") if options.placement == "both" else (options.placement,)
    for test in options.test:
        if test == "barrier":
            yield _Wanted(test, "", "", None)
            continue
        ops = options.op if COLLECTIVES[test].reduces else ("",)
        yield from (_Wanted(test, *rest) for rest in product(options.dtype, ops, placements))


def _groups(check: Check, sweep: Sweep, wanted: _Wanted, part: Part) -> _Groups:
    """For each group, its series. Where the check leaves it open, bw goes before latency and out before in place."""
    fitting = [
        (row, points)
        for row, points in part.series
        if isinstance(row, SweepRow) and row.test == wanted.test and not _mismatch(check, sweep, wanted, row, part)
    ]
    best = min(((row.measure != "bw", row.placement != "out") for row, _ in fitting), default=None)
    return [(row, points) for row, points in fitting if (row.measure != "bw", row.placement != "out") == best]


def _mismatch(check: Check, sweep: Sweep, wanted: _Wanted, row: SweepRow, part: Part) -> str:
    """What this row of the right test has instead of what the check asks for."""
    options, given = sweep.options, check.settings.given
    root = options.group[0] if options.group and "root" not in given else options.root
    statistic = part.settings.get("ranks_time", "max").lower()
    split = part.settings.get("split", "").lower()
    differences = {
        f"dtype {row.dtype or 'unknown'}": wanted.dtype
        and row.dtype != wanted.dtype
        and (row.dtype or "dtype" in given),
        f"op {row.op}": wanted.op and row.op != wanted.op,
        f"root {row.root}": COLLECTIVES[row.test].rooted and row.root != root,
        f"group {row.group}": not _is_group(sweep, row),
        f"split {split}": options.split and split and split != options.split,
        f"placement {row.placement}": wanted.placement and row.placement != wanted.placement,
        f"measure {row.measure}": "measure" in given and row.measure != options.measure,
        f"graph {row.graph}": bool(row.graph) != bool(options.graph),
        "same_buffers": not options.same_buffers and part.settings.get("same_buffers", "").lower() in ON,
        "several operations timed as one (-m)": part.settings.get("agg", "1") != "1",
        # The slowest rank's time flatters nothing, and the mean is what the peers print.
        f"ranks_time {statistic}": statistic not in ("max", "mean", options.ranks_time),
    }
    return next((text for text, differs in differences.items() if differs), "") or part.env_mismatch(check)


def _is_group(sweep: Sweep, row: SweepRow) -> bool:
    options = sweep.options
    group, _, pairs = row.group.partition("pairs:")
    asked = ",".join(f"{src}>{dst}" for src, dst in options.pairs or ()) if row.test == "send_recv" else ""
    group = group.strip() or "all"
    if pairs != asked:
        return False
    if options.split:
        alone = options.split == "node" and group == "all" and bool(row.hosts) and "," not in row.hosts
        return alone or group.startswith(options.split.partition(":")[0] + ":")
    if options.group and options.group != tuple(range(row.nranks or 0)):
        return group == "ranks:" + ",".join(map(str, options.group))
    return group == "all" or (bool(options.group) and group == "ranks:" + ",".join(map(str, options.group or ())))


def _lanes(sweep: Sweep, offers: list[_Offer]) -> list[list[_Offer]]:
    """The runs that stand in for each other: all of them, or with one log for each node, those of the same node."""
    by_node: dict[str, list[_Offer]] = defaultdict(list)
    if sweep.options.split == "node" and len(offers[0][1]) == 1:
        for part, groups in offers:
            if len(groups) == 1:
                by_node[groups[0][0].hosts].append((part, groups))
    return list(by_node.values()) if len(by_node) > 1 else [offers]


def _latest(sweep: Sweep, wanted: _Wanted, size: int, lane: list[_Offer]) -> list[_Found]:
    """From the latest run that has this size, else the latest run's lack of it."""
    runs = ([(part, row, _at(sweep, wanted, size, row, points)) for row, points in groups] for part, groups in lane)
    latest = next(runs)
    return next((found for found in chain([latest], runs) if any(rows for _, _, rows in found)), latest)


def _at(sweep: Sweep, wanted: _Wanted, size: int, row: SweepRow, points: dict[int, list[Row]]) -> list[Row] | None:
    """Empty where the size rounds to nothing, so that no tool has a row for it."""
    if size in points and (size or wanted.test == "barrier"):
        return points[size]
    if not row.nranks or not size:
        return None
    collective, dtype = COLLECTIVES[wanted.test], DTYPES[wanted.dtype]
    if row.backend in ("nccl-tests", "rccl-tests"):
        sweep = replace(sweep, convention=Convention(empty_rows=True))
    count = sweep.count(collective, dtype, size, row.nranks)
    rounded = collective.size_count(Shape(count, dtype.size_bytes, row.nranks)) * dtype.size_bytes
    return points.get(rounded) if rounded else []


def _nearest(check: Check, sweep: Sweep, wanted: _Wanted, parts: Sequence[Part]) -> str:
    rows = [(row, part) for part in parts for row, _ in part.series if isinstance(row, SweepRow)]
    if others := [_mismatch(check, sweep, wanted, row, part) for row, part in rows if row.test == wanted.test]:
        return f" as the check asks for it (there are rows with {some(others, 3)})"
    return " (a log does not name its test: see --test)" if any(not row.test for row, _ in rows) else ""
