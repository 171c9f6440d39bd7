"""A suite from a known-good run: what it measured, with limits a little short of its figures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ccbench.analysis.evidence import Part, parts_of
from ccbench.analysis.pooling import conditions, in_order
from ccbench.analysis.series import KINDS, by_series, figure_of, operation_name, spread_of
from ccbench.analysis.standing import standing_of
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.collectives.dtypes import DTYPES, OPS
from ccbench.config.job import BACKENDS, DEVICES
from ccbench.config.links import MARGIN_PCT, SCALEUP
from ccbench.config.probe import PROBES
from ccbench.config.units import format_size
from ccbench.errors import UsageError
from ccbench.results.records import LinkRow, OverlapRow, ProbeRow, Row, SweepRow
from ccbench.results.stored import StoredRun

BANDWIDTH_FROM_BYTES = 2**20  # smaller sizes are held to their time
MOST_CHECKS = 500
# They change the figure, wherever the suite runs. Other variables name this site's interfaces and files.
_PINNED = ("NCCL_ALGO", "NCCL_PROTO", "NCCL_NVLS_ENABLE", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS")

Written = dict[str, Any]


def suite_from(runs: Sequence[StoredRun], tolerance_pct: float) -> Written:
    """Each measurement comes from the latest run that has it, and from the slowest of the runs equal to that."""
    checks: dict[str, Written] = {}
    used: list[StoredRun] = []
    for alike in _equal_runs(in_order(runs)):
        fresh = {name: check for name, check in _checks(alike, tolerance_pct) if name not in checks}
        if fresh or not used:
            _require_good(alike[0])
            checks |= fresh
            used.append(alike[0])
    if not 0 < len(checks) <= MOST_CHECKS:
        count = (
            f"{len(checks)} measurements and a suite takes {MOST_CHECKS}" if checks else "no figure to set a limit by"
        )
        raise UsageError(f"{used[0].source} has {count}; give another run")
    run = used[0].run
    top = {
        "name": f"as good as {run.label or run.run_id}",
        "source": f"run {', '.join(s.run.run_id for s in used)}, less {tolerance_pct:g}% or, if more, a row's spread",
        "min_ranks": min((stored.run.nranks or 0) for stored in used),
        "device": run.device if run.device in DEVICES else None,
        "backend": run.backend if run.backend in BACKENDS else None,
        "ranks_per_node": run.settings.get("ranks_per_node"),
        "scaleup_group_size": run.settings.get("scaleup_group_size"),
    }
    return _without_empty(top) | {"checks": [{"name": name, **check} for name, check in checks.items()]}


def _equal_runs(runs: list[StoredRun]) -> Iterator[list[StoredRun]]:
    """Latest first, and within each the latest first."""
    groups: dict[str, list[StoredRun]] = defaultdict(list)
    for stored in reversed(runs):
        alike = groups[conditions(stored)]
        if not alike or standing_of(stored).is_good:
            alike.append(stored)
    return iter(groups.values())


def _require_good(stored: StoredRun) -> None:
    problem = "" if (standing := standing_of(stored)).is_good else standing.text
    for row in stored.rows:
        if getattr(row, "shared_device", False) or getattr(row, "nranks", 0) == 1:
            problem = problem or "nothing crossed a link between two devices"
        elif isinstance(row, SweepRow) and not (row.test and row.nranks):
            problem = problem or "it does not give its test or rank count (see --test and --nranks)"
    if problem:
        raise UsageError(f"run {stored.name} of {stored.source} is no baseline: {problem}; choose one with --run-id")


def _without_empty(written: Written) -> Written:
    return {key: value for key, value in written.items() if value or value is False}


def _checks(alike: list[StoredRun], tolerance_pct: float) -> Iterator[tuple[str, Written]]:
    measurements: dict[tuple[Any, ...], tuple[Part, list[Row]]] = {}
    for part in (part for stored in alike for part in parts_of(stored)):
        for row in filter(figure_of, (row for rows in by_series(part.rows).values() for row in rows)):
            if key := _KEYS[type(row)](row):
                measurements.setdefault((type(row), part.stage, *key), (part, []))[1].append(row)
    names: set[str] = set()
    for part, rows in measurements.values():
        spread_pct = max(map(spread_of, rows))
        name, check = _WRITERS[type(rows[0])](rows, part, min(max(tolerance_pct, spread_pct), 90) / 100)
        name = f"{name} ({part.stage})" if name in names else name
        names.add(name)
        yield name, _without_empty(check | {"env": {n: part.tuning[n] for n in _PINNED if n in part.tuning}})


def _limit(value: float) -> float:
    return float(f"{value:.4g}")


def _sweep_key(row: SweepRow) -> tuple[Any, ...] | None:
    group, _, pairs = row.group.partition("pairs:")
    kind = group.partition(":")[0].strip()
    runnable = row.test in COLLECTIVES and row.dtype in ("", *DTYPES) and row.op in ("", *OPS)
    # nccl-tests times an in-place all_to_all and send_recv, which have no such form.
    if (
        not runnable
        or kind in ("split", "receiver")
        or (row.placement == "in" and not COLLECTIVES[row.test].has_in_place)
    ):
        return None
    return (
        row.test,
        row.dtype,
        row.op,
        row.root,
        row.size_bytes,
        row.placement,
        row.measure,
        pairs,
        group if kind == "ranks" else kind,
    )


def _sweep(rows: list[SweepRow], part: Part, slack: float) -> tuple[str, Written]:
    row = rows[0]
    group, _, pairs = row.group.partition("pairs:")
    kind, _, members = group.strip().partition(":")
    split = None if kind in ("", "all", "ranks") else part.settings.get("split") or kind
    if split and ":" not in split and split not in ("node", "rail"):
        raise UsageError(f"{part.stored.source} does not record the rule of its --split; give the run's JSONL")
    # A peer prints both placements and torch has one, so only the one that it was asked for is pinned.
    both = len({example.placement for example, _ in part.series if getattr(example, "test", "") == row.test}) > 1
    placement = row.placement if (both and row.placement == "in") or part.settings.get("placement") else None
    check: Written = {
        "test": row.test,
        "dtype": row.dtype,
        "op": row.op,
        "root": row.root,
        "size": format_size(row.size_bytes) if row.size_bytes else None,
        "placement": placement,
        "measure": row.measure if row.measure != "bw" else None,
        "graph": row.graph,
        "group": members if kind == "ranks" else None,
        "pairs": pairs.replace(">", ","),
        "split": split,
        "min_ranks": min(other.nranks or 0 for other in rows) if split else None,
        "check": False if any(other.status == "unchecked" for other in rows) else None,
    }
    if (row.size_bytes or 0) >= BANDWIDTH_FROM_BYTES and all(other.busbw_GBps for other in rows):
        check["min_busbw"] = _limit(min(other.busbw_GBps or 0 for other in rows) * (1 - slack))
    else:
        check["max_time_us"] = _limit(max(other.time_us or 0 for other in rows) / (1 - slack))
    where = f"each {split}" if split else row.group if row.group != "all" else None
    words = [operation_name(row), check["size"], placement and f"place {placement}", check["measure"], where]
    return " ".join(filter(None, words)), check


def _probe(rows: list[ProbeRow], part: Part, slack: float) -> tuple[str, Written]:
    row, values = rows[0], [row.value or 0 for row in rows]
    own = {key: part.settings.get(key) for key in ("size", "ring_size", "producers")}
    limit = (
        {"min": _limit(min(values) * (1 - slack))}
        if row.better == "higher"
        else {"max": _limit(max(values) / (1 - slack))}
    )
    return KINDS[ProbeRow].title(row), {"probe": _without_empty({"probe": row.probe, "case": row.case, **own, **limit})}


def _overlap(rows: list[OverlapRow], part: Part, slack: float) -> tuple[str, Written]:
    row, speedup = rows[0], min(row.speedup or 0 for row in rows)
    own = {"pattern": row.pattern, "dtype": row.dtype, "shape": f"{row.m}x{row.k}x{row.n}"}
    own |= {"chunks": part.settings.get("chunks", "")}
    return KINDS[OverlapRow].title(row), {
        "overlap": _without_empty({**own, "min_speedup": _limit(speedup * (1 - slack))})
    }


def _links(rows: list[LinkRow], part: Part, slack: float) -> tuple[str, Written]:
    own: Written = {
        "size": format_size(rows[0].size_bytes or 0),
        "scope": part.settings.get("scope"),
        "rounds": part.settings.get("rounds"),
    }
    own["check"] = False if any(row.status == "unchecked" for row in rows) else None
    for limit, inside in (("scaleup_bw", True), ("scaleout_bw", False)):
        if speeds := [row.bw_GBps or 0 for row in rows if (row.path == SCALEUP) == inside]:
            own[limit] = _limit(min(speeds) * (1 - slack) / (1 - MARGIN_PCT / 100))  # the scan allows its own margin
    return f"every link at {own['size']}", {"links": _without_empty(own)}


_KEYS: dict[type[Row], Any] = {
    LinkRow: lambda row: (row.size_bytes,) if row.size_bytes else None,
    OverlapRow: lambda row: (row.pattern, row.dtype, row.m, row.k, row.n) if row.speedup else None,
    SweepRow: _sweep_key,
    ProbeRow: lambda row: (row.probe, row.case) if row.probe in PROBES and row.better else None,
}
_WRITERS: dict[type[Row], Any] = {SweepRow: _sweep, LinkRow: _links, OverlapRow: _overlap, ProbeRow: _probe}
