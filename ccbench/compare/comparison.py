"""Each row of NEW against BASE's."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ccbench.compare.pairing import Point, PooledSeries, differences, paired, pool
from ccbench.core.errors import Exit
from ccbench.results.stored import SeriesKey, StoredRun, conditions, in_order

Direction = Literal["same", "noise", "faster", "slower", "missing", "wrong"]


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


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    added: int  # rows that only NEW has
    differences: list[tuple[str, str, str]]  # what, in BASE, in NEW
    warnings: list[str]
    wrong: str

    @property
    def counts(self) -> Counter[str]:
        return Counter(change.verdict for change in self.changes)

    @property
    def exit_code(self) -> Exit:
        counts = self.counts
        if self.wrong or counts["wrong"]:
            return Exit.WRONG_DATA
        if all(change.new is None for change in self.changes):
            return Exit.USAGE
        return Exit.VERDICT if counts["slower"] or counts["missing"] else Exit.OK


def side_of(runs: Sequence[StoredRun]) -> ComparedFile:
    ordered = in_order(runs)
    wrong = next((row.description for row in ordered[-1].measurements if row.status == "wrong"), "")
    return ComparedFile(pool(ordered), ordered, wrong)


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
                changes.append(Change(mine, at, point, other, *_verdict(point, other, higher, tolerance_pct)))
        if theirs:
            if mine.example.shared_device or theirs.example.shared_device:
                warnings.append("ranks shared a device, so these figures are not the speed of any link")
            warnings += mine.example.caveats(theirs.example)
    warnings += _doubts(base, new, changes, tolerance_pct)
    used = [(mine.run, theirs.run) for mine, theirs in pairs if theirs] or [(-1, -1)]
    changed = differences(base.runs[max(run for run, _ in used)], new.runs[max(run for _, run in used)])
    return Comparison(changes, max(added, 0), changed, list(dict.fromkeys(warnings)), new.wrong)


def _verdict(base: Point, new: Point | None, higher: bool | None, tolerance_pct: float) -> tuple[Direction, float]:
    if new is not None and new.status == "wrong":
        return "wrong", 0.0
    if new is None or new.value is None or base.value is None:
        return "missing", 0.0
    noise_pct = base.noise_pct + new.noise_pct
    apart_pct = 100 * (max(new.value, base.value) / min(new.value, base.value) - 1)
    if apart_pct <= tolerance_pct + 1e-9 or higher is None:
        return "same", noise_pct
    if apart_pct <= noise_pct:
        return "noise", noise_pct
    return "faster" if (new.value > base.value) == higher else "slower", noise_pct


def _doubts(base: ComparedFile, new: ComparedFile, changes: list[Change], tolerance_pct: float) -> Iterator[str]:
    for name, side in (("BASE", base), ("NEW", new)):
        if not side.runs[-1].complete:
            yield f"the latest run of {name} is incomplete: {side.runs[-1].lacks}"
        if (kinds := len(set(map(conditions, side.runs)))) > 1:
            yield f"{name} holds runs under {kinds} sets of conditions; each row is from the latest that has it"
    if base.wrong:
        yield f"BASE has wrong data ({base.wrong})"
    hidden = 0
    for change in changes:
        if change.new and change.new.latest and change.verdict in ("same", "noise"):
            alone = change.new._replace(value=change.new.latest)
            hidden += _verdict(change.base, alone, change.series.example.higher_is_better, tolerance_pct)[0] == "slower"
    if hidden:
        yield f"NEW's last run alone is slower in {hidden} rows, though the median of its equal runs is not"
    if drowned := sum(change.verdict == "noise" for change in changes):
        yield f"{drowned} rows moved by more than the tolerance but within their noise; append equal runs to tell"
