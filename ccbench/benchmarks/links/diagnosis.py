"""The causes that a scan's rows point to, and how far each has been confirmed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ccbench.benchmarks.links.blame import Cause, explain, pair
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.benchmarks.links.thresholds import Thresholds, has_speed, thresholds

Confidence = Literal["confirmed", "under load", "open"]

PAIRS_ALONE = 2  # of a cause, each with another partner
TIMES_ALONE = 3  # in all, however few pairs a cause has
PAIRS_LOADED = 3
TIMES_LOADED = 4


@dataclass(frozen=True)
class Proof:
    confidence: Confidence
    alone: Sequence[LinkRow] = ()  # what is yet to be measured by itself
    again: Sequence[LinkRow] = ()  # and in its round


class Diagnosis:
    def __init__(self, rows: Sequence[LinkRow], settings: LinkSettings) -> None:
        self.thresholds: dict[str, Thresholds] = thresholds(rows, settings)
        # Ranks that share a device wait for each other, so their speed says nothing of a link.
        timed = [row for row in rows if has_speed(row) and row.path in self.thresholds and not row.shared_device]
        levels = [(row, threshold := self.thresholds[row.path], threshold.level(row, row.bw_GBps)) for row in timed]
        self.slow = [row for row, threshold, level in levels if level < threshold.floor_GBps]
        self.suspect = [row for row, threshold, level in levels if level < threshold.suspect_GBps]
        self.clear = [row for row, threshold, level in levels if level >= threshold.clear_GBps]
        wrong, failed = ([row for row in rows if row.status == status] for status in ("wrong", "failed"))
        self.causes = [
            *explain("wrong", rows, wrong, [row for row in rows if row.status in ("ok", "slow")]),
            *explain("failed", rows, failed, [row for row in rows if row.status != "failed"]),
            *explain("slow", rows, self.suspect, self.clear),
        ]

    def stands_out(self, row: LinkRow, rate_GBps: float | None) -> bool:
        return (threshold := self.thresholds[row.path]).level(row, rate_GBps) < threshold.suspect_GBps

    def proof(self, cause: Cause) -> Proof:
        if cause.symptom == "wrong":
            return Proof("confirmed")  # no disturbance makes wrong data, and it need not recur to be a fault
        if cause.symptom == "failed":
            if any(row.alone_GBps for row in cause.rows):
                return Proof("open")
            untried = [row for row in _chosen(cause.rows, _times_alone, PAIRS_ALONE) if not row.times_alone]
            return Proof("open" if untried else "confirmed", untried)
        return self._proof_of_slowness(cause)

    def fine_alone(self, cause: Cause) -> bool:
        verdicts = [self.stands_out(row, row.alone_GBps) for row in cause.rows if row.alone_GBps]
        return bool(verdicts) and 2 * sum(verdicts) <= len(verdicts)

    def _proof_of_slowness(self, cause: Cause) -> Proof:
        loaded = _chosen(cause.rows, lambda row: row.times_loaded, PAIRS_LOADED)
        again = [row for row in loaded if row.times_loaded < TIMES_LOADED]
        chosen = _chosen(cause.rows, _times_alone, PAIRS_ALONE)
        alone = [row for row in chosen if _times_alone(row) * len(chosen) < TIMES_ALONE]
        if cause.kind == "cut":
            untried = [] if again else [row for row in chosen if not row.times_alone and not row.alone_GBps]
            return Proof("open" if again else "confirmed", untried, again)
        if self.fine_alone(cause):
            return Proof("open" if again else "under load", again=again)
        if cause.kind in ("link", "undecided") and (once := [row for row in cause.rows if row.times_loaded < 2]):
            return Proof("open", again=once)  # one round clears many at a time of a passing disturbance
        return Proof("open" if alone else "confirmed", alone)


def _times_alone(row: LinkRow) -> int:
    """A pair that failed alone has not shown that it is slow."""
    return row.times_alone if row.alone_GBps or row.status == "failed" else 0


def _chosen(rows: Iterable[LinkRow], done: Callable[[LinkRow], int], count: int) -> list[LinkRow]:
    """Rows of so many different pairs, those with the most done first."""
    best = {pair(row): row for row in sorted(rows, key=done)}
    return sorted(best.values(), key=lambda row: (-done(row), pair(row)))[:count]
