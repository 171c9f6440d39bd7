"""What a report is made of: the runs that it shows, their standing, and their curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ccbench.analysis.fit import Fit, fit
from ccbench.analysis.series import KINDS, by_point, by_series, distinctions, figure_of, median_row
from ccbench.analysis.standing import Standing, overall, standing_of
from ccbench.results.records import Row, SweepRow
from ccbench.results.stored import StoredRun

FINE = ("ok", "unchecked")
MOST_RUNS = 200
_MOST_FITTED = 4000  # rows of a curve


@dataclass(frozen=True)
class Curve:
    """One series of one run: at each point, its median row and how many rows there were."""

    stored: StoredRun
    title: str
    detail: str
    rows: list[Row]
    repeats: list[int]
    troubles: list[Row]  # the rows that are neither fine nor among `rows`
    passes: list[list[Row]]  # of a soak: all the rows of each point

    @cached_property
    def fit(self) -> Fit | None:
        sample = self.rows[:: len(self.rows) // _MOST_FITTED + 1]
        rows = [row for row in sample if isinstance(row, SweepRow) and row.nranks != 1 and figure_of(row)]
        return fit([(row.size_bytes, row.time_us) for row in rows if row.size_bytes and row.time_us])


@dataclass(frozen=True)
class Report:
    runs: Sequence[StoredRun]
    standings: list[Standing]
    curves: list[Curve]

    @property
    def verdict(self) -> Standing:
        return overall(self.standings)

    @cached_property
    def shown(self) -> list[tuple[StoredRun, Standing]]:
        """The latest runs, and before them any that went wrong."""
        places = sorted(range(len(self.runs)), key=lambda at: (self.standings[at].is_good, -at))
        return [(self.runs[at], self.standings[at]) for at in sorted(places[:MOST_RUNS])]


def report_of(runs: Sequence[StoredRun]) -> Report:
    report = Report(runs, [standing_of(stored) for stored in runs], [])
    for stored, _ in report.shown:
        series = list(by_series(stored.rows).values())
        for rows, detail in zip(series, distinctions([rows[0] for rows in series]), strict=True):
            medians, repeats, troubles, passes = [], [], [], []
            for _, same in by_point(rows):
                medians.append(median := median_row(same))
                repeats.append(len(same))
                if len(same) > 1:
                    passes.append(same)
                    troubles += [row for row in same if row.status not in FINE and row is not median]
            report.curves.append(
                Curve(stored, KINDS[type(rows[0])].title(rows[0]), detail, medians, repeats, troubles, passes)
            )
    return report
