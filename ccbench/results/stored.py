"""A run as it was read back from a file, and its rows sorted into series and points."""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from functools import cached_property
from itertools import chain, groupby
from typing import Any, Generic

from ccbench.core.errors import Finding
from ccbench.core.text import joined, one_line
from ccbench.results.records import (
    CheckRow,
    HostVerdict,
    M,
    Measurement,
    Metric,
    Outcome,
    Row,
    Run,
    StageInfo,
    TimedRow,
)
from ccbench.settings.job import OUTPUT_KEYS
from ccbench.settings.tuning import affects_figures

MOST_WARNINGS = 20
MOST_SAMPLES = 200_000  # of a run; a long scan takes millions
INCIDENTAL = (*OUTPUT_KEYS, "timeout", "deadline", "without_blamed")
"""Settings that do not change what is measured."""
WITHOUT_BLAMED = " (without the blamed hosts)"
"""Ends the name of a check that `accept --without-blamed` ran again."""
_TIME_IN_RUN_ID = re.compile(r"(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)-")
_HOST_COLUMNS = (
    "hosts",
    "host",
    "src_host",
    "dst_host",
    "suspects",
    "covered",
    "untested",
    "fell_back",
    "late_host",
    "degraded_hosts",
)


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    run: Run
    rows: tuple[Row, ...] = ()
    findings: tuple[Finding, ...] = ()
    outcome: Outcome | None = None  # only a JSONL file has one
    lacks: str = ""  # why the run is not known to be whole
    source: str = ""  # the file
    warnings: tuple[str, ...] = ()  # lines that could not be read, tables that were left out
    not_results: tuple[str, ...] = ()  # the other files of its folder, such as notes; the folder's first run has them
    stages: tuple[StageInfo, ...] = ()
    metrics: tuple[Metric, ...] = ()
    host_verdicts: tuple[HostVerdict, ...] = ()  # as the run gave them; only in JSONL
    samples: tuple[TimedRow, ...] = ()  # the first of the measurements that its rows sum up; only in JSONL

    @classmethod
    def of_rows(cls, command: str, rows: Iterable[Row], lacks: str = "") -> "StoredRun":
        """For judging rows that have just been measured, and are in no file."""
        return cls(run=Run(run_id="", command=command), rows=tuple(rows), lacks=lacks)

    @property
    def complete(self) -> bool:
        return not self.lacks

    @property
    def name(self) -> str:
        return f"{self.run.label} ({self.run.run_id})" if self.run.label else self.run.run_id

    @cached_property
    def clock(self) -> tuple[datetime, ...]:
        """When the run and its first row began, to sort runs by.

        Empty for a log without a date. Also empty for a date in the future, since such a run would count as the latest
        for ever.
        """
        return () if self.is_dated_ahead else self._stated_clock

    @property
    def is_dated_ahead(self) -> bool:
        return bool(self._stated_clock) and self._stated_clock[0] > datetime.now(timezone.utc) + timedelta(days=1)

    @cached_property
    def _stated_clock(self) -> tuple[datetime, ...]:
        """The first row tells apart runs that began within one second."""
        first_row = _parsed_time(min((row.started_at for row in self.rows if row.started_at), default=""))
        in_id = _TIME_IN_RUN_ID.match(self.run.run_id)  # all that a CSV has of the run's own start
        began = _parsed_time(self.run.started) or first_row
        if not began and in_id:
            began = _parsed_time("{}-{}-{}T{}:{}:{}".format(*in_id.groups()))
        return (began, first_row or began) if began else ()

    @property
    def started(self) -> str:
        """ISO 8601, UTC."""
        return self.clock[0].isoformat(timespec="seconds") if self.clock else ""

    def dated_by(self, evidence: Sequence["StoredRun"]) -> "StoredRun":
        """A verdict is as old as its latest evidence, so that judging old results again replaces no newer ones."""
        latest = max(evidence, key=lambda stored: stored.clock, default=None)
        if not latest or not latest.clock:
            return self
        at = latest.clock[1].isoformat(timespec="milliseconds")
        rows = tuple(row if row.started_at else replace(row, started_at=at) for row in self.rows)
        return replace(self, run=replace(self.run, started=latest.started), rows=rows)

    def renamed(self, names: Mapping[str, str]) -> "StoredRun":
        """With other spellings of its hosts."""

        def listed(hosts: Iterable[str]) -> tuple[str, ...]:
            return tuple(names.get(host, host) for host in hosts)

        def respelt(row: Row) -> Row:
            cells = {name: cell for name in _HOST_COLUMNS if (cell := getattr(row, name, ""))}
            changes: dict[str, Any] = {name: ",".join(listed(cell.split(","))) for name, cell in cells.items()}
            for name in ("counters", "wrong_compute"):
                if cell := getattr(row, name, ""):
                    entries = (entry.strip().rpartition(" ") for entry in cell.split(";"))
                    changes[name] = "; ".join(f"{names.get(host, host)} {rest}" for host, _, rest in entries)
            return replace(row, **changes)

        hosts = tuple(replace(host, name=names.get(host.name, host.name)) for host in self.run.hosts)
        ranks = tuple(replace(rank, host=names.get(rank.host, rank.host)) for rank in self.run.ranks)
        return replace(
            self,
            run=replace(self.run, hosts=hosts, ranks=ranks),
            rows=tuple(map(respelt, self.rows)),
            findings=tuple(replace(finding, hosts=listed(finding.hosts)) for finding in self.findings),
            outcome=self.outcome and replace(self.outcome, hosts=listed(self.outcome.hosts)),
        )

    @property
    def suite(self) -> dict[str, Any]:
        """As it was written; empty for a run that had none."""
        suite = self.run.settings.get("suite")
        return suite if isinstance(suite, dict) else {}

    @property
    def written_checks(self) -> list[dict[str, Any]]:
        listed = self.suite.get("checks")
        return [check for check in listed if isinstance(check, dict)] if isinstance(listed, list) else []

    def written_check(self, name: str) -> dict[str, Any]:
        """The check of this name as the suite wrote it, flattened. A rerun has the keys of the check it repeats."""
        name = next((row.rerun_of for row in self.verdicts if row.check == name and row.rerun_of), name)
        check = next((check for check in self.written_checks if str(check.get("name")) == name), {})
        return flat_check(check)

    @cached_property
    def measurements(self) -> list[Measurement]:
        return [row for row in self.rows if isinstance(row, Measurement)]

    @cached_property
    def verdicts(self) -> list[CheckRow]:
        return [_with_rerun_field(row) for row in self.rows if type(row) is CheckRow]

    @cached_property
    def hosts(self) -> list[str]:
        """From the inventory or, where the file has none, from the rows."""
        names = [rank.host for rank in self.run.ranks] or [host.name for host in self.run.hosts]
        of_rows = chain.from_iterable(hosts for hosts, _ in groupby(row.host_names for row in self.measurements))
        of_checks = (host for row in self.verdicts for host in f"{row.covered},{row.untested}".split(","))
        return [name for name in dict.fromkeys(names or chain(of_rows, of_checks)) if name]


