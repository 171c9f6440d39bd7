"""A sweep as a suite's check: finds the stored rows that a check asks for, and writes a check from a baseline."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from ccbench.benchmarks.benchmark import rounded_limit
from ccbench.benchmarks.matched_rows import MatchedRows, Selection, StageRows
from ccbench.benchmarks.sweep.plan import Convention, SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.settings import ALL_HOSTS
from ccbench.collectives.definitions import COLLECTIVES, Shape
from ccbench.core.dtypes import DTYPES, OPS
from ccbench.core.errors import UsageError
from ccbench.core.text import joined, some
from ccbench.core.topology import Group
from ccbench.core.units import ON, format_size
from ccbench.results.stored import PLACEMENTS
from ccbench.settings.resolve import show

BANDWIDTH_FROM_BYTES = 2**20  # smaller sizes are held to their time

_SOAK_SHARE = 0.98  # the last row of a soak is stamped just before its time is up
# For each group of ranks: one row that stands for the group, and all its rows by size.
_Groups = list[tuple[SweepRow, dict[int, list[SweepRow]]]]
# A row that stands for a group, and the group's rows of one size. Those are None if they are missing.
_Found = tuple[SweepRow, list[SweepRow] | None]


class _Wanted(NamedTuple):
    test: str
    dtype: str
    op: str
    placement: str | None

    def __str__(self) -> str:
        return joined(self.test, self.dtype, self.op, PLACEMENTS.get(self.placement or ""), by=" ")


def select(sweep: SweepPlan, stage: StageRows) -> Selection:
    """The rows for each measurement that the check asks for. A near miss is a row of the right test that differs."""
    series = stage.series(SweepRow)
    sizes = sweep.sizes(on_cpu=bool(series) and series[0][0].device == "cpu")
    too_short = _too_short(sweep, stage)
    measurements, matches, near_misses = [], list[MatchedRows](), []
    for wanted in _wanted(sweep):
        if not (groups := _groups(sweep, wanted, stage)):
            near_misses += [_mismatch(sweep, wanted, row, stage) for row, _ in series if row.test == wanted.test]
        for size in [0] if wanted.test == "barrier" else sizes:
            measurement = str(wanted), format_size(size) if size else ""
            measurements.append(measurement)
            found = [(row, _rows_of_size(sweep, wanted, size, row, points)) for row, points in groups]
            # Each node's result stands by itself. Other groups ran at once, and count only if all of them are there.
            units = [[node] for node in found] if sweep.options.split == "node" else [found]
            for unit in units:
                if any(rows is not None for _, rows in unit):
                    matches.append(_matched_rows(sweep, stage, measurement, unit, too_short))
    if any(not row.test for row, _ in series):
        near_misses.append("no test's name; see --test")
    return Selection(measurements, matches, near_misses)


def _too_short(sweep: SweepPlan, stage: StageRows) -> str:
    duration, lasted_s = sweep.options.duration, max((row.elapsed_s or 0 for row in stage.rows), default=0)
    if duration and lasted_s < _SOAK_SHARE * duration:
        return f"the run lasted {lasted_s:.0f} s of the {duration:g} s that the check asks for"
    return ""


def _matched_rows(
    sweep: SweepPlan, stage: StageRows, measurement: tuple[str, str], found: Sequence[_Found], shortfall: str
) -> MatchedRows:
    options, groups = sweep.options, [group for group, _ in found]
    if absent := [some(group.host_names, 2) or group.group for group, rows in found if rows is None]:
        shortfall = f"no {joined(*measurement, by=' at ')} on {some(absent)}"
    elif options.scale and (missing := _missing_steps(sweep, groups)):
        shortfall = f"no {measurement[0]} on {some(missing)} hosts"
    sizes = [group.nranks or 0 for group in groups]
    ranks, job_ranks = (max(sizes), max(sizes)) if options.scale else (min(sizes), sum(sizes))
    if options.group:  # the check itself leaves ranks out
        job_ranks = stage.stored.run.nranks or job_ranks
    rows = [row for _, own in found for row in own or ()]
    known = all(sizes)
    return MatchedRows(
        measurement, rows, ranks or None, job_ranks if known else None, shortfall, is_one_host=options.split == "node"
    )


def _missing_steps(sweep: SweepPlan, rows: Sequence[SweepRow]) -> list[str]:
    """The steps of `scale` that have no row. If the list ends in `all`, those beyond the job's size do not count."""
    scale, measured = sweep.options.scale or (), {row.nhosts for row in rows}
    if ALL_HOSTS not in scale:
        return [str(step) for step in scale if step not in measured]
    job_hosts = next((row.nhosts for row in rows if Group.parse(row.group).kind == "all"), None)
    if not job_hosts:
        return [ALL_HOSTS]
    return [str(step) for step in scale[:-1] if step not in measured and int(step) < job_hosts]


