"""Each row of NEW's latest run against BASE. Only the baseline's noise can excuse a change, never the new run's."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ccbench.compare.pairing import Point, PooledSeries, differences, paired, pool
from ccbench.core.errors import Exit
from ccbench.measure.stats import rank_test_z
from ccbench.results.records import Measurement
from ccbench.results.stored import SeriesKey, StoredRun, conditions, in_order

_SURE_Z = 1.96  # one chance in forty
WIDE_PCT = 5.0  # a spread below this is no finding, however steady the baseline was
MOST_EXCUSED_PCT = 10.0  # beyond the tolerance, by the samples of one run
ENOUGH_RUNS = 5  # of a baseline, for their scatter to say what is usual
Direction = Literal["same", "noise", "unsteady", "undecided", "faster", "slower", "missing", "wrong"]


@dataclass(frozen=True)
class ComparedFile:
    series: dict[SeriesKey, PooledSeries]
    runs: Sequence[StoredRun]  # oldest first
    wrong: str  # a row with wrong data in the latest run


class Change(NamedTuple):
    series: PooledSeries  # BASE's
    at: int
    base: Point
    new: Point | None
    verdict: Direction
    noise_pct: float = 0.0
    since: int = 0  # in a history, the number of the run from which it is slower

    @property
    def ratio(self) -> float | None:
        return self.new.value / self.base.value if self.new and self.new.value and self.base.value else None

    @property
    def has_wider_spread(self) -> bool:
        return self.new is not None and self.new.noise_pct > max(WIDE_PCT, 3 * self.base.noise_pct)


@dataclass(frozen=True)
class HistoryStep:
    """Where rows of a history got slower and stayed so. Runs are numbered from 1."""

    number: int  # of the first slow run
    stored: StoredRun
    possible: range  # the numbers that the noise allows for it
    rows: list[int]  # their places in the comparison's changes
    slowdown_pct: float  # their median
    differences: list[tuple[str, str, str]]  # what, before the possible runs, after them


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    added: int  # rows that only NEW has
    differences: list[tuple[str, str, str]]  # what, in BASE, in NEW
    warnings: list[str]
    wrong: str
    broken: str  # why NEW's latest run is not whole
    steps: Sequence[HistoryStep] = ()
    history: int = 0  # its runs, where one was compared
    no_baseline: str = ""  # why nothing could be compared, and the mend

    @property
    def counts(self) -> Counter[str]:
        return Counter(change.verdict for change in self.changes)

    @property
    def exit_code(self) -> Exit:
        counts = self.counts
        if self.wrong or counts["wrong"]:
            return Exit.WRONG_DATA
        if self.no_baseline:
            return Exit.VERDICT if self.broken else Exit.INCONCLUSIVE
        if all(change.new is None for change in self.changes) and not self.broken:
            return Exit.USAGE
        if counts["slower"] or counts["missing"] or self.broken:
            return Exit.VERDICT
        return Exit.INCONCLUSIVE if counts["undecided"] or counts["unsteady"] else Exit.OK


def wrong_row(stored: StoredRun) -> str:
    return next((row.description for row in stored.measurements if row.is_wrong), "")


def without_baseline(latest: StoredRun, why: str) -> Comparison:
    return Comparison([], 0, [], [], wrong_row(latest), latest.lacks, no_baseline=why)


def side_of(runs: Sequence[StoredRun], equal_runs: bool) -> ComparedFile:
    ordered = in_order(runs)
    return ComparedFile(pool(ordered, equal_runs), ordered, wrong_row(ordered[-1]))


def sides(base: Sequence[StoredRun], new: Sequence[StoredRun]) -> tuple[ComparedFile | None, ComparedFile]:
    """A run is never its own baseline, so BASE is None where it holds nothing but what is judged."""
    judged = side_of(new, equal_runs=False)
    ids = {judged.runs[place].run.run_id for place in (-1, *(series.run for series in judged.series.values()))}
    others = [stored for stored in base if stored.run.run_id not in ids or not stored.run.run_id]
    return side_of(others, equal_runs=True) if others else None, judged


def compare(base: ComparedFile, new: ComparedFile, tolerance_pct: float) -> Comparison:
    changes: list[Change] = []
    warnings: list[str] = []
    pairs = list(paired(base.series, new.series, warnings))
    added = sum(len(series.points) for series in new.series.values())
    for mine, theirs in pairs:
        higher = mine.example.higher_is_better
        for at, point in mine.points.items():
            other = theirs.points.get(at) if theirs else None
            if point.value is not None:
                added -= 0 if other is None else 1
                changes.append(Change(mine, at, point, other, *row_verdict(point, other, higher, tolerance_pct)))
        if theirs:
            warnings += caveats(mine.example, theirs.example)
    warnings += _doubts(base, new)
    used = [(mine.run, theirs.run) for mine, theirs in pairs if theirs] or [(-1, -1)]
    changed = differences(base.runs[max(run for run, _ in used)], new.runs[max(run for _, run in used)])
    return Comparison(changes, max(added, 0), changed, list(dict.fromkeys(warnings)), new.wrong, new.runs[-1].lacks)


def caveats(base: Measurement, new: Measurement) -> Iterator[str]:
    if base.shared_device or new.shared_device:
        yield "ranks shared a device, so these figures are not the speed of any link"
    yield from base.caveats(new)


def row_verdict(base: Point, new: Point | None, higher: bool | None, tolerance_pct: float) -> tuple[Direction, float]:
    if new is not None and new.status == "wrong":
        return "wrong", 0.0
    if new is None or new.value is None or base.value is None:
        return "missing", 0.0
    if higher is None:
        return "same", base.noise_pct
    slowdown = base.value / new.value if higher else new.value / base.value
    allowed = 1 + tolerance_pct / 100 + 1e-9
    if slowdown <= allowed:
        group = new.slow_group
        if group and not base.slow_group and slowdown * group.slowdown > max(allowed, 1 + 3 * base.noise_pct / 100):
            return "unsteady", base.noise_pct
        return "faster" if 1 / slowdown > max(allowed, 1 + base.noise_pct / 100) else "same", base.noise_pct
    if slowdown <= allowed + min(_SURE_Z * math.sqrt(2) * base.error_pct, MOST_EXCUSED_PCT) / 100:
        return "noise", base.noise_pct  # two medians that are each as uncertain as the baseline's differ by so much
    if slowdown <= 1 + base.noise_pct / 100:
        return "noise" if base.runs >= ENOUGH_RUNS else "undecided", base.noise_pct
    return "slower" if _ranks_slower(new.times, base.times, allowed) else "undecided", base.noise_pct


def _ranks_slower(new: Sequence[float], base: Sequence[float], allowed: float) -> bool:
    """Whether the new samples rank above the baseline's, even with the tolerance added to those.

    With too few for any order to prove that, as from a CSV or a log, the figures alone decide.
    """
    if len(new) < 3 or len(base) < 3:
        return True
    return rank_test_z(new, [time * allowed for time in base]) >= _SURE_Z


def _doubts(base: ComparedFile, new: ComparedFile) -> Iterator[str]:
    if not base.runs[-1].complete:
        yield f"the latest run of BASE is incomplete: {base.runs[-1].lacks}"
    for name, side in (("BASE", base), ("NEW", new)):
        if (kinds := len(set(map(conditions, side.runs)))) > 1:
            yield f"{name} holds runs under {kinds} sets of conditions; each row is from the latest that has it"
    if base.wrong:
        yield f"BASE has wrong data ({base.wrong})"
