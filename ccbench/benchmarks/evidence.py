"""What a benchmark and a suite's judge exchange: the parts of stored runs, and what a check finds in them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ccbench.core.findings import Finding
from ccbench.results.records import M, Measurement, Status
from ccbench.results.series import by_point, by_series
from ccbench.results.stored import StoredRun
from ccbench.settings.tuning import is_tuning


@dataclass(frozen=True)
class Demand:
    """What a check asks for besides its benchmark's settings."""

    limits: Mapping[str, float]
    env: Mapping[str, str]  # the suite's too
    min_ranks: int | None  # of each group


@dataclass(frozen=True, eq=False)
class Part:
    """A plain run, or what one check of an `accept` run measured."""

    stored: StoredRun
    stage: str
    rows: Sequence[Measurement]
    findings: Sequence[Finding]
    lacks: str
    settings: Mapping[str, str]
    tuning: Mapping[str, str]

    @cached_property
    def _series(self) -> list[tuple[Measurement, dict[int, list[Any]]]]:
        return [(rows[0], by_point(rows)) for rows in by_series(self.rows).values()]

    def series(self, kind: type[M]) -> list[tuple[M, dict[int, list[M]]]]:
        """An example of each series of this kind, and its rows by point."""
        return [(example, points) for example, points in self._series if isinstance(example, kind)]

    def env_mismatch(self, demand: Demand) -> str:
        """Only our JSONL proves a variable unset: a log may be silent on it, and a CSV always is."""
        for name, value in demand.env.items():
            recorded = is_tuning(name) and self.stored.run.tool == "ccbench" and bool(self.stored.run.ranks)
            if (name in self.tuning or recorded) and self.tuning.get(name, "").lower() != value.lower():
                return f"{name}={self.tuning[name]}" if name in self.tuning else f"{name} unset"
        return ""


class Objection(NamedTuple):
    """A reason for a check to fail."""

    status: Status
    text: str
    hosts: tuple[str, ...] = ()  # those that it singles out


class Reading(NamedTuple):
    """One row against one limit."""

    limit: str
    measured: float
    required: float
    unit: str
    row: Measurement

    @property
    def margin_pct(self) -> float:
        ahead = self.measured - self.required
        return 100 * (ahead if self.limit.startswith("min") else -ahead) / self.required


@dataclass
class Evidence:
    """Each measurement is a list with an entry for each group of ranks: that group's rows, many in a soak."""

    measurements: list[list[list[Any]]] = field(default_factory=list)
    parts: dict[Part, None] = field(default_factory=dict)  # in the order of first use
    gaps: list[str] = field(default_factory=list)  # the rows that no run has
    objections: list[Objection] = field(default_factory=list)  # the benchmark's own, like the next
    readings: list[Reading] = field(default_factory=list)
    findings: list[Finding] | None = None  # instead of the stored ones, where the rows were judged anew
    ranks: int | None = None  # of the job that the rows speak for; None where unknown
    group_ranks: int | None = None  # of those that took part, where they were one group
    ranks_by_host: dict[str, int] = field(default_factory=dict)  # where the rows show it
    one_by_one: bool = False  # hosts were measured separately, so a row of one host singles it out

    @property
    def rows(self) -> Iterator[Measurement]:
        return (row for groups in self.measurements for rows in groups for row in rows)

    @property
    def examples(self) -> list[Any]:
        """A row of each group in each measurement."""
        return [rows[0] for groups in self.measurements for rows in groups]

    def add(self, part: Part, *groups: list[Any]) -> None:
        self.parts[part] = None
        self.measurements.append(list(groups))


def latest_rows(kind: type[Measurement], demand: Demand, parts: Sequence[Part]) -> Evidence:
    """For a benchmark that does not say which rows a check asks for: all of the latest run that has any."""
    evidence = Evidence()
    for part in parts:
        if not evidence.parts and not part.env_mismatch(demand):
            for _, points in part.series(kind):
                for rows in points.values():
                    evidence.add(part, rows)
            evidence.ranks = evidence.group_ranks = part.stored.run.nranks
    return evidence


def without_empty(written: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in written.items() if value or value is False}


def rounded_limit(value: float) -> float:
    return float(f"{value:.4g}")
