"""Holds runs that no suite judged to their equals: the same test and size, on as many ranks and hosts of one model.

The standard is that of `verdict.equals`, the best level. Four groups at

    182  180  121  181   GB/s

have the level 181, and the third is slow at 67% of it. Small sizes get a margin, for a longer path.
A year of runs has millions of figures, so those of groups that measured the same classes are held as one matrix.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccbench.verdict.assessment import Assessment, Symptom, held_to_each_other
from ccbench.verdict.equals import Costs, Standard
from ccbench.verdict.fleet.summary import HELD_TO_EQUALS, NO_HOSTS, FigureClass, GroupFigures, RunSummary

TOLERANCE_PCT = 15.0  # as in `links`
PATH_MARGIN_US = 200.0  # what a longer path may add to a collective's time; but it may at most double it
SLOW, BORDERLINE = "slow_group", "borderline_group"  # topics. Only SLOW is sure enough to get a host blamed
_RUNS_AGAINST_A_FLUKE = 10
_COST_DIGITS = 3


@dataclass
class _Table:
    """Groups that measured the same classes: a row for each group, and a column for each class."""

    classes: tuple[FigureClass, ...]
    groups: list[tuple[RunSummary, GroupFigures]]

    def __post_init__(self) -> None:
        packed = b"".join(group.costs.tobytes() for _, group in self.groups)
        self.costs: NDArray[np.float64] = np.frombuffer(packed).reshape(len(self.groups), -1)
        self.runs_of_host = Counter(chain.from_iterable(group.hosts for _, group in self.groups))
        self.shared_hosts = {host for host, runs in self.runs_of_host.items() if runs == len(self.groups)}


class _Level(NamedTuple):
    standard: Standard
    is_compared: bool  # false if one host is in all the groups: they may all be as slow as that host
    fastest: RunSummary


def held_to_equals(runs: Sequence[RunSummary]) -> list[RunSummary]:
    """The same runs, with what their equals show of them."""
    tables = _tables(runs)
    levels = _levels(tables)
    faults: dict[RunSummary, list[Symptom]] = defaultdict(list)
    uncompared: dict[RunSummary, list[str]] = defaultdict(list)
    borderline: dict[RunSummary, dict[str, Collection[str]]] = defaultdict(dict)
    for table in tables:
        table_levels = [levels[figure_class] for figure_class in table.classes]
        for row, fault in _slow_groups(table, table_levels):
            run, _ = table.groups[row]
            faults[run].append(fault)
        for row in _borderline(table, table_levels):
            run, group = table.groups[row]
            for host in group.hosts:
                before = borderline[run].get(host)
                borderline[run][host] = set(before).intersection(group.hosts) if before else group.hosts
        if not any(level.is_compared for level in table_levels):
            for run, group in table.groups:
                uncompared[run] += group.hosts
    for run, fault in _behind_other_runs(runs):
        faults[run].append(fault)

    def judged(run: RunSummary) -> RunSummary:
        if not run.figures and run not in faults:
            return run
        without_equal: set[str] = set()
        if run.figures:
            without_equal = set(run.hosts).difference(*(group.hosts for group in run.figures))
            without_equal.update(uncompared.get(run, ()))
        return replace(
            run,
            faults=(*run.faults, *faults.get(run, ())),
            held_to=run.held_to or (HELD_TO_EQUALS if run.figures else ""),
            figures=(),
            uncompared=frozenset(without_equal) or NO_HOSTS,
            borderline=borderline.get(run, {}),
        )

    return list(map(judged, runs))


def _tables(runs: Sequence[RunSummary]) -> list[_Table]:
    # Hashing each group's classes would take longer than all the rest. Most groups share the very same tuple, so they
    # are first gathered by its id.
    by_id = defaultdict(list)
    for run in runs:
        for group in run.figures:
            by_id[id(group.classes)].append((run, group))
    by_classes: dict[tuple[FigureClass, ...], list[tuple[RunSummary, GroupFigures]]] = defaultdict(list)
    for groups in by_id.values():
        _, first_group = groups[0]
        by_classes[first_group.classes] += groups
    return [_Table(classes, groups) for classes, groups in by_classes.items()]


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
    # One fast group proves that the others are slow, so the best figure may set the level by itself. The exception is
    # a group whose hosts have all run often and were never as fast again: that was a fluke.
    fewest_runs = min(sum(table.runs_of_host[host] for table in tables) for host in group.hosts)
    may_be_fluke = fewest_runs > _RUNS_AGAINST_A_FLUKE
    figures = [costs] if may_be_fluke or len(costs) == 1 else [costs[:1], costs[1:]]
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
    """Each row of the table that has a slow figure, with its symptom."""
    largest = _largest_sizes(table.classes)

    def confirmed(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """One slow size in the middle of a sweep may be a hiccup. It takes two, or the largest."""
        return np.asarray((flags.sum(axis=1) > 1) | flags[:, largest].any(axis=1))

    slow = table.costs > np.array([level.standard.slow_above for level in levels])
    is_confirmed = confirmed(slow)
    is_sure = confirmed(table.costs > np.array([level.standard.surely_bad_above for level in levels]))
    are_most_slow = 2 * is_confirmed.sum() > len(table.groups)
    sizes = np.array([figure_class.size_bytes for figure_class in table.classes], dtype=float)
    for row in np.flatnonzero(slow.any(axis=1)).tolist():
        column = int(np.where(slow[row], sizes, -1).argmax())  # the largest slow size is the one to quote
        seen = f"{table.classes[column].name} is slow"
        evidence = f"{math.exp(levels[column].standard.level - table.costs[row, column]):.0%} of the best level"
        if are_most_slow:  # then the user will want to check the run that set the level
            evidence += f", which is in {levels[column].fastest.source}"
        _, group = table.groups[row]
        if is_confirmed[row]:
            topic = SLOW if is_sure[row] else BORDERLINE
            yield row, Symptom("slow", topic, seen, suspects=group.hosts, evidence=evidence)
        else:
            evidence += ", but no other size is slow"
            yield row, Symptom("inconclusive", "inconclusive", seen, suspects=group.hosts, evidence=evidence)


def _borderline(table: _Table, levels: Sequence[_Level]) -> list[int]:
    """The rows of the table that are nearer to slow than to the level, at their largest sizes."""
    beyond_good = table.costs - np.array([level.standard.good_up_to for level in levels])
    return list(np.flatnonzero(beyond_good[:, _largest_sizes(table.classes)].mean(axis=1) > 0))


def _behind_other_runs(runs: Sequence[RunSummary]) -> Iterator[tuple[RunSummary, Symptom]]:
    """A scan with no limit passes if all its hosts are equally slow. So the latest scans are held to each other."""
    with_levels = [run for run in runs if run.levels and run.is_whole]
    dated = sorted((run for run in with_levels if run.began_s is not None), key=lambda run: run.began_s or 0)
    latest = {(host, *run.levels): run for run in dated for host in run.hosts}
    by_model = defaultdict(list)
    for run in dict.fromkeys([*latest.values(), *(run for run in with_levels if run.began_s is None)]):
        by_model[run.device_name].append(run)
    for scans in by_model.values():
        parts = [Assessment(symptoms=run.faults, hosts=run.hosts, levels=run.levels) for run in scans]
        for run, part in zip(scans, held_to_each_other(parts), strict=True):
            for fault in part.symptoms[len(run.faults) :]:
                yield run, replace(fault, suspects=run.hosts)
