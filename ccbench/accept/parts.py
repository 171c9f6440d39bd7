"""Cuts stored runs into the parts that a check can draw on."""

from collections import defaultdict
from collections.abc import Sequence

from ccbench.accept.suite import Check
from ccbench.benchmarks.evidence import Part
from ccbench.benchmarks.registry import BENCHMARKS
from ccbench.core.findings import Topic
from ccbench.results.records import Measurement
from ccbench.results.stored import StoredRun
from ccbench.settings.declare import show


def parts_of(stored: StoredRun) -> list[Part]:
    run, checks = stored.run, stored.written_checks
    rows: dict[str, list[Measurement]] = defaultdict(list)
    for row in stored.measurements:
        rows[row.stage].append(row)
    if not checks:
        settings = {key: show(value) for key, value in run.settings.items()}
        return [Part(stored, "", own, stored.findings, stored.lacks, settings, run.tuning) for own in rows.values()]
    stages = {stage.name: stage.tuning for stage in stored.stages}
    # Files of 0.1.0 have only the variables of the first workers, with the first check's own among them.
    inherited = {name: value for name, value in run.tuning.items() if name not in _mapping(checks[0].get("env"))}
    parts = []
    for check in checks:
        name = str(check.get("name"))
        findings = [finding for finding in stored.findings if finding.stage == name]
        finished = any(finding.topic == Topic.FINISHED for finding in findings)
        lacks = "" if finished else stored.lacks or "the check did not finish"
        tuning = stages.get(name, inherited) | _mapping(check.get("env"))
        settings = _mapping(next((check[key] for key in BENCHMARKS if key in check), check))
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
