"""A run in memory that does not grow with the length of a soak."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from ccbench.core.errors import Finding
from ccbench.hardware.counter_column import added
from ccbench.results import jsonl_format
from ccbench.results.records import CheckRow, Measurement, Metric, Outcome, Record, Row, Run, StageInfo, TimedRow
from ccbench.results.stored import StoredRun, series_key

MOST_REPEATS = 20_000  # of each kind of record; a row with its samples takes up to 4 kB

Numbered = tuple[int, Any]  # a record and its place in the run


class BoundedRun:
    """Keeps enough of a run's records to judge it and to draw its page.

    No fault is lost: each measurement keeps its slowest row, its first row of each status, and every rise of a counter.
    The other rows are all kept up to MOST_REPEATS, and from then on a uniform sample of that size is.
    """

    def __init__(self, for_page: bool) -> None:
        """Samples and metrics are kept only `for_page`, since nothing else shows them."""
        self.row_counts: Counter[tuple[str, str]] = Counter()  # of all rows, by kind and status
        self._for_page = for_page
        self._whole: list[Numbered] = []  # the kinds of record that are never sampled
        self._notable: list[Numbered] = []
        self._first: dict[Hashable, Numbered] = {}
        self._slowest: dict[Hashable, Numbered] = {}
        self._samples: dict[type, list[Numbered]] = defaultdict(list)
        self._offered: Counter[type] = Counter()  # how many records each sample was drawn from
        self._count = 0
        self._random = random.Random(0)

    def add(self, record: Record) -> None:
        self._count += 1
        if isinstance(record, Row):
            self.row_counts[record.KIND, record.status] += 1
        if isinstance(record, StageInfo | Finding | CheckRow):
            self._whole.append((self._count, record))
        elif isinstance(record, Measurement):
            self._add_measurement(record if self._for_page else replace(record, samples_us=()))
        elif isinstance(record, Row | Metric) and self._for_page:
            self._sample((self._count, record))

    def _add_measurement(self, row: Measurement) -> None:
        key = series_key(row), row.point
        if (key, row.status) not in self._first:
            self._first[key, row.status] = self._count, row
        elif row.wrong_compute or (row.is_notable and len(self._notable) < MOST_REPEATS):
            self._notable.append((self._count, row))  # wrong compute needs no cap, since a device reports it seldom
        else:
            if row.counters:  # the sample may drop this row, so its counters' rises move to one that is kept
                place, last = self._notable[-1]
                self._notable[-1] = place, replace(last, counters=added(last.counters, row.counters))
                row = replace(row, counters="")
            self._sample((self._count, row))
        if row.figure and (key not in self._slowest or _is_slower(row, self._slowest[key][1])):
            self._slowest[key] = self._count, row

    def _sample(self, numbered: Numbered) -> None:
        """Reservoir sampling. Taking every nth record could fall into step with a soak's passes."""
        kind = type(numbered[1])
        self._offered[kind] += 1
        if len(sample := self._samples[kind]) < MOST_REPEATS:
            sample.append(numbered)
        elif (place := self._random.randrange(self._offered[kind])) < MOST_REPEATS:
            sample[place] = numbered

    def stored(self, run: Run, outcome: Outcome) -> StoredRun:
        parts: list[Iterable[Numbered]] = [self._whole, self._first.values(), self._slowest.values(), self._notable]
        by_place = {place: record for part in (*parts, *self._samples.values()) for place, record in part}
        records = [by_place[place] for place in sorted(by_place)]
        rows = tuple(record for record in records if isinstance(record, Row))
        if max(self._offered.values(), default=0) > MOST_REPEATS:
            note = (
                f"this is a sample of a long run: {len(rows)} of its {self.row_counts.total()} rows, with the slowest "
                "of each measurement; for all rows and counters, give its --jsonl file to ccbench report"
            )
            run = replace(run, notes=(*run.notes, note))
        # Through the file's format, so that the verdict and the page are those that `report` would give.
        described = [run, *(record for record in records if isinstance(record, StageInfo | Finding)), outcome]
        (stored,) = jsonl_format.read((jsonl_format.jsonl_line(run.run_id, record) for record in described), ())
        metrics = tuple(record for record in records if isinstance(record, Metric))
        samples = tuple(row for row in rows if isinstance(row, TimedRow) and not isinstance(row, Measurement))
        rows = tuple(row for row in rows if isinstance(row, Measurement) or not isinstance(row, TimedRow))
        lacks = "" if outcome.complete else stored.lacks
        return replace(stored, rows=rows, samples=samples, metrics=metrics, lacks=lacks)


def _is_slower(row: Measurement, other: Measurement) -> bool:
    mine, theirs = row.figure or 0.0, other.figure or 0.0
    return mine < theirs if row.higher_is_better else mine > theirs