def _wanted(sweep: SweepPlan) -> Iterator[_Wanted]:
    options = sweep.options
    placements = ("out", "in") if options.placement == "both" else (options.placement,)
    for test in options.test:
        if test == "barrier":
            yield _Wanted(test, "", "", None)
            continue
        ops = options.op if COLLECTIVES[test].reduces else ("",)
        yield from (_Wanted(test, *rest) for rest in product(options.dtype, ops, placements))


def _groups(sweep: SweepPlan, wanted: _Wanted, stage: StageRows) -> _Groups:
    """For each group, its series. Where the check leaves it open, bw goes before latency and out before in place."""
    fitting = [
        (row, points)
        for row, points in stage.series(SweepRow)
        if row.test == wanted.test and not _mismatch(sweep, wanted, row, stage)
    ]

    def preference(row: SweepRow) -> tuple[bool, bool]:
        return row.measure != "bw", row.placement != "out"

    best = min((preference(row) for row, _ in fitting), default=None)
    return [(row, points) for row, points in fitting if preference(row) == best]


def _mismatch(sweep: SweepPlan, wanted: _Wanted, row: SweepRow, stage: StageRows) -> str:
    """What this row of the right test has instead of what the check asks for."""
    options, given = sweep.options, sweep.settings.given
    root = options.group[0] if options.group and "root" not in given else options.root
    statistic = row.ranks_time or stage.settings.get("ranks_time", "max").lower()
    same_buffers = row.buffers == "same" if row.buffers else stage.settings.get("same_buffers", "").lower() in ON
    split = stage.settings.get("split", "").lower()
    dtype_matters = wanted.dtype and (row.dtype or "dtype" in given)  # some logs name no type
    differences = {
        f"impl {row.impl}": row.own_impl,
        f"dtype {row.dtype or 'unknown'}": dtype_matters and row.dtype != wanted.dtype,
        f"op {row.op}": wanted.op and row.op != wanted.op,
        f"root {row.root}": COLLECTIVES[row.test].rooted and row.root != root,
        f"group {row.group}": not _is_group(sweep, row),
        f"split {split}": options.split and split and split != options.split,
        f"placement {row.placement}": wanted.placement and row.placement != wanted.placement,
        f"measure {row.measure}": "measure" in given and row.measure != options.measure,
        f"graph {row.graph}": bool(row.graph) != bool(options.graph),
        "same_buffers": same_buffers and not options.same_buffers,
        "several operations timed as one (-m)": row.aggregated or stage.settings.get("agg", "1") != "1",
        f"register {row.registered or 'unset'}": row.registered != (options.register or ""),
        # The slowest rank's time flatters nothing, and the mean is what the reference tools print.
        f"ranks_time {statistic}": statistic not in ("max", "mean", options.ranks_time),
    }
    return next((text for text, differs in differences.items() if differs), "")


