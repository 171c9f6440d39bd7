"""Holds runs that no suite judged to their equals: the same test and size, on as many ranks and hosts of one model.

The standard is that of `verdict.equals`, the best level. Four groups at

    182  180  121  181   GB/s

have the level 181, and the third is slow at 67% of it. Small sizes get a margin, for a longer path.
A year of runs has millions of figures, so those of groups that measured the same classes are held as one matrix.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccbench.verdict.assessment import Assessment, Symptom, held_to_each_other
from ccbench.verdict.equals import Costs, Standard
from ccbench.verdict.fleet.summary import FigureClass, GroupFigures, RunSummary

TOLERANCE_PCT = 15.0  # as in `links`
PATH_MARGIN_US = 200.0  # that a longer path may add to a collective; at most as much again as the best level takes
HELD_TO_EQUALS = "held to its equals"
SLOW, BORDERLINE = "slow_group", "borderline_group"  # topics. Only the first is slow enough to accuse its hosts
_RUNS_AGAINST_A_FLUKE = 10
_COST_DIGITS = 3


@dataclass
class _Table:
    """Groups that measured the same classes: a line for each group, and a column for each class."""

    classes: tuple[FigureClass, ...]
    groups: list[tuple[RunSummary, GroupFigures]]

    def __post_init__(self) -> None:
        packed = b"".join(group.costs.tobytes() for _, group in self.groups)
        self.costs: NDArray[np.float64] = np.frombuffer(packed).reshape(len(self.groups), -1)
        self.runs_of_host = Counter(chain.from_iterable(group.hosts for _, group in self.groups))
        self.shared_hosts = {host for host, runs in self.runs_of_host.items() if runs == len(self.groups)}


class _Level(NamedTuple):
    standard: Standard
    is_compared: bool  # groups that all share a host may all be as slow as that host
    fastest: RunSummary


def held_to_equals(runs: Sequence[RunSummary]) -> list[RunSummary]:
    """The same runs, with what their equals show of them."""
    alike = defaultdict(list)
    for run in runs:
        for group in run.figures:
            alike[id(group.classes)].append((run, group))
    # Comparing the classes once for each group would take longer than all the rest.
    by_classes: dict[tuple[FigureClass, ...], list[tuple[RunSummary, GroupFigures]]] = defaultdict(list)
    for groups in alike.values():
        by_classes[groups[0][1].classes] += groups
    tables = [_Table(classes, groups) for classes, groups in by_classes.items()]
    levels = _levels(tables)

    faults = defaultdict(list)
    uncompared, borderline = (defaultdict[RunSummary, list[str]](list) for _ in range(2))
    for table in tables:
        own = [levels[figure_class] for figure_class in table.classes]
        for line, fault in _slow_groups(table, own):
            faults[table.groups[line][0]].append(fault)
        for run, group in (table.groups[line] for line in _borderline(table, own)):
            borderline[run] += group.hosts
        for run, group in table.groups if not any(level.is_compared for level in own) else ():
            uncompared[run] += group.hosts
    for run, fault in _behind_other_runs(runs):
        faults[run].append(fault)

    def judged(run: RunSummary) -> RunSummary:
        if not run.figures:
            return replace(run, faults=(*run.faults, *faults[run])) if run in faults else run
        without_figures = set(run.hosts).difference(*(group.hosts for group in run.figures))
        return replace(
            run,
            faults=(*run.faults, *faults.get(run, ())),
            held_to=HELD_TO_EQUALS,
            figures=(),
            uncompared=frozenset(without_figures.union(uncompared.get(run, ()))) or run.uncompared,
            borderline=frozenset(borderline.get(run, ())) or run.borderline,
        )

    return list(map(judged, runs))


def _levels(tables: Sequence[_Table]) -> dict[FigureClass, _Level]:
    columns = defaultdict(list)
    for table in tables:
        for column, figure_class in enumerate(table.classes):
            columns[figure_class].append((table, table.costs[:, column]))
    return {figure_class: _level(own, len(columns)) for figure_class, own in columns.items()}


def _level(columns: Sequence[tuple[_Table, NDArray[np.float64]]], classes: int) -> _Level:
    tables = list({id(table): table for table, _ in columns}.values())
    best_table, best_column = min(columns, key=lambda own: float(own[1].min()))
    fastest, group = best_table.groups[int(best_column.argmin())]
    costs = np.sort(np.concatenate([column for _, column in columns]))
    # One fast group proves that the others are slow, unless its hosts have often run and were never as fast again.
    often_run = (sum(table.runs_of_host[host] for table in tables) > _RUNS_AGAINST_A_FLUKE for host in group.hosts)
    figures = [costs] if all(often_run) or len(costs) == 1 else [costs[:1], costs[1:]]
    standard = Standard.of(list(map(_counted, figures)), TOLERANCE_PCT, classes=classes)
    margin = math.log1p(min(1.0, PATH_MARGIN_US / math.exp(standard.level)))
    is_compared = not set.intersection(*(table.shared_hosts for table in tables))
    return _Level(replace(standard, margin=margin), is_compared, fastest)


def _counted(costs: NDArray[np.float64]) -> Costs:
    values, counts = np.unique(costs.round(_COST_DIGITS), return_counts=True)
    return Costs(zip(values.tolist(), counts.tolist(), strict=True))


def _largest_sizes(classes: Sequence[FigureClass]) -> NDArray[np.bool_]:
    """The columns that have the largest size of their test."""
    largest = {own.subject: own.size_bytes for own in sorted(classes, key=lambda own: own.size_bytes)}
    return np.array([own.size_bytes == largest[own.subject] for own in classes])


def _slow_groups(table: _Table, levels: Sequence[_Level]) -> Iterator[tuple[int, Symptom]]:
    """One slow figure in the middle of a sweep may be a hiccup. Two confirm each other, and the largest size counts."""
    largest = _largest_sizes(table.classes)
    slow = table.costs > np.array([level.standard.slow_above for level in levels])
    surely_slow = table.costs > np.array([level.standard.surely_bad_above for level in levels])
    is_confirmed, is_sure = ((own.sum(axis=1) > 1) | own[:, largest].any(axis=1) for own in (slow, surely_slow))
    sizes = np.array([own.size_bytes for own in table.classes], dtype=float)
    for line in np.flatnonzero(slow.any(axis=1)).tolist():
        column = int(np.where(slow[line], sizes, -1).argmax())  # the largest of the slow sizes speaks for them
        share = math.exp(levels[column].standard.level - table.costs[line, column])
        text = f"{table.classes[column].name} reaches {share:.0%} of the best level of its equals"
        if 2 * is_confirmed.sum() > len(table.groups):  # the user may doubt the standard
            text += f", as in {levels[column].fastest.source}"
        hosts = table.groups[line][1].hosts
        if is_confirmed[line]:
            yield line, Symptom("slow", SLOW if is_sure[line] else BORDERLINE, text, suspects=hosts)
        else:
            yield line, Symptom("inconclusive", "inconclusive", f"{text}, and no other size is slow", suspects=hosts)


def _borderline(table: _Table, levels: Sequence[_Level]) -> list[int]:
    """The lines that are nearer to slow than to the level, at their largest sizes."""
    beyond_good = table.costs - np.array([level.standard.good_up_to for level in levels])
    return list(np.flatnonzero(beyond_good[:, _largest_sizes(table.classes)].mean(axis=1) > 0))


def _behind_other_runs(runs: Sequence[RunSummary]) -> Iterator[tuple[RunSummary, Symptom]]:
    """A scan without a limit holds its hosts only to each other, so each host's latest one is held to the others."""
    with_levels = [run for run in runs if run.levels and run.is_whole]
    dated = sorted((run for run in with_levels if run.began_s is not None), key=lambda run: run.began_s or 0)
    latest = {(host, *run.levels): run for run in dated for host in run.hosts}
    by_model = defaultdict(list)
    for run in dict.fromkeys([*latest.values(), *(run for run in with_levels if run.began_s is None)]):
        by_model[run.device_name].append(run)
    for own in by_model.values():
        parts = [Assessment(symptoms=run.faults, hosts=run.hosts, levels=run.levels) for run in own]
        for run, part in zip(own, held_to_each_other(parts), strict=True):
            for fault in part.symptoms[len(run.faults) :]:
                yield run, replace(fault, suspects=run.hosts)
