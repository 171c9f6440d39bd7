"""Finds the rows that a check of links, overlap or probes asks for."""

import math
from collections.abc import Iterator, Sequence

from ccbench.analysis.evidence import Evidence, Part
from ccbench.analysis.links.schedule import MOST_RANKS_IN_FULL
from ccbench.analysis.links.verdict import judge
from ccbench.analysis.series import figure_of
from ccbench.config import overlap
from ccbench.config.links import CROSS, PATHS, RAIL, SCALEUP, SCOPES, LinkSettings
from ccbench.config.overlap import OverlapSettings
from ccbench.config.probe import ProbeSettings, planned_cases
from ccbench.config.suite import Check
from ccbench.config.units import format_size
from ccbench.results.records import LinkRow, OverlapRow, ProbeRow, Row
from ccbench.text import some


def _probes(check: Check, parts: Sequence[Part]) -> Evidence:
    """Each host's devices from the latest run that probed them, where runs took one host at a time."""
    evidence, absent = Evidence(), []
    for case in planned_cases(check.settings.of(ProbeSettings)):
        devices: list[list[Row]] = []
        seen: set[str] = set()
        for part in parts:
            series = (
                points
                for row, points in part.series
                if isinstance(row, ProbeRow) and (row.probe, row.case) == (case.probe, case.name)
            )
            found = [rows for points in series for rows in points.values()]
            hosts = {getattr(rows[0], "host", "") for rows in found}
            if found and not part.env_mismatch(check) and (not seen or (len(hosts) == 1 and not hosts & seen)):
                devices += found
                evidence.parts[part] = None
                seen |= hosts
                if len(hosts) > 1:
                    break
        if devices:
            evidence.measurements.append(devices)
        else:
            absent.append(f"{case.probe} {case.name}")
    evidence.gaps += [f"no {some(absent, 3)}"] if absent else []
    return evidence


def _overlaps(check: Check, parts: Sequence[Part]) -> Evidence:
    options, evidence = check.settings.of(OverlapSettings), Evidence()
    offers = [
        (part, rows)
        for part in parts
        if not part.env_mismatch(check)
        for row, points in part.series
        if isinstance(row, OverlapRow)
        for rows in points.values()
    ]
    on_cpu = bool(offers) and getattr(offers[0][1][0], "device", "") == "cpu"
    for case in overlap.planned_cases(options, on_cpu):
        if found := next(((part, rows) for part, rows in offers if _is_case(rows[0], case, options)), None):
            evidence.parts[found[0]] = None
            evidence.measurements.append([found[1]])
        else:
            evidence.gaps.append(f"no {case}" + (f" in {options.chunks} chunks" if options.chunks else ""))
    return evidence


def _is_case(row: Row, case: overlap.Case, options: OverlapSettings) -> bool:
    if not isinstance(row, OverlapRow) or overlap.Case(row.pattern, row.dtype, row.m, row.k, row.n) != case:
        return False
    return not options.chunks or row.chunks in (None, *overlap.chunk_counts(options, case, row.nranks or 1))


def _links(check: Check, parts: Sequence[Part]) -> Evidence:
    """The latest scan, judged anew under this check's limits."""
    options = check.settings.of(LinkSettings)
    for part in parts:
        scan = [row for row in part.rows if isinstance(row, LinkRow) and options.size in (None, row.size_bytes)]
        if not (rows := [row for row in scan if row.path in options.paths]) or part.env_mismatch(check):
            continue
        verdict = judge(rows, options)
        evidence = Evidence([[[row] for row in verdict.rows]], {part: None}, findings=list(verdict.findings))
        evidence.gaps += _unscanned(options, part, scan)
        for limit, paths in (("scaleup_bw", {SCALEUP}), ("scaleout_bw", {RAIL, CROSS})):
            if getattr(options, limit) and not any(row.path in paths for row in rows):
                evidence.gaps.append(f"no pair of ranks that {limit} applies to")
        for pairs in verdict.classes:
            # A pair below the floor that is not slow was held to others that are as slow by design.
            own = (row for row in verdict.rows if row.path == pairs.path and figure_of(row))
            measured = [row for row in own if row.status == "slow" or (row.bw_GBps or 0) >= pairs.floor_GBps]
            if measured and pairs.floor_GBps:
                slowest = min(measured, key=lambda row: row.bw_GBps or 0)
                evidence.floors.append((slowest, slowest.bw_GBps or 0, pairs.floor_GBps))
        return evidence
    return Evidence(gaps=["no link" + (f" at {format_size(options.size)}" if options.size else "")])


def _unscanned(options: LinkSettings, part: Part, scan: list[LinkRow]) -> Iterator[str]:
    """A narrower scan, or a sample, does not stand for the one that the check asks for."""
    scope = part.settings.get("scope", "all").lower().split(",")
    if not options.paths <= {path for name in scope for path in SCOPES.get(name.strip(), ())}:
        yield f"the scan covered only the scope {','.join(scope)}"
    if (rounds := part.settings.get("rounds", "")).isdecimal() and int(rounds) < (options.rounds or math.inf):
        yield f"the scan sampled only {rounds} partners for each rank"
    nranks = part.stored.run.nranks or 1 + max(max(row.src_rank, row.dst_rank) for row in scan)
    every_pair = not options.rounds and options.paths == set(PATHS) and nranks <= MOST_RANKS_IN_FULL
    if every_pair and (pairs := len({(row.src_rank, row.dst_rank) for row in scan})) < nranks * (nranks - 1):
        yield f"the scan has {pairs} of {nranks * (nranks - 1)} pairs"


GATHER = {"links": _links, "overlap": _overlaps, "probe": _probes}
