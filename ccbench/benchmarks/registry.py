"""Every benchmark. An entry here gets its command, its check in suites, its files, `compare` and `report`."""

from typing import Any

from ccbench.benchmarks import doctor, links, overlap, probes, replay, sweep, tune
from ccbench.benchmarks.benchmark import Benchmark
from ccbench.results.records import CheckRow, Row, TimedRow
from ccbench.settings.resolve import Setting, settings_of

BENCHMARKS: dict[str, Benchmark[Any, Any]] = {
    benchmark.command: benchmark
    for benchmark in (
        sweep.BENCHMARK,
        links.BENCHMARK,
        doctor.BENCHMARK,
        overlap.BENCHMARK,
        probes.BENCHMARK,
        replay.BENCHMARK,
        tune.BENCHMARK,
    )
}
DEFAULT = sweep.BENCHMARK.command
"""What a bare `ccbench` runs, and a check that names no other."""


def row_kinds() -> dict[str, type[Row]]:
    """The kind of row in each command's CSV. Its JSONL may hold other kinds too."""
    return {command: benchmark.row for command, benchmark in BENCHMARKS.items()} | {"accept": CheckRow}


def sample_kinds() -> list[type[TimedRow]]:
    return [benchmark.sample for benchmark in BENCHMARKS.values() if benchmark.sample]


def all_settings() -> list[Setting]:
    return [setting for benchmark in BENCHMARKS.values() for setting in settings_of(*benchmark.groups).values()]


def known_variables() -> set[str]:
    """Those of the benchmarks and of accept, and those that other software makes for any package."""
    # Module systems set ROOT, HOME and the like; a Kubernetes service sets PORT and SERVICE_*.
    others = ("CONFIG", "JOB_ID", "JUNIT", "ROOT", "HOME", "DIR", "PATH", "HOST", "PORT", "VERSION")
    return {setting.variable for setting in all_settings()} | {f"CCBENCH_{name}" for name in others}
