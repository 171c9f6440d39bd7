"""The runs that count, as a file for node-exporter's textfile collector.

No label holds a run's id, time or --label, so each night's run continues the series of the night before.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median

from ccbench.benchmarks.registry import row_kinds
from ccbench.job.stage import RowCounts
from ccbench.results.gauges import MOST_FIGURES, Gauges
from ccbench.results.records import Measurement
from ccbench.results.stored import StoredRun, conditions_in_words
from ccbench.results.verdict_files import VERDICT_LABELS
from ccbench.verdict.overall import Overall

_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_PREFIXES = {"": 1.0, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_RATE = re.compile(r"([kMGT]?)(\w+)/s")


def metrics(file_name: str, overall: Overall, row_counts: RowCounts | None = None) -> str:
    """`row_counts` are for a run of which only a sample of the rows was kept."""
    gauges, verdict, runs = Gauges(file_name), overall.verdict, [run.run for run in overall.counting]
    gauges.set_verdict(verdict.word, VERDICT_LABELS)
    _set_run(gauges, runs[-1])
    kinds = {kind.KIND for kind in row_kinds().values()}
    row_counts = row_counts or Counter((row.KIND, row.status) for stored in runs for row in stored.rows)
    for (kind, status), count in row_counts.items():
        if kind in kinds:
            gauges.set("rows", count, kind=kind, status=status)
    for topic, count in Counter(fault.topic for fault in verdict.faults).items():
        gauges.set("findings", count, topic=topic)
    current = overall.current
    finished = {host for run in current if run.item.is_finished for host in run.item.hosts}
    for host in sorted(verdict.host_verdicts, key=lambda found: found.host):
        gauges.set("host_status", 1, host=host.host, status=host.status)
        if host.status == "blamed" or host.host in finished:
            gauges.set("host_blamed", host.status == "blamed", host=host.host)
    for run in current:
        failed = {fault.stage for fault in overall.counting[run].faults}
        for check in run.run.verdicts:
            gauges.set("check_passed", check.status == "ok" or check.check not in failed, check=check.check)
            if check.margin_pct is not None and (check.status == "ok" or check.check in failed):
                gauges.set("check_margin_ratio", check.margin_pct / 100, check=check.check)
    _set_figures(gauges, [row for run in current for row in run.run.measurements])
    return gauges.text()


def _set_run(gauges: Gauges, stored: StoredRun) -> None:
    if stored.clock:  # for a log without a date, the present time would make an old run look fresh
        gauges.set("run_start_timestamp_seconds", stored.clock[0].timestamp())
    if stored.outcome and stored.outcome.elapsed_s is not None:
        gauges.set("run_duration_seconds", stored.outcome.elapsed_s)
    if stored.run.nranks:
        gauges.set("run_ranks", stored.run.nranks)


def _in_base_unit(unit: str) -> tuple[str, float]:
    """The metric for a row's figure, and the factor to its unit."""
    if unit in _SECONDS:
        return "time_seconds", _SECONDS[unit]
    if rate := _RATE.fullmatch(unit):
        return "bandwidth_bytes_per_second" if rate[2] == "B" else "operations_per_second", _PREFIXES[rate[1]]
    return "figure", 1.0


def _set_figures(gauges: Gauges, rows: Sequence[Measurement]) -> None:
    """The median and the worst of the rows that share their labels: a soak's passes, or a host's links."""
    alike: dict[tuple[str, ...], list[Measurement]] = defaultdict(list)
    for row in rows:
        if row.figure and row.point is not None and not row.is_wrong:
            key = row.KIND, row.stage, conditions_in_words(row), *row.monitored_as, row.figure_unit
            alike[key].append(row)
    gauges.set("figures_left_out", max(0, len(alike) - MOST_FIGURES))
    for (*texts, unit), own in list(alike.items())[:MOST_FIGURES]:
        labels = dict(zip(("kind", "check", "conditions", "series", "point", "host"), texts, strict=True))
        name, factor = _in_base_unit(unit)
        figures = [factor * row.figure for row in own if row.figure]
        with_unit = labels | {"unit": unit} if name == "figure" else labels
        _set_statistics(gauges, name, figures, own[0].higher_is_better, with_unit)
        if rates := [1e9 * row.busbw_GBps for row in own if row.busbw_GBps]:
            _set_statistics(gauges, "bus_bandwidth_bytes_per_second", rates, True, labels)


def _set_statistics(
    gauges: Gauges, name: str, values: list[float], higher_is_better: bool | None, labels: dict[str, str]
) -> None:
    gauges.set(name, median(values), **labels, statistic="median")
    if higher_is_better is not None:
        gauges.set(name, min(values) if higher_is_better else max(values), **labels, statistic="worst")
