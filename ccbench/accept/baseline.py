"""A suite from a known-good run: what it measured, with limits a little short of its figures."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from statistics import median
from typing import Any, NoReturn

import yaml

from ccbench.accept.stages import stages_of
from ccbench.benchmarks.benchmark import without_empty
from ccbench.benchmarks.matched_rows import StageRows
from ccbench.benchmarks.registry import BENCHMARKS, assess_stored
from ccbench.core import units
from ccbench.core.errors import Exit, FlagError, UsageError, parsed
from ccbench.core.text import figure, some
from ccbench.results.files import write_whole
from ccbench.results.outputs import FileKind, Output, prepare
from ccbench.results.records import Measurement
from ccbench.results.stored import StoredRun, by_series, conditions
from ccbench.settings.job import BACKENDS, DEVICES
from ccbench.verdict.runs import in_order, judged_run_of, still_counting

MOST_CHECKS = 500
_EVEN_FROM_BYTES = 2**20  # smaller sizes are too noisy to call hosts unequal
_NEW_FILE = FileKind("--from-baseline would replace it", lambda path: False, may_be_stdout=True)  # suites get edited
# They change the figure, wherever the suite runs. Other variables name this site's interfaces and files.
_PINNED = ("NCCL_ALGO", "NCCL_PROTO", "NCCL_NVLS_ENABLE", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS")


def suite_from(runs: Sequence[StoredRun], tolerance_pct: float) -> dict[str, Any]:
    """Each measurement comes from the latest run that has it, and from the slowest of the runs equal to that."""
    checks: dict[str, dict[str, Any]] = {}
    used: list[StoredRun] = []
    runs = in_order(runs)
    judged_runs = [judged_run_of(stored, assess_stored(stored)) for stored in runs]
    for judged_run in (judged_run for judged_run in still_counting(judged_runs) if judged_run.item.faults):
        _refuse(judged_run.run, judged_run.item.text)
    _require_even([judged_run.run for judged_run in still_counting(judged_runs)], tolerance_pct)
    for alike in _equal_runs([judged_run.run for judged_run in judged_runs if not judged_run.item.faults]):
        fresh = {name: check for name, check in _checks(alike, tolerance_pct) if name not in checks}
        if fresh or not used:
            _require_links(alike[0])
            checks |= fresh
            used.append(alike[0])
    if not 0 < len(checks) <= MOST_CHECKS:
        count = (
            f"{len(checks)} measurements and a suite takes {MOST_CHECKS}" if checks else "no figure to set a limit by"
        )
        raise UsageError(f"{used[0].source} has {count}; give another run")
    run = used[0].run
    top = {
        "name": f"as good as {run.label or run.run_id}",
        "source": f"run {', '.join(s.run.run_id for s in used)}, less {tolerance_pct:g}% or, if more, a row's spread",
        "min_ranks": min((stored.run.nranks or 0) for stored in used),
        "device": run.device if run.device in DEVICES else None,
        "backend": run.backend if run.backend in BACKENDS else None,
        "ranks_per_node": run.settings.get("ranks_per_node"),
        "scaleup_group_size": run.settings.get("scaleup_group_size"),
    }
    return without_empty(top) | {"checks": [{"name": name, **check} for name, check in checks.items()]}


def _equal_runs(runs: list[StoredRun]) -> Iterator[list[StoredRun]]:
    """Latest first, and within each the latest first."""
    groups: dict[str, list[StoredRun]] = defaultdict(list)
    for stored in reversed(runs):
        groups[conditions(stored)].append(stored)
    return iter(groups.values())


def _require_even(runs: Sequence[StoredRun], tolerance_pct: float) -> None:
    """Limits come from the slowest or the latest, so a slow host among good ones would let all be as slow."""
    rates: dict[Hashable, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    rows = [row for stored in runs for row in stored.measurements if row.IS_CURVE and row.busbw_GBps]
    largest = max((row.point or 0 for row in rows), default=0)
    for row in (row for row in rows if row.point == largest >= _EVEN_FROM_BYTES):
        rates[row.subject, row.nranks, row.stage][some(row.host_names)].append(row.busbw_GBps or 0)
    for by_hosts in rates.values():
        usual = [(median(own), hosts) for hosts, own in by_hosts.items()]
        (low, slowest), (high, fastest) = min(usual), max(usual)
        if low < high * (1 - 2 * max(tolerance_pct, 10) / 100):
            problem = f"{slowest} reaches {figure(low)} GB/s and {fastest} {figure(high)}"
            raise UsageError(f"these hosts are no baseline: {problem}; leave the slow one out, or raise --tolerance")


def _require_links(stored: StoredRun) -> None:
    for row in stored.measurements:
        if row.shared_device or row.nranks == 1:
            _refuse(stored, "nothing crossed a link between two devices")
        elif not row.is_identified:
            _refuse(stored, "it does not give its test or rank count (see --test and --nranks)")


def _refuse(stored: StoredRun, problem: str) -> NoReturn:
    raise UsageError(f"run {stored.name} of {stored.source} is no baseline: {problem}; choose one with --run-id")


def _checks(alike: list[StoredRun], tolerance_pct: float) -> Iterator[tuple[str, dict[str, Any]]]:
    measurements: dict[tuple[Any, ...], tuple[StageRows, list[Measurement]]] = {}
    ways = {benchmark.row: benchmark.baseline for benchmark in BENCHMARKS.values() if benchmark.baseline}
    for stage in (stage for stored in alike for stage in stages_of(stored)):
        for row in (row for rows in by_series(stage.rows).values() for row in rows):
            is_candidate = row.impl and row.backend != stage.stored.run.backend  # the suite names the job's backend
            if row.figure and not is_candidate and type(row) in ways and (key := ways[type(row)].key(row)):
                measurements.setdefault((type(row), stage.name, key), (stage, []))[1].append(row)
    names: set[str] = set()
    for stage, rows in measurements.values():
        spread_pct = max(row.noise_pct for row in rows)
        name, check = ways[type(rows[0])].write(rows, stage, min(max(tolerance_pct, spread_pct), 90) / 100)
        name = f"{name} ({stage.name})" if name in names else name
        names.add(name)
        yield name, without_empty(check | {"env": {n: stage.tuning[n] for n in _PINNED if n in stage.tuning}})


def write_baseline(runs: Sequence[StoredRun], tolerance: str, name: str) -> int:
    if not 0 <= (tolerance_pct := parsed("--tolerance", tolerance, units.percent)) < 100:
        raise FlagError(f"--tolerance {tolerance} leaves no limit; give less than 100%")
    prepare([Output.of_flag("the suite", name, _NEW_FILE)])
    write_whole(name, yaml.safe_dump(suite_from(runs, tolerance_pct), sort_keys=False, allow_unicode=True, width=120))
    return Exit.OK
