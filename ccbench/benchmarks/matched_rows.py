"""What stored runs offer a suite's check. A benchmark picks the rows, and `accept` decides which runs count."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ccbench.core.errors import Finding
from ccbench.results.records import M, Measurement
from ccbench.results.stored import StoredRun, by_point, by_series


@dataclass(frozen=True, eq=False)
class StageRows:
    """A plain run, or what one check of an `accept` run measured."""

    stored: StoredRun
    name: str
    rows: Sequence[Measurement]
    findings: Sequence[Finding]
    lacks: str  # why it is incomplete; empty if it is not
    settings: Mapping[str, str]
    tuning: Mapping[str, str]  # the library's environment variables

    @cached_property
    def _series(self) -> list[tuple[Measurement, dict[int, list[Any]]]]:
        return [(rows[0], by_point(rows)) for rows in by_series(self.rows).values()]

    @cached_property
    def has_wrong_compute(self) -> bool:
        return any(row.wrong_compute for row in self.rows)

    def series(self, kind: type[M]) -> list[tuple[M, dict[int, list[M]]]]:
        """An example of each series of this kind, and its rows by point."""
        # A subclass of the row is another kind, so `isinstance` is not enough.
        return [(row, points) for row, points in self._series if isinstance(row, kind) and row.KIND == kind.KIND]


@dataclass(frozen=True)
class MatchedRows:
    """The rows of one run for one of the measurements that a check wants."""

    measurement: tuple[str, str]  # such as all_reduce float sum, and 8M. The second may be empty
    rows: Sequence[Any]
    ranks: int | None  # in its smallest group; None where it has no groups
    job_ranks: int | None  # in the whole job that it stands for; None where that is unknown
    shortfall: str = ""  # how it falls short of the check, such as a soak that was too short
    is_whole_run: bool = False  # its rows make sense only together, and not among those of other runs
    is_one_host: bool = False  # the check takes hosts one by one, and their `job_ranks` add up


@dataclass(frozen=True)
class Selection:
    """What one stage of a run has for a check."""

    wanted: Sequence[tuple[str, str]]  # every measurement that the check asks for, whether the stage has it or not
    matches: Sequence[MatchedRows] = ()
    near_misses: Sequence[str] = ()  # what the run has instead, such as `dtype half`


def all_rows(command: str, kind: type[Measurement], stage: StageRows) -> Selection:
    """For a benchmark whose checks ask for no particular rows."""
    wanted = f"run of `ccbench {command}`", ""
    if not (rows := [row for row in stage.rows if type(row) is kind]):
        return Selection([wanted])
    ranks = rows[0].job_size or stage.stored.run.nranks
    return Selection([wanted], [MatchedRows(wanted, rows, ranks, ranks, is_whole_run=True)])