def _is_group(sweep: SweepPlan, row: SweepRow) -> bool:
    """Whether the row ran on a group of ranks that the check asks for."""
    options, group = sweep.options, Group.parse(row.group)
    if group.pairs != ((options.pairs or ()) if row.test == "send_recv" else ()):
        return False
    if options.scale:
        return bool(row.nhosts) and (
            row.nhosts in options.scale or (group.kind == "all" and ALL_HOSTS in options.scale)
        )
    if options.split:
        one_node = options.split == "node" and group.kind == "all" and len(row.host_names) == 1
        return one_node or group.kind == options.split.partition(":")[0]
    if group.kind == "all":
        return options.group in (None, tuple(range(row.nranks or 0)))
    return group.kind == "ranks" and group.numbers == options.group


def _rows_of_size(
    sweep: SweepPlan, wanted: _Wanted, size: int, row: SweepRow, points: dict[int, list[SweepRow]]
) -> list[SweepRow] | None:
    """A group's rows for a size, as its tool rounds that size. None if they are missing.

    The list is empty if the size rounds to nothing, since no tool has a row for it then.
    """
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


def baseline_key(row: SweepRow) -> Hashable:
    """Rows with the same key become one check of `--from-baseline`. None for a row that no check can ask for."""
    group = Group.parse(row.group)
    if row.own_impl or row.test not in COLLECTIVES or row.dtype not in ("", *DTYPES) or row.op not in ("", *OPS):
        return None
    # Reference tools have groups of their own, and nccl-tests times an in-place all_to_all, which has no such form.
    if group.kind in ("split", "receiver", "hosts") or (
        row.placement == "in" and not COLLECTIVES[row.test].has_in_place
    ):
        return None
    any_of_split = group if group.kind == "ranks" else replace(group, numbers=())
    return row.test, row.dtype, row.op, row.root, row.size_bytes, row.placement, row.measure, row.load, any_of_split


def baseline_check(rows: list[SweepRow], stage: StageRows, slack: float) -> tuple[str, dict[str, Any]]:
    """The name and the keys of a check that these rows pass. With a slack of 0.1, 400 GB/s gives `min_busbw: 360`."""
    rows = [row.without_host or row for row in rows]  # a limit is held against the library's own time
    row, group = rows[0], Group.parse(rows[0].group)
    split = None if group.kind in ("all", "ranks") else stage.settings.get("split") or group.kind
    if split and ":" not in split and split not in ("node", "rail", "switch"):
        raise UsageError(f"{stage.stored.source} does not record the rule of its --split; give the run's JSONL")
    # A reference tool prints both placements and torch has one, so only the one that it was asked for is pinned.
    both = len({example.placement for example, _ in stage.series(SweepRow) if example.test == row.test}) > 1
    placement = row.placement if (both and row.placement == "in") or stage.settings.get("placement") else None
    check: dict[str, Any] = {
        "test": row.test,
        "dtype": row.dtype,
        "op": row.op,
        "root": row.root,
        "size": format_size(row.size_bytes) if row.size_bytes else None,
        "placement": placement,
        "measure": row.measure if row.measure != "bw" else None,
        "graph": row.graph,
        "register": row.registered,
        "load": row.load,
        "group": show(group.numbers) if group.kind == "ranks" else None,
        "pairs": show(group.pairs),
        "split": split,
        "topology": stage.settings.get("topology") if split == "switch" else None,
        "min_ranks": min(other.nranks or 0 for other in rows) if split else None,
        "check": False if any(other.status == "unchecked" for other in rows) else None,
    }
    if (row.size_bytes or 0) >= BANDWIDTH_FROM_BYTES and all(other.busbw_GBps for other in rows):
        check["min_busbw"] = rounded_limit(min(other.busbw_GBps or 0 for other in rows) * (1 - slack))
    else:
        check["max_time_us"] = rounded_limit(max(other.time_us or 0 for other in rows) / (1 - slack))
    where = "" if row.group == "all" else row.group
    if split:
        where = f"each {split}"
    place = f"place {placement}" if placement else ""
    return joined(row.operation, check["size"], place, check["measure"], where, by=" "), check
