"""Which implementation won at each point of a race, by how much, and where noise cannot tell.

The quickest wins where its turns and every rival's hardly overlap: the slow end of its own, p80_us, must be 3% below
the quick end of the rival's, p20_us. Of 15 turns each, those are the third slowest and the third quickest. Whatever the
noise looks like, shuffled turns of two equals fall so in 1 of 7,000 points. The 3% are for what turns cannot show: each
implementation has its own buffers and connections, and those may be luckier for a whole run.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ccbench.core.text import joined, some
from ccbench.results.records import M, Measurement
from ccbench.settings.implementations import MOST_IMPLEMENTATIONS
from ccbench.verdict.assessment import Symptom, remark

WINNER = "winner"  # the topic
LEAST_MARGIN = 1.03


class PointResult(NamedTuple):
    """At one point."""

    row: Measurement  # the quickest
    tied: tuple[str, ...]  # those that it does not beat, with itself; empty where it beats them all
    runner_up: str  # empty where it had no rival
    speedup: float


def winners(rows: Sequence[M], contest: Callable[[M], str]) -> Iterator[Symptom]:
    """Remarks. `contest` names what a row competes in, such as `all_reduce float sum`."""
    if len({row.impl for row in rows}) < 2:
        return
    wrong = dict.fromkeys(row.impl for row in rows if row.is_wrong)
    contests: dict[str, dict[Hashable, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.impl and row.figure and row.impl not in wrong:
            contests[contest(row)][row.point].append(row)
    for name, points in contests.items():
        results = sorted(map(_result_among, points.values()), key=_point)
        for _, alike in groupby(results, _outcome):
            yield remark(WINNER, f"{name}{_in_words(list(alike))}")
    if wrong:
        yield remark(WINNER, f"out of the race for wrong data: {some(wrong)}")


def _point(result: PointResult) -> int:
    return result.row.point or 0


def _outcome(result: PointResult) -> Hashable:
    return frozenset(result.tied) or (result.row.impl, bool(result.runner_up))


def _beats(row: Measurement, candidate: Measurement) -> bool:
    return bool(row.p80_us and candidate.p20_us and LEAST_MARGIN * row.p80_us < candidate.p20_us)


def _result_among(candidates: Sequence[Measurement]) -> PointResult:
    best, *others = sorted(candidates, key=lambda row: row.figure or 0)
    if not others:
        return PointResult(best, (), "", 1.0)
    close = [other.impl for other in others if not _beats(best, other)]
    speedup = (others[0].figure or 1) / (best.figure or 1)
    return PointResult(best, (best.impl, *close) if close else (), others[0].impl, speedup)


def _in_words(results: Sequence[PointResult]) -> str:
    first = results[0]
    ends = (each.row.point_name(_point(each)) for each in (first, results[-1]))
    where = joined(*dict.fromkeys(ends), by=" to ") if first.row.IS_CURVE else ""
    if first.tied:
        result = f"a tie between {some(sorted(first.tied), MOST_IMPLEMENTATIONS)}"
    elif not first.runner_up:
        result = f"{first.row.impl} had no rival"
    else:
        speedups = sorted(each.speedup for each in results)
        by = " to ".join(dict.fromkeys(f"{speedup:.2f}x" for speedup in (speedups[0], speedups[-1])))
        result = f"{first.row.impl} wins, {by} as fast as the next ({some(s.runner_up for s in results)})"
    caveat = "; the data was not checked" if first.row.status == "unchecked" else ""
    return f"{', ' if where else ''}{where}: {result}{caveat}"
