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
_MOST_SLACK_PCT = 90  # so that even the noisiest row has a limit
_EVEN_FROM_BYTES = 2**20  # smaller sizes are too noisy to call hosts unequal
_NEW_FILE = FileKind("--from-baseline would replace it", lambda path: False, may_be_stdout=True)  # suites get edited
# These variables change the figures on any cluster, so the suite keeps them. Others name one site's NICs and files.
_PINNED = ("NCCL_ALGO", "NCCL_PROTO", "NCCL_NVLS_ENABLE", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS")


def suite_from(runs: Sequence[StoredRun], tolerance_pct: float) -> dict[str, Any]:
    """Each measurement comes from the latest run that has it, and from the slowest of the runs equal to that."""
    checks: dict[str, dict[str, Any]] = {}
    used: list[StoredRun] = []
    judged = [judged_run_of(stored, assess_stored(stored)) for stored in in_order(runs)]
    counting = still_counting(judged)
    for latest in counting:
        if latest.item.faults:
            _refuse(latest.run, latest.item.text)
    _require_even([latest.run for latest in counting], tolerance_pct)
    for alike in _equal_runs([each.run for each in judged if not each.item.faults]):
        fresh = {name: check for name, check in _checks(alike, tolerance_pct) if name not in checks}
        if fresh or not used:
            _require_links(alike[0])
            checks |= fresh
            used.append(alike[0])
    if not checks:
        raise UsageError(f"{used[0].source} has no figure to set a limit by; give another run")
    if len(checks) > MOST_CHECKS:
        problem = f"has {len(checks)} measurements and a suite takes {MOST_CHECKS}"
        raise UsageError(f"{used[0].source} {problem}; give another run")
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
    """Groups the runs that were made under the same conditions. The groups, and the runs in each, are latest first."""
    groups: dict[str, list[StoredRun]] = defaultdict(list)
    for stored in reversed(runs):
        groups[conditions(stored)].append(stored)
    return iter(groups.values())


def _require_even(runs: Sequence[StoredRun], tolerance_pct: float) -> None:
    """Refuses hosts that differ much. The limits come from the slowest, so one slow host would let all be as slow."""
    rates: dict[Hashable, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    rows = [row for stored in runs for row in stored.measurements if row.IS_CURVE and row.busbw_GBps]
    largest = max((row.point or 0 for row in rows), default=0)
    if largest < _EVEN_FROM_BYTES:
        return
    for row in rows:
        if row.point == largest:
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
    writers = {benchmark.row: benchmark.baseline for benchmark in BENCHMARKS.values() if benchmark.baseline}
    for stage in (stage for stored in alike for stage in stages_of(stored)):
        for row in (row for rows in by_series(stage.rows).values() for row in rows):
            # The suite names the job's backend, so the other backends of a race get no check.
            is_other_backend = row.impl and row.backend != stage.stored.run.backend
            if not row.figure or is_other_backend or type(row) not in writers:
                continue
            if key := writers[type(row)].key(row):
                _, rows = measurements.setdefault((type(row), stage.name, key), (stage, []))
                rows.append(row)
    names: set[str] = set()
    for stage, rows in measurements.values():
        spread_pct = max(row.noise_pct for row in rows)
        slack = min(max(tolerance_pct, spread_pct), _MOST_SLACK_PCT) / 100
        name, check = writers[type(rows[0])].write(rows, stage, slack)
        name = f"{name} ({stage.name})" if name in names else name
        names.add(name)
        yield name, without_empty(check | {"env": {n: stage.tuning[n] for n in _PINNED if n in stage.tuning}})


def write_baseline(runs: Sequence[StoredRun], tolerance: str, name: str) -> int:
    tolerance_pct = parsed("--tolerance", tolerance, units.percent)
    if not 0 <= tolerance_pct < 100:
        raise FlagError(f"--tolerance {tolerance} leaves no limit; give less than 100%")
    prepare([Output.of_flag("the suite", name, _NEW_FILE)])
    write_whole(name, yaml.safe_dump(suite_from(runs, tolerance_pct), sort_keys=False, allow_unicode=True, width=120))
    return Exit.OK
