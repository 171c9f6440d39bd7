"""The terminal's view of `ccbench links`: the matrix, each class in a line, and the verdict."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

from tabulate import tabulate

from ccbench.benchmarks.links.assess import settings_for
from ccbench.benchmarks.links.diagnosis import PairClass, classes_of
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.rate_units import RateUnit, rate_unit
from ccbench.benchmarks.links.row import LinkRow, LinkSample
from ccbench.benchmarks.links.settings import PATHS, RAIL, SCALEUP, LinkSettings
from ccbench.core.errors import Finding, Topic
from ccbench.core.text import figure, joined, printable
from ccbench.core.width import fits
from ccbench.results.records import FINE, Outcome, Record, Run
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import GRAVITY
from ccbench.views.grid import narrowed_table
from ccbench.views.terminal import Bar, Terminal, show

MOST_LINES = 20  # of the matrix
_MARKS = {"*": "slow", "~": "slow at times"}


class LinksView(Terminal[LinkRow]):
    def __init__(self, plan: LinksPlan) -> None:
        super().__init__(LinkRow)
        self._options, self._written = plan.options, plan.settings.written()
        self._samples = 0
        self._rows: list[LinkRow] = []

    def __call__(self, record: Record) -> None:
        if isinstance(record, LinkSample):
            self._samples += 1
            self._show_progress()
        elif isinstance(record, Finding) and record.topic in (Topic.NOTE, Topic.PROGRESS):
            self.bar.print(f"# {printable(record.text)}")
        else:
            super().__call__(record)

    def _show_progress(self) -> None:
        self.bar.reach(time.monotonic() - self._began_s if self._options.duration else self._samples)

    def begin(self, run: Run) -> None:
        duration_s = self._options.duration
        self.bar = Bar(duration_s, "s") if duration_s else Bar(run.rows_planned, "pairs")
        self._began_s = time.monotonic()

    def show(self, row: LinkRow) -> None:
        self._rows.append(row)

    def end(self, outcome: Outcome) -> None:
        if rows := self._rows:
            limits = settings_for(StoredRun(run=self.run), rows)
            units = {path: rate_unit(path, limits, self._written) for path in PATHS}
            matrix_unit = units[RAIL if limits.scaleout_bw else SCALEUP]
            show("", joined(matrix(rows, matrix_unit), class_table(rows, limits, units), by="\n\n"), "")
        super().end(outcome)


def matrix(rows: Sequence[LinkRow], unit: RateUnit) -> str:
    """A line for each sender and a column for each receiver: ranks if they are few, and else hosts.

    Where not all fit, those with the most bad pairs are kept.
    """
    hosts = {row.src_rank: row.src_host for row in rows} | {row.dst_rank: row.dst_host for row in rows}
    by_host = len(hosts) > MOST_LINES and len(set(hosts.values())) > 1
    first_rank = {host: rank for rank, host in sorted(hosts.items(), reverse=True)}
    shown_as = {rank: first_rank[host] if by_host else rank for rank, host in hosts.items()}
    pairs, bad_pairs = defaultdict(list), Counter[int]()
    for row in rows:
        ends = shown_as[row.src_rank], shown_as[row.dst_rank]
        pairs[ends].append(row)
        if row.status not in FINE:
            bad_pairs.update(ends)
    worst_first = sorted(set(shown_as.values()), key=lambda end: (-bad_pairs[end], end))
    senders = sorted(worst_first[:MOST_LINES])
    numbers = {end: str(place if by_host else end) for place, end in enumerate(senders)}
    cells = {(src, dst): _cell(pairs.get((src, dst), ()), unit) for src in senders for dst in senders}

    for count in range(len(senders), 0, -1):
        receivers = sorted(worst_first[:count])
        lines = [[numbers[src], printable(hosts[src]), *(cells[src, dst] for dst in receivers)] for src in senders]
        headings, aligns = ["", "", *map(numbers.get, receivers)], ["right", "left", *["right"] * count]
        table = tabulate(lines, headings, "plain", colalign=aligns, disable_numparse=True)
        if fits(table):
            break

    noun = "host" if by_host else "rank"
    title = f"{unit.name} from each {noun} (down) to each {noun} (across)"
    has_several_pairs_in_a_cell = by_host and len(first_rank) < len(hosts)
    if has_several_pairs_in_a_cell:
        title += ", for their worst pair"
    notes = [f"{mark} {meaning}" for mark, meaning in _MARKS.items() if any(mark in cell for cell in cells.values())]
    if len(receivers) < len(worst_first):
        notes.append(
            f"{len(senders)} senders and {len(receivers)} receivers of {len(worst_first)}, the worst among them"
        )
    return joined(title, table, joined(*notes, by="; "), by="\n")


def _cell(rows: Sequence[LinkRow], unit: RateUnit) -> str:
    if not rows:
        return "-"
    worst = min(rows, key=lambda row: (GRAVITY.index("ok" if row.status in FINE else row.status), row.bw_GBps or 0))
    if worst.status in ("wrong", "failed"):
        return worst.status.upper()
    rate = unit.number(worst.bw_GBps)
    if worst.status == "inconclusive" or 0 < (worst.slow_share_pct or 0) < 100:
        return f"~{rate}"
    return f"*{rate}" if worst.status == "slow" else rate


def _figures(pairs: PairClass, rows: Sequence[LinkRow], unit: RateUnit) -> dict[str, str]:
    """`rows` are those of the class that cross the same number of switches."""
    timed = [row for row in rows if row.has_speed]
    best = max(map(pairs.due_GBps, timed), default=pairs.level_GBps)
    nominal = median([row.nominal_GBps for row in rows if row.nominal_GBps] or [0]) or None
    latency = median([row.latency_us for row in rows if row.latency_us] or [0]) or None
    floor = None if rows[0].shared_device else pairs.floor_GBps * best / pairs.level_GBps
    return {
        "pairs": str(len(rows)),
        "unit": unit.name,
        "best": unit.number(best),
        "slowest": unit.number(min((row.bw_GBps or 0 for row in timed), default=None)),
        "slow under": unit.number(floor),
        "nominal": unit.number(nominal),
        "reached": f"{best / nominal:.1%}" if nominal else "-",
        "latency us": figure(latency),
    }


def class_table(rows: Sequence[LinkRow], limits: LinkSettings, units: Mapping[str, RateUnit]) -> str:
    """A line for each class of pairs; with a topology, for each distance in it."""
    lines = []
    for path, pairs in classes_of(rows, limits).items():
        by_distance = defaultdict(list)
        for row in rows:
            if row.path == path:
                by_distance[row.switches or 0].append(row)
        for switches, own in sorted(by_distance.items()):
            distance = f"{switches} {'switches' if switches > 1 else 'switch'}" if switches else ""
            lines.append({"class": joined(PATHS[path], distance), **_figures(pairs, own, units[path])})
    if not lines:
        return ""
    columns = {heading: [line[heading] for line in lines] for heading in lines[0]}
    columns = {heading: cells for heading, cells in columns.items() if set(cells) != {"-"}}
    return narrowed_table(columns, ("reached", "pairs", "nominal", "latency us"))
