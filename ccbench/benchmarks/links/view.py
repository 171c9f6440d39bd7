"""The terminal's view of `ccbench links`: the matrix, each class in a line, and the verdict."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median

from tabulate import tabulate

from ccbench.benchmarks.links.assess import settings_for
from ccbench.benchmarks.links.diagnosis import PairClass, classes_of
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import LinkRow, LinkSample
from ccbench.benchmarks.links.settings import PATHS
from ccbench.core.errors import Finding, Topic
from ccbench.core.text import figure, joined, printable
from ccbench.results.records import FINE, Outcome, Record, Run
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import GRAVITY
from ccbench.views.grid import plain_table
from ccbench.views.terminal import Bar, Terminal

MOST_COLUMNS = 20


class LinksView(Terminal[LinkRow]):
    def __init__(self, plan: LinksPlan) -> None:
        super().__init__(LinkRow)
        self._options = plan.options
        self._samples = 0
        self._rows: list[LinkRow] = []

    def __call__(self, record: Record) -> None:
        if isinstance(record, LinkSample):
            self._samples += 1
            self.bar.reach(time.monotonic() - self._began_s if self._options.duration else self._samples)
        elif isinstance(record, Finding) and record.topic in (Topic.NOTE, Topic.PROGRESS):
            self.bar.print(f"# {printable(record.text)}")
        else:
            super().__call__(record)

    def begin(self, run: Run) -> None:
        duration_s = self._options.duration
        self.bar = Bar(duration_s, "s") if duration_s else Bar(run.rows_planned, "pairs")
        self._began_s = time.monotonic()

    def show(self, row: LinkRow) -> None:
        self._rows.append(row)

    def end(self, outcome: Outcome) -> None:
        if self._rows:
            print("", joined(matrix(self._rows), classes(self.run, self._rows), by="\n\n"), "", sep="\n")
        super().end(outcome)


def matrix(rows: Sequence[LinkRow]) -> str:
    """By rank where that fits, else by host, and then of those with the most bad pairs."""
    hosts = {row.src_rank: row.src_host for row in rows} | {row.dst_rank: row.dst_host for row in rows}
    by_host = len(hosts) > MOST_COLUMNS and len(set(hosts.values())) > 1
    first = {host: rank for rank, host in sorted(hosts.items(), reverse=True)}
    unit = {rank: first[host] if by_host else rank for rank, host in hosts.items()}
    cells, trouble = defaultdict(list), Counter[int]()
    for row in rows:
        cells[ends := (unit[row.src_rank], unit[row.dst_rank])].append(row)
        trouble.update(ends if row.status not in FINE else ())
    units = sorted(set(unit.values()))
    shown = sorted(sorted(units, key=lambda one: -trouble[one])[:MOST_COLUMNS])
    sides = "host (down) to each (across), the worst pair" if by_host else "rank (down) to each (across)"
    title = f"GB/s from each {sides}; * is slow, ~ was slow at times"
    if len(shown) < len(units):
        title += f"; {len(shown)} of {len(units)} are shown, the worst among them"
    numbers = [str(place if by_host else one) for place, one in enumerate(shown)]
    lines = [
        [number, printable(hosts[src]), *(_cell(cells.get((src, dst), ())) for dst in shown)]
        for number, src in zip(numbers, shown, strict=True)
    ]
    aligns = ["right", "left", *["right"] * len(shown)]
    return f"{title}\n" + tabulate(lines, ["", "", *numbers], "plain", colalign=aligns, disable_numparse=True)


def _cell(rows: Sequence[LinkRow]) -> str:
    if not rows:
        return "-"
    worst = min(rows, key=lambda row: (GRAVITY.index("ok" if row.status in FINE else row.status), row.bw_GBps or 0))
    if worst.status in ("wrong", "failed"):
        return worst.status.upper()
    at_times = worst.status == "inconclusive" or 0 < (worst.slow_share_pct or 0) < 100
    mark = "~" if at_times else "*" if worst.status == "slow" else ""
    return mark + figure(worst.bw_GBps)


def _figures(pairs: PairClass, rows: Sequence[LinkRow]) -> list[str]:
    """Of those rows of a class that cross as many switches."""
    timed = [row for row in rows if row.has_speed]
    level = max(map(pairs.due_GBps, timed), default=pairs.level_GBps)
    nominal = median([row.nominal_GBps for row in rows if row.nominal_GBps] or [0]) or None
    latency = median([row.latency_us for row in rows if row.latency_us] or [0]) or None
    floor = None if rows[0].shared_device else pairs.floor_GBps * level / pairs.level_GBps
    rates = map(figure, (level, min((row.bw_GBps or 0 for row in timed), default=None), floor, nominal))
    return [*rates, f"{level / nominal:.1%}" if nominal else "-", figure(latency)]


def classes(run: Run, rows: Sequence[LinkRow]) -> str:
    lines = []
    for path, pairs in classes_of(rows, settings_for(StoredRun(run=run), rows)).items():
        by_distance = defaultdict(list)
        for row in rows:
            if row.path == path:
                by_distance[row.switches or 0].append(row)
        for switches, own in sorted(by_distance.items()):
            name = f"{PATHS[path]}, {switches} {'switches' if switches > 1 else 'switch'}" if switches else PATHS[path]
            lines.append([name, str(len(own)), *_figures(pairs, own)])
    titles = ["class", "pairs", "best level GB/s", "lowest", "slow under", "nominal", "reached", "latency us"]
    return plain_table(lines, titles) if lines else ""
