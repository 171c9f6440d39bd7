"""Stored runs, cut into the parts that a check can draw on, and what it drew."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ccbench.analysis.series import by_point, by_series
from ccbench.config.declare import show
from ccbench.config.suite import Check
from ccbench.config.tuning import is_tuning
from ccbench.results.records import CheckRow, Finding, Row
from ccbench.results.stored import FINISHED, StoredRun


@dataclass(frozen=True, eq=False)
class Part:
    """A plain run, or what one check of an `accept` run measured."""

    stored: StoredRun
    stage: str
    rows: Sequence[Row]
    findings: Sequence[Finding]
    lacks: str
    settings: Mapping[str, str]
    tuning: Mapping[str, str]

    @cached_property
    def series(self) -> list[tuple[Any, dict[int, list[Row]]]]:
        """An example of each series, and its rows by point."""
        return [(rows[0], dict(by_point(rows))) for rows in by_series(self.rows).values()]

    def env_mismatch(self, check: Check) -> str:
        """Only our JSONL proves a variable unset: a log may be silent on it, and a CSV always is."""
        for name, value in check.env.items():
            recorded = is_tuning(name) and self.stored.run.tool == "ccbench" and bool(self.stored.run.ranks)
            if (name in self.tuning or recorded) and self.tuning.get(name, "").lower() != value.lower():
                return f"{name}={self.tuning[name]}" if name in self.tuning else f"{name} unset"
        return ""


@dataclass
class Evidence:
    """Each measurement is a list with an entry for each group: that group's rows, many in a soak."""

    measurements: list[list[list[Row]]] = field(default_factory=list)
    parts: dict[Part, None] = field(default_factory=dict)  # in the order of first use
    gaps: list[str] = field(default_factory=list)  # the rows that no run has
    # A scan of links is judged anew under the check's limits: its findings, and each class's slowest pair and floor.
    findings: list[Finding] | None = None
    floors: list[tuple[Row, float, float]] = field(default_factory=list)

    @property
    def rows(self) -> Iterator[Row]:
        return (row for groups in self.measurements for rows in groups for row in rows)


def parts_of(stored: StoredRun) -> list[Part]:
    run, checks = stored.run, stored.written_checks
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in stored.rows:
        if not isinstance(row, CheckRow):
            rows[row.stage].append(row)
    if not checks:
        settings = {key: show(value) for key, value in run.settings.items()}
        return [Part(stored, "", own, stored.findings, stored.lacks, settings, run.tuning) for own in rows.values()]
    # The run's record holds the variables of its first workers, with the first check's own among them.
    inherited = {name: value for name, value in run.tuning.items() if name not in _mapping(checks[0].get("env"))}
    parts = []
    for check in checks:
        name = str(check.get("name"))
        findings = [finding for finding in stored.findings if finding.stage == name]
        finished = any(finding.topic == FINISHED for finding in findings)
        lacks = "" if finished else stored.lacks or "the check did not finish"
        tuning = inherited | _mapping(check.get("env"))
        settings = _mapping(next((check[key] for key in ("links", "overlap", "probe") if key in check), check))
        parts.append(Part(stored, name, rows[name], findings, lacks, settings, tuning))
    return parts


def _mapping(node: object) -> dict[str, str]:
    return {str(key): show(value) for key, value in node.items()} if isinstance(node, dict) else {}


def candidates(check: Check, runs: Sequence[Sequence[Part]]) -> list[Part]:
    """Latest first. Of an `accept` run that has a check of this name, only that one counts."""
    found = []
    for parts in reversed(runs):
        own = [part for part in parts if part.stage == check.name]
        found += own or sorted(parts, key=lambda part: len(part.tuning.items() ^ check.env.items()))
    return found
