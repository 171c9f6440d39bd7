"""Which implementation won at each point of a race, by how much, and where noise cannot tell.

The fastest wins only if its turns hardly overlap those of every other candidate. The slow end of its own turns (p80_us)
must be 3% below the fast end of the other's (p20_us). Of 15 turns each, those are the third slowest and the third
fastest. For example, turns of 10 to 11 us beat turns of 11.5 to 13, since 1.03 * 11 = 11.33. They tie with 11 to 13.

The turns are shuffled, so two equal candidates separate like that at 1 point in 7,000, whatever the noise looks like.
The 3% cover what turns cannot show: each has its own buffers and connections, which may be luckier for a whole run.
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
    """The result at one point, such as one message size."""

    row: Measurement  # the fastest
    tied: tuple[str, ...]  # the fastest and those that it does not beat; empty if it beats them all
    runner_up: str  # empty if no other candidate has a figure here
    speedup: float  # over the runner-up


def winners(rows: Sequence[M], contest: Callable[[M], str]) -> Iterator[Symptom]:
    """A remark for each range of sizes with the same result.

    `contest` names what a row competes in, such as `all_reduce float sum`.
    """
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
            yield remark(WINNER, _in_words(name, list(alike)))
    if wrong:
        yield remark(WINNER, f"out of the race for wrong data: {some(wrong)}")


def _point(result: PointResult) -> int:
    return result.row.point or 0


def _outcome(result: PointResult) -> Hashable:
    """Neighbouring points with the same outcome share one remark."""
    if result.tied:
        return frozenset(result.tied)
    return result.row.impl, bool(result.runner_up)


def _beats(row: Measurement, other: Measurement) -> bool:
    return bool(row.p80_us and other.p20_us and LEAST_MARGIN * row.p80_us < other.p20_us)


def _result_among(candidates: Sequence[Measurement]) -> PointResult:
    best, *others = sorted(candidates, key=lambda row: row.figure or 0)
    if not others:
        return PointResult(best, (), "", 1.0)
    close = [other.impl for other in others if not _beats(best, other)]
    speedup = (others[0].figure or 1) / (best.figure or 1)
    return PointResult(best, (best.impl, *close) if close else (), others[0].impl, speedup)


def _in_words(contest: str, results: Sequence[PointResult]) -> str:
    """Such as `all_reduce float sum, 1K to 2K: a wins, 2.00x to 3.00x as fast as b`."""
    first, last = results[0], results[-1]
    sizes = _from_to(first.row.point_name(_point(first)), last.row.point_name(_point(last)))
    if first.tied:
        result = f"a tie between {some(sorted(first.tied), MOST_IMPLEMENTATIONS)}"
    elif not first.runner_up:
        result = f"only {first.row.impl} has a result"
    else:
        speedups = [each.speedup for each in results]
        margin = _from_to(f"{min(speedups):.2f}x", f"{max(speedups):.2f}x")
        runners_up = " or ".join(dict.fromkeys(each.runner_up for each in results))
        result = f"{first.row.impl} wins, {margin} as fast as {runners_up}"
    caveat = "; the data was not checked" if first.row.status == "unchecked" else ""
    return f"{joined(contest, sizes if first.row.IS_CURVE else '')}: {result}{caveat}"


def _from_to(first: str, last: str) -> str:
    return first if first == last else joined(first, last, by=" to ")
