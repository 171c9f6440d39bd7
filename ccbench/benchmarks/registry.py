"""Every benchmark. An entry here gets its command, its check in suites, its files, `compare` and `report`."""

import importlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from types import ModuleType
from typing import Any, cast

from ccbench.benchmarks.benchmark import Benchmark
from ccbench.results.records import LIBRARY_LOG, CheckRow, Measurement, Row, TimedRow
from ccbench.results.stored import StoredRun
from ccbench.settings.resolve import Setting, settings_of
from ccbench.verdict.assessment import Assessment, Criteria, combined
from ccbench.verdict.checks import assess_checks
from ccbench.verdict.events import assess_library_log, with_events
from ccbench.verdict.overall import Overall
from ccbench.verdict.runs import in_order, judged_run_of, with_one_spelling

MODULES = {
    "run": "sweep",
    "links": "links",
    "fabric": "fabric",
    "doctor": "doctor",
    "preflight": "preflight",
    "overlap": "overlap",
    "moe": "moe",
    "probe": "probes",
    "replay": "replay",
    "tune": "tune",
    "verify": "verify",
}
"""For each command, the module beside this one that exports its `BENCHMARK`."""


@cache  # it is asked for again with each file that is read
def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{name}")


class _Benchmarks(Mapping[str, Benchmark[Any, Any]]):
    """By command. Each is imported when it is asked for, so that a run does not wait for the others."""

    def __getitem__(self, command: str) -> Benchmark[Any, Any]:
        return cast(Benchmark[Any, Any], _module(MODULES[command]).BENCHMARK)

    def __iter__(self) -> Iterator[str]:
        return iter(MODULES)

    def __len__(self) -> int:
        return len(MODULES)


BENCHMARKS = _Benchmarks()
DEFAULT = "run"
"""What a bare `ccbench` runs, and a check that names no other."""


def row_kinds() -> dict[str, type[Row]]:
    """The kind of row in each command's CSV. Its JSONL may hold other kinds too."""
    return {command: benchmark.row for command, benchmark in BENCHMARKS.items()} | {"accept": CheckRow}


def sample_kinds() -> list[type[TimedRow]]:
    return [benchmark.row.SAMPLE for benchmark in BENCHMARKS.values() if benchmark.row.SAMPLE]


def assess_stored(stored: StoredRun) -> Assessment:
    """The verdict that the run's own command gives it."""
    if stored.run.tool == LIBRARY_LOG:
        return assess_library_log(stored)
    if stored.verdicts:
        return assess_suite_run(stored)
    return with_events(assess_measurements(stored, stored.measurements), stored)


def assess_measurements(stored: StoredRun, rows: Sequence[Measurement]) -> Assessment:
    """Judges rows as their own commands would, with no suite. The rows of each stage are judged apart."""
    by_row = {benchmark.row: benchmark for benchmark in BENCHMARKS.values()}
    parts: dict[tuple[type, str], list[Measurement]] = defaultdict(list)
    for row in rows:
        if type(row) in by_row:
            parts[type(row), row.stage].append(row)
    for kind, stage in list(parts):  # rows that another benchmark's rows sum up are not judged twice
        for summed_up in by_row[kind].evidence:
            parts.pop((summed_up, stage), None)
    found = [
        by_row[kind].assessed(replace(stored, rows=tuple(own)), own, Criteria()) for (kind, _), own in parts.items()
    ]
    return found[0] if len(found) == 1 else combined(found)


def assess_all(runs: Sequence[StoredRun]) -> Overall:
    return Overall([judged_run_of(stored, assess_stored(stored)) for stored in in_order(with_one_spelling(runs))])


def assess_suite_run(stored: StoredRun) -> Assessment:
    return with_events(assess_checks(stored, stored.verdicts), stored)


def all_settings() -> list[Setting]:
    return [setting for benchmark in BENCHMARKS.values() for setting in settings_of(*benchmark.groups).values()]


def known_variables() -> Iterator[str]:
    """The CCBENCH_* variables that are no misspellings: our own, and those that other software sets for any package."""
    # Module systems set ROOT, HOME and the like; a Kubernetes service sets PORT and SERVICE_*.
    others = ("CONFIG", "JOB_ID", "JUNIT", "ROOT", "HOME", "DIR", "PATH", "HOST", "PORT", "VERSION")
    yield from (f"CCBENCH_{name}" for name in others)
    yield from (setting.variable for setting in all_settings())