def once_each(rows: Iterable[Row]) -> list[Row]:
    """Drops measurements that a merge or a log shipper has doubled. Else they would hide a row that is missing."""
    keyed = {row if isinstance(row, Measurement) and row.figure else place: row for place, row in enumerate(rows)}
    return list(keyed.values())


def _parsed_time(text: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        return None
    return time.astimezone(timezone.utc) if time.tzinfo else time.replace(tzinfo=timezone.utc)


def _with_rerun_field(row: CheckRow) -> CheckRow:
    """Version 0.2.0 had no field `rerun_of`: it marked a rerun only by the end of the check's name."""
    is_old_rerun = not row.rerun_of and row.check.endswith(WITHOUT_BLAMED)
    return replace(row, rerun_of=row.check.removesuffix(WITHOUT_BLAMED)) if is_old_rerun else row


class Unreadable:
    """The lines that looked like data and could not be read: the first few in words, the next by number."""

    def __init__(self) -> None:
        self._numbers: list[int] = []
        self._told: list[str] = []
        self._count = self._last = 0

    def add(self, number: int, why: str) -> None:
        self._count, self._last = self._count + 1, number
        if len(self._numbers) < MOST_WARNINGS + 100:
            self._numbers.append(number)
        if len(self._told) < MOST_WARNINGS:
            self._told.append(f"line {number} cannot be read: {one_line(why, 200)}")

    def add_misfit(self, number: int, text: str) -> None:
        self.add(number, f"it does not fit the table: {text}")

    @property
    def warnings(self) -> tuple[str, ...]:
        if not (more := self._count - len(self._told)):
            return tuple(self._told)
        listed = ", ".join(map(str, self._numbers[MOST_WARNINGS:]))
        listed += f" ... {self._last}" if self._count > len(self._numbers) else ""
        return (*self._told, f"{more} more lines cannot be read: {listed}")

    @property
    def lacks(self) -> str:
        return f"line {self._numbers[0]} cannot be read" if self._numbers else ""


def conditions(stored: StoredRun) -> str:
    """A key that is equal for runs with the same settings, versions, tuning and hosts, so that they may be pooled.

    A CSV records no settings, so its runs must agree in their label instead.
    """

    def relevant(tuning: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in tuning.items() if affects_figures(name)}

    run = stored.run
    settings = {key: value for key, value in run.settings.items() if key not in INCIDENTAL}
    hosts = [(host.versions, relevant(host.tuning)) for host in sorted(run.hosts, key=lambda host: host.name)]
    tunings = [relevant(run.tuning), *(relevant(stage.tuning) for stage in stored.stages[1:])]
    return json.dumps(
        [run.tool, settings or run.label, run.versions, tunings, sorted(stored.hosts), hosts], sort_keys=True
    )


SeriesKey = tuple[type[Measurement], tuple[Hashable, ...], tuple[Hashable, ...]]
PLACEMENTS = {"in": "in place", "out": "out of place"}


def series_key(row: Measurement) -> SeriesKey:
    return type(row), row.identity, tuple(row.conditions.values())


def by_series(rows: Iterable[M]) -> dict[SeriesKey, list[M]]:
    series = defaultdict(list)
    for row in rows:
        series[series_key(row)].append(row)
    return series


def by_point(rows: Iterable[M]) -> dict[int, list[M]]:
    """The rows of one series. A soak has many at each point."""
    points: dict[int, list[M]] = {}
    for row in rows:
        unknown = -1 - len(points)  # such a row is a point by itself
        points.setdefault(unknown if row.point is None else row.point, []).append(row)
    return points


def median_row(rows: list[M]) -> M:
    measured = sorted((row for row in rows if row.figure), key=lambda row: row.figure or 0)
    return measured[len(measured) // 2] if measured else rows[0]


def distinctions(rows: Sequence[Measurement]) -> list[str]:
    """For each of these rows, which of its conditions set it apart from the others of its kind among them."""
    seen = defaultdict(set)
    for row in rows:
        for name, value in row.conditions.items():
            seen[type(row), name].add(value)
    return [
        joined(*(_in_words(name, value) for name, value in row.conditions.items() if len(seen[type(row), name]) > 1))
        for row in rows
    ]


def conditions_in_words(row: Measurement) -> str:
    """All but the stage, whatever other rows there are."""
    return joined(*(_in_words(name, value) for name, value in row.conditions.items() if name != "stage"))


def _in_words(name: str, value: Hashable) -> str:
    if not value or name in ("dtype", "impl"):  # the title has it
        return ""
    words = {"placement": PLACEMENTS.get(str(value)), "graph": f"graph {value}", "shared_device": "shared device"}
    return f"load {value}" if name == "load" else words.get(name) or str(value)


@dataclass(frozen=True)
class Curve(Generic[M]):
    """One series of one run, as a report shows it."""

    stored: StoredRun
    run_name: str  # empty where the report has one run
    detail: str  # what sets it apart from the run's other series
    points: list[list[M]]  # the rows at each point

    @cached_property
    def rows(self) -> list[M]:
        """The median row at each point."""
        return [median_row(same) for same in self.points]

    @property
    def title(self) -> str:
        return self.points[0][0].title


def flat_check(check: dict[str, Any]) -> dict[str, Any]:
    """A suite's check with the keys of its benchmark, such as those under `links:`, beside its own."""
    return check | {key: value for own in check.values() if isinstance(own, dict) for key, value in own.items()}
