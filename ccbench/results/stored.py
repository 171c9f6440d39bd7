"""A run as it was read back from a file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ccbench.core.findings import Finding
from ccbench.results.records import CheckRow, Measurement, Metric, Outcome, Row, Run, StageInfo

MOST_WARNINGS = 20
INCIDENTAL = (
    "csv",
    "jsonl",
    "label",
    "host_name",
    "rank",
    "timeout",
    "deadline",
    "data_csv",
    "exclude_file",
    "junit",
    "log_dir",
)
"""Settings that do not change what is measured."""


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    run: Run
    rows: tuple[Row, ...] = ()
    findings: tuple[Finding, ...] = ()
    outcome: Outcome | None = None  # only a JSONL file has one
    lacks: str = ""  # why the run is not known to be whole
    source: str = ""  # the file
    warnings: tuple[str, ...] = ()  # lines that could not be read, tables that were left out
    stages: tuple[StageInfo, ...] = ()
    metrics: tuple[Metric, ...] = ()

    @property
    def complete(self) -> bool:
        return not self.lacks

    @property
    def name(self) -> str:
        return f"{self.run.label} ({self.run.run_id})" if self.run.label else self.run.run_id

    @property
    def suite(self) -> dict[str, Any]:
        """As it was written; empty for a run that had none."""
        suite = self.run.settings.get("suite")
        return suite if isinstance(suite, dict) else {}

    @property
    def written_checks(self) -> list[dict[str, Any]]:
        listed = self.suite.get("checks")
        return [check for check in listed if isinstance(check, dict)] if isinstance(listed, list) else []

    @cached_property
    def measurements(self) -> list[Measurement]:
        return [row for row in self.rows if isinstance(row, Measurement)]

    @cached_property
    def verdicts(self) -> list[CheckRow]:
        return [row for row in self.rows if type(row) is CheckRow]

    @cached_property
    def hosts(self) -> list[str]:
        """From the inventory or, where the file has none, from the rows."""
        names = [rank.host for rank in self.run.ranks] or [host.name for host in self.run.hosts]
        names = names or [name for row in self.measurements for name in row.host_names]
        return [name for name in dict.fromkeys(names) if name]


class Unreadable:
    """The lines that looked like data and could not be read: the first few in words, the rest by number."""

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self._told: list[str] = []

    def add(self, number: int, why: str) -> None:
        self.numbers.append(number)
        if len(self._told) < MOST_WARNINGS:
            self._told.append(f"line {number} cannot be read: {why[:200]}")

    def add_misfit(self, number: int, text: str) -> None:
        self.add(number, f"it does not fit the table: {' '.join(text.split())}")

    @property
    def warnings(self) -> tuple[str, ...]:
        rest = self.numbers[MOST_WARNINGS:]
        listed = ", ".join(map(str, rest[:100])) + (f" ... {rest[-1]}" if len(rest) > 100 else "")
        return (*self._told, *([f"{len(rest)} more lines cannot be read: {listed}"] if rest else []))

    @property
    def lacks(self) -> str:
        return f"line {self.numbers[0]} cannot be read" if self.numbers else ""


def in_order(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Oldest first: by the clock where every run has one, else as they were given."""
    return sorted(runs, key=lambda stored: stored.run.started) if all(s.run.started for s in runs) else list(runs)


def conditions(stored: StoredRun) -> str:
    """Equal for runs that may be pooled. A CSV records none of this, so there the label must agree."""
    run = stored.run
    settings = {key: value for key, value in run.settings.items() if key not in INCIDENTAL}
    hosts = sorted(stored.hosts), [(host.versions, host.tuning) for host in sorted(run.hosts, key=lambda h: h.name)]
    return json.dumps([run.tool, settings or run.label, run.versions, run.tuning, hosts], sort_keys=True)
