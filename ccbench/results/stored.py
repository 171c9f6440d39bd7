"""A run as it was read back from a file."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any

from ccbench.results.records import CheckRow, Finding, Outcome, Row, Run

MOST_WARNINGS = 20

FINISHED = "finished"
"""The topic of the finding that closes a check's rows. A later hang then costs none of its evidence."""
VERDICT = "verdict"
"""The topic of the finding that sums up a suite that failed."""


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    run: Run
    rows: tuple[Row, ...] = ()
    findings: tuple[Finding, ...] = ()
    outcome: Outcome | None = None  # only a JSONL file has one
    lacks: str = ""  # why the run is not known to be whole
    source: str = ""  # the file
    warnings: tuple[str, ...] = ()  # lines that could not be read, tables that were left out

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
    def verdicts(self) -> list[CheckRow]:
        return [row for row in self.rows if type(row) is CheckRow]

    @cached_property
    def hosts(self) -> list[str]:
        """From the inventory or, where the file has none, from the rows."""
        names = [rank.host for rank in self.run.ranks] or [host.name for host in self.run.hosts]
        if not names:
            for kind, alike in groupby(self.rows, type):
                rows = list(alike)
                for field in (name for name in ("hosts", "src_host", "dst_host", "host") if hasattr(kind, name)):
                    names += [name for cell in dict.fromkeys(map(attrgetter(field), rows)) for name in cell.split(",")]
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
