"""A scan on the page: the heat map of its pairs, each host against the limit, and pairs against time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import median
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from ccbench.benchmarks.links.assess import settings_for
from ccbench.benchmarks.links.diagnosis import STALL, classes_of
from ccbench.benchmarks.links.row import LinkRow, LinkSample
from ccbench.benchmarks.links.settings import PATHS, limit_key
from ccbench.core.text import joined
from ccbench.core.topology import Pair
from ccbench.results.records import FINE
from ccbench.results.stored import Curve, StoredRun
from ccbench.verdict.stated_limit import StatedLimit, stated_limit
from ccbench.views.chart import (
    COLOURS,
    MOST_BARS,
    MOST_CHARTS,
    MOST_LABELS,
    SECONDS_A_DAY,
    SLOW_COLOUR,
    UNSTEADY_COLOUR,
    WIDTH_IN,
    Chart,
    bar_figure,
    date_axis,
    day_of,
    draw_bars,
    draw_levels,
    label,
    levels_note,
    svg_of,
    tidy,
)

MOST_CELLS = 512  # along a side of the heat map
_MOST_WITH_FIGURES = 16  # cells along a side, up to which each has its rate written in it
_MOMENTS = 240  # along the time axis
_SECTION = "Links"
_STATES = {
    "not measured": "#ffffff",
    "fine": "#b7d7ea",
    "slow at times, or undecided": UNSTEADY_COLOUR,
    "slow": SLOW_COLOUR,
    "failed, or carried wrong data": "#1c1c1c",
}
"""What a cell can be, and its colour. Where a cell has several pairs, the state that is listed last wins."""
_UNMEASURED, _FINE, _UNSTEADY, _SLOW, _FAILED = range(len(_STATES))
_PALETTE = np.array([to_rgb(colour) for colour in _STATES.values()])


def charts(curves: Sequence[Curve[LinkRow]]) -> Iterator[Chart]:
    scans: dict[tuple[int, str], list[Curve[LinkRow]]] = defaultdict(list)
    for curve in curves:
        scans[id(curve.stored), curve.rows[0].stage].append(curve)
    latest = {run: place for place, (run, _) in enumerate(scans)}
    ordered = (scans[key] for key in sorted(scans, key=lambda key: -latest[key[0]]))
    return islice((chart for scan in ordered for chart in _charts_of(scan)), MOST_CHARTS)


def _charts_of(curves: list[Curve[LinkRow]]) -> Iterator[Chart]:
    rows = [row for curve in curves for same in curve.points for row in same if row.status != "unsupported"]
    if rows:
        scan = _Scan(curves[0].stored, joined(curves[0].run_name, rows[0].stage), rows)
        yield scan.heat_map()
        yield from scan.time_line()
        yield from (scan.host_bars(path) for path in scan.classes)


def _legend(states: np.ndarray) -> list[tuple[str, str]]:
    return [(colour, name) for state, (name, colour) in enumerate(_STATES.items()) if (states == state).any()]


class _Scan:
    def __init__(self, stored: StoredRun, name: str, rows: list[LinkRow]) -> None:
        self._stored, self._name, self._rows = stored, name, rows
        self.classes = classes_of(rows, settings_for(stored, rows))
        self._hosts = {row.src_rank: row.src_host for row in rows} | {row.dst_rank: row.dst_host for row in rows}
        self._one_rank_each = len(set(filter(None, self._hosts.values()))) == len(self._hosts)

    def _title(self, text: str) -> str:
        return joined(self._name, text, by=": ")

    def _end(self, rank: int) -> str:
        return self._hosts[rank] if self._one_rank_each else joined(self._hosts[rank], f"rank {rank}", by=" ")

    def _limit(self, path: str) -> StatedLimit:
        """The rate under which a pair is slow, with the unit in which the suite wrote it."""
        written = self._stored.written_check(self._rows[0].stage)
        return stated_limit(limit_key(path), self.classes[path].floor_GBps, "GB/s", written)

    def _state(self, row: LinkRow) -> int:
        if row.status in FINE:
            return _FINE
        if row.status == "inconclusive":
            return _UNSTEADY
        if row.status != "slow":
            return _FAILED
        return _UNSTEADY if 0 < (row.slow_share_pct or 0) < 100 else _SLOW

    def heat_map(self) -> Chart:
        """Coloured by the verdict on each pair. By rate, every network pair would look slow beside NVLink."""
        hosts = self._hosts
        by_host = len(hosts) > 2 * MOST_LABELS and all(hosts.values()) and len(set(hosts.values())) > 1
        names = {rank: hosts[rank] if by_host else self._end(rank) for rank in sorted(hosts)}
        places = {name: place for place, name in enumerate(dict.fromkeys(names.values()))}
        together = (len(places) - 1) // MOST_CELLS + 1
        cell = {rank: places[name] // together for rank, name in names.items()}
        side = max(cell.values()) + 1
        states = np.zeros((side, side), int)
        at = [cell[row.src_rank] for row in self._rows], [cell[row.dst_rank] for row in self._rows]
        np.maximum.at(states, at, [self._state(row) for row in self._rows])

        figure = Figure(figsize=(WIDTH_IN, min(7.5, 1.7 + 0.33 * side)), layout="constrained")
        axes = figure.add_subplot()
        axes.imshow(_PALETTE[states], interpolation="none", aspect="auto" if side <= _MOST_WITH_FIGURES else "equal")
        axes.set(xlabel="to", ylabel="from")
        ticks = range(0, side, (side - 1) // MOST_LABELS + 1)
        labels = [label(name, 24) for name in list(places)[:: together * ticks.step]]
        axes.set_xticks(ticks, labels, rotation=90 if sum(map(len, labels)) > 80 else 0)
        axes.set_yticks(ticks, labels)
        notes = [self._coverage()]
        if side < len(hosts):
            notes.append(f"A cell has the worst verdict among the pairs of its {'hosts' if by_host else 'ranks'}.")
        if side <= 2 * MOST_LABELS:
            edges = np.arange(1, side) - 0.5
            axes.hlines(edges, -0.5, side - 0.5, color="white", linewidth=1)
            axes.vlines(edges, -0.5, side - 0.5, color="white", linewidth=1)
        elif 0 < len(bad := np.argwhere(states > _FINE)) <= 8 * side:
            axes.scatter(bad[:, 1], bad[:, 0], s=16, c=_PALETTE[states[tuple(bad.T)]], marker="s", rasterized=True)
            notes.append("Cells that are not fine are drawn larger.")
        if side == len(hosts) <= _MOST_WITH_FIGURES and self.classes:
            notes.append(self._write_figures(axes, cell, states))
        return Chart(_SECTION, self._title("each pair"), svg_of(figure), _legend(states), joined(*notes, by=" "))

    def _coverage(self) -> str:
        measured, ranks = len({(row.src_rank, row.dst_rank) for row in self._rows}), len(self._hosts)
        possible = ranks * (ranks - 1)
        return f"{measured:,} of the {possible:,} ordered pairs were measured." if measured < possible else ""

    def _write_figures(self, axes: Any, cell: dict[int, int], states: np.ndarray) -> str:
        unit = self._limit(list(self.classes)[-1])
        slowest_last = sorted((row for row in self._rows if row.has_speed), key=lambda row: -(row.bw_GBps or 0))
        for (source, target), row in {(cell[r.src_rank], cell[r.dst_rank]): r for r in slowest_last}.items():
            ink = "white" if states[source, target] >= _SLOW else "black"
            rates = [row.bw_GBps, row.worst_GBps if states[source, target] == _UNSTEADY else None]
            rounded = (float(f"{rate / unit.scale:.3g}") for rate in rates if rate)
            axes.text(target, source, "\n".join(f"{rate:g}" for rate in rounded), ha="center", va="center", color=ink)
        second = "; a second one is its slowest block" if (states == _UNSTEADY).any() else ""
        return f"A figure is the median of the pair's measurements in its round, in {unit.unit}{second}."

    def host_bars(self, path: str) -> Chart:
        rows, limit = [row for row in self._rows if row.path == path and row.has_speed], self._limit(path)
        ways: dict[tuple[str, bool], list[LinkRow]] = defaultdict(list)
        for row in rows:
            ways[row.src_host or self._end(row.src_rank), True].append(row)
            ways[row.dst_host or self._end(row.dst_rank), False].append(row)
        rates: dict[str, float] = {}
        for (host, _), own in ways.items():
            rates[host] = min(rates.get(host, np.inf), median(row.bw_GBps or 0 for row in own) / limit.scale)
        blamed = {h for f in self._stored.findings if f.exit_code and f.stage == rows[0].stage for h in f.hosts}
        ranked = sorted(rates, key=lambda host: (host not in blamed, rates[host]))
        shown = ranked if len(ranked) <= MOST_BARS else ranked[: MOST_BARS - 1] + ranked[-1:]

        figure = bar_figure(len(shown))
        axes = figure.add_subplot()
        colours = [SLOW_COLOUR if host in blamed else COLOURS[0] for host in shown]
        draw_bars(axes, [rates[host] for host in shown], colours, shown)
        nominal = median([row.nominal_GBps for row in rows if row.nominal_GBps] or [0]) / limit.scale
        floor = None if rows[0].shared_device else limit.required / limit.scale
        off_scale = draw_levels(axes, max(rates.values()), floor, nominal, along_x=True)
        axes.set_xlabel(limit.unit)
        pairs = self.classes[path]
        note = joined(
            "A bar is the median of a host's pairs, sending or receiving, whichever is slower.",
            "Red: the scan blames the host." if blamed.intersection(shown) else "",
            f"Dashed: {1 - pairs.floor_GBps / pairs.level_GBps:.0%} under the best level."
            if floor and not pairs.limit_GBps
            else "",
            levels_note(
                floor and pairs.limit_GBps,
                f"the nominal rate, {nominal:.6g} {limit.unit}" if nominal else "",
                off_scale,
            ),
            f"Of {len(ranked)}, the {MOST_BARS - 1} worst and the fastest." if len(shown) < len(ranked) else "",
            by=" ",
        )
        return Chart(_SECTION, self._title(f"each host, {PATHS[path]}"), svg_of(figure), note=note)

    def _moments(self) -> Iterator[tuple[Pair, float, float, bool]]:
        """Each measurement: its pair, its start and end as days, and whether it was slow.

        A row itself has the first and last of its slow times, which is all that a CSV holds.
        """
        rows = {(row.src_rank, row.dst_rank): row for row in self._rows if row.path in self.classes}
        for sample in self._samples():
            row, day = rows.get((sample.src_rank, sample.dst_rank)), day_of(sample.worst_at or sample.started_at)
            if row and day and (rate := sample.bw_GBps):
                times = sample.samples_us or (1.0,)
                stall = max(times) / (median(times) or 1)
                is_slow = self.classes[row.path].is_bad(row, rate / stall if stall >= STALL else rate)
                yield (row.src_rank, row.dst_rank), day, day + median(times) / 1e6 / SECONDS_A_DAY, is_slow
        for pair, row in rows.items():
            yield from ((pair, day, day, True) for day in map(day_of, row.slow_at.split()) if day)

    def _samples(self) -> list[LinkSample]:
        stage = self._rows[0].stage
        return [one for one in self._stored.samples if isinstance(one, LinkSample) and one.stage == stage]

    def time_line(self) -> Iterator[Chart]:
        """Where some pair was slow at times. A host's flapping shows as rows, a fault of the fabric as columns."""
        unsteady = [row for row in self._rows if self._state(row) == _UNSTEADY and row.times_slow]
        if not unsteady or not (moments := list(self._moments())):
            return
        ranked = sorted(self._rows, key=lambda row: (self._state(row) != _UNSTEADY, -row.times_slow))
        named = ranked if len(ranked) <= MOST_LABELS else [row for row in ranked[: MOST_LABELS - 1] if row.times_slow]
        line_of = {pair: line for line, pair in enumerate(sorted({(row.src_rank, row.dst_rank) for row in named}))}
        names = [f"{label(self._end(src), 24)} to {label(self._end(dst), 24)}" for src, dst in line_of]
        names += [f"{len(ranked) - len(named):,} other pairs"] if len(named) < len(ranked) else []
        first = min(start for _, start, _, _ in moments) - 1 / SECONDS_A_DAY
        last = max(end for _, _, end, _ in moments) + 1 / SECONDS_A_DAY
        states = np.zeros((len(names), _MOMENTS), int)
        for pair, start, end, is_slow in moments:
            left, right = (int(_MOMENTS * (day - first) / (last - first)) for day in (start, end))
            marked = states[line_of.get(pair, -1), left : max(right + 1, left + 2)]
            np.maximum(marked, _SLOW if is_slow else _FINE, out=marked)

        figure = Figure(figsize=(WIDTH_IN, 0.9 + 0.2 * len(names)), layout="constrained")
        axes = figure.add_subplot()
        axes.imshow(_PALETTE[states], interpolation="none", aspect="auto", extent=(first, last, len(names) - 0.5, -0.5))
        axes.hlines(np.arange(1, len(names)) - 0.5, first, last, color="#e8e8e8", linewidth=1)
        axes.set_yticks(range(len(names)), names)
        date_axis(axes, "time")
        tidy(axes)
        axes.grid(False)
        drawn, taken = len(self._samples()), sum(row.times_loaded for row in self._rows)
        note = joined(
            "A mark is one measurement, at its slowest block. Where marks meet, the slow one is drawn.",
            f"Only {drawn:,} of {taken:,} are here, and each pair's first and last slow times."
            if drawn < taken
            else "",
            by=" ",
        )
        yield Chart(_SECTION, self._title("pairs against time"), svg_of(figure), _legend(states), note)
