"""Every benchmark. An entry here gets its command, its check in suites, its files, `compare` and `report`."""

import importlib
from collections.abc import Iterator, Mapping
from typing import Any, cast

from ccbench.benchmarks.benchmark import Benchmark
from ccbench.results.records import CheckRow, Row, TimedRow
from ccbench.settings.resolve import Setting, settings_of

MODULES = {
    "run": "sweep",
    "links": "links",
    "doctor": "doctor",
    "overlap": "overlap",
    "probe": "probes",
    "replay": "replay",
    "tune": "tune",
}
"""For each command, the module beside this one that exports its `BENCHMARK`."""


class _Benchmarks(Mapping[str, Benchmark[Any, Any]]):
    """By command. Each is imported when it is asked for, so that a run does not wait for the others."""

    def __getitem__(self, command: str) -> Benchmark[Any, Any]:
        return cast(Benchmark[Any, Any], importlib.import_module(f"{__package__}.{MODULES[command]}").BENCHMARK)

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
    return [benchmark.sample for benchmark in BENCHMARKS.values() if benchmark.sample]


def all_settings() -> list[Setting]:
    return [setting for benchmark in BENCHMARKS.values() for setting in settings_of(*benchmark.groups).values()]


def known_variables() -> Iterator[str]:
    """Those of the benchmarks and of accept, and those that other software makes for any package."""
    # Module systems set ROOT, HOME and the like; a Kubernetes service sets PORT and SERVICE_*.
    others = ("CONFIG", "JOB_ID", "JUNIT", "ROOT", "HOME", "DIR", "PATH", "HOST", "PORT", "VERSION")
    yield from (f"CCBENCH_{name}" for name in others)
    yield from (setting.variable for setting in all_settings())
