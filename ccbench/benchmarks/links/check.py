"""A scan as a suite's check: which stored rows satisfy it, and how --from-baseline writes one."""

import math
from collections.abc import Iterator
from typing import Any

from ccbench.benchmarks.benchmark import rounded_limit, without_empty
from ccbench.benchmarks.links.causes import ranks_of
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.schedule import MOST_RANKS_IN_FULL
from ccbench.benchmarks.links.settings import MARGIN_PCT, PATHS, SCOPES, LinkSettings, limit_key
from ccbench.benchmarks.matched_rows import MatchedRows, Selection, StageRows
from ccbench.core.text import joined
from ccbench.core.units import format_size

_LIMIT_KEYS = ("scaleup_bw", "scaleout_bw")


def select(plan: LinksPlan, stage: StageRows) -> Selection:
    options = plan.options
    wanted = "link", format_size(options.size) if options.size else ""
    scan = [row for row in stage.rows if isinstance(row, LinkRow) and options.size in (None, row.size_bytes)]
    if not (rows := [row for row in scan if row.path in options.paths]):
        return Selection([wanted])
    lacks = list(_unscanned(options, stage, scan))
    for key in _LIMIT_KEYS:
        if plan.settings.values[key] and not any(limit_key(row.path) == key for row in rows):
            lacks.append(f"no pair of ranks that {key} applies to")
    ranks = len(ranks_of(rows))
    return Selection([wanted], [MatchedRows(wanted, rows, ranks, ranks, joined(*lacks, by="; "), is_whole_run=True)])


def _unscanned(options: LinkSettings, stage: StageRows, scan: list[LinkRow]) -> Iterator[str]:
    """A narrower scan, or a sample, does not stand for the one that the check asks for."""
    scope = stage.settings.get("scope", "all").lower().split(",")
    if not options.paths <= {path for name in scope for path in SCOPES.get(name.strip(), ())}:
        yield f"the scan covered only the scope {','.join(scope)}"
    if (rounds := stage.settings.get("rounds", "")).isdecimal() and int(rounds) < (options.rounds or math.inf):
        yield f"the scan sampled only {rounds} partners for each rank"
    if (lasted_s := scan[0].elapsed_s or 0) < (options.duration or 0):
        yield f"the scan lasted {lasted_s:.0f} s of the {options.duration:g} s that the check asks for"
    nranks = stage.stored.run.nranks or 1 + max(max(row.src_rank, row.dst_rank) for row in scan)
    every_pair = not options.rounds and options.paths == set(PATHS) and nranks <= MOST_RANKS_IN_FULL
    if every_pair and (pairs := len({(row.src_rank, row.dst_rank) for row in scan})) < nranks * (nranks - 1):
        yield f"the scan has {pairs} of {nranks * (nranks - 1)} pairs"


def baseline_check(rows: list[LinkRow], stage: StageRows, slack: float) -> tuple[str, dict[str, Any]]:
    own: dict[str, Any] = {
        "size": format_size(rows[0].size_bytes or 0),
        "scope": stage.settings.get("scope"),
        "rounds": stage.settings.get("rounds"),
        "topology": stage.settings.get("topology"),
        "load": rows[0].load,
    }
    if (ratio := stage.settings.get("oversubscription")) != "1":
        own["oversubscription"] = ratio
    own["check"] = False if any(row.status == "unchecked" for row in rows) else None
    for key in _LIMIT_KEYS:
        if speeds := [row.bw_GBps or 0 for row in rows if limit_key(row.path) == key]:
            own[key] = rounded_limit(min(speeds) * (1 - slack) / (1 - MARGIN_PCT / 100))  # the scan has a margin
    return f"every link at {own['size']}" + (" under load" if own["load"] else ""), {"links": without_empty(own)}
