"""What the rows of --scale say together: a table against the number of hosts, and the step at which busBW falls."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from ccbench.benchmarks.sweep.expected import bus_share
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.core.text import figure, number, some
from ccbench.core.units import format_size
from ccbench.verdict.assessment import Symptom
from ccbench.views.grid import Grid

SCALING = "scaling"
FALL_SHARE = 0.75  # a step falls if it keeps less than this share of the rate of the step before
FALL_FROM_BYTES = 2**20  # smaller sizes are bound by latency, which grows with the ranks on any network


@dataclass(frozen=True)
class Step:
    """One series on one number of hosts: its rows at the smallest and at the largest size."""

    smallest: SweepRow
    largest: SweepRow


def scalings(rows: Iterable[SweepRow]) -> list[tuple[str, list[Step]]]:
    """The name of each series and its steps, the fewest hosts first."""
    series: dict[tuple[str, Hashable], dict[int, list[SweepRow]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.nhosts and row.figure and not row.is_wrong:
            series[replace(row, group="all").series_name, row.stage][row.nhosts].append(row)

    def step(of_sizes: list[SweepRow]) -> Step:
        by_size = sorted(of_sizes, key=lambda row: row.size_bytes or 0)
        return Step(by_size[0], by_size[-1])

    return [(name, [step(steps[nhosts]) for nhosts in sorted(steps)]) for (name, _), steps in series.items()]


def scale_grid(rows: Iterable[SweepRow]) -> Grid:
    lines = [
        [
            name,
            str(step.largest.nhosts),
            str(step.largest.nranks),
            number(step.largest.busbw_GBps),
            "" if step.largest.efficiency_pct is None else f"{step.largest.efficiency_pct:.0f}%",
            number(step.smallest.time_us),
        ]
        for name, steps in scalings(rows)
        for step in steps
    ]
    note = "busBW and efficiency are at the largest size, and latency is at the smallest."
    headers = ["", "hosts", "ranks", "busBW (GB/s)", "efficiency", "latency (us)"]
    return Grid("Against the number of hosts", headers, lines, [note])


def _host_rate(row: SweepRow) -> float:
    """The rate through a host's NICs. Unlike all_to_all's busBW, it stays level as a healthy job grows."""
    return (row.busbw_GBps or 0) / (bus_share(row.test, row.nranks or 0, row.nhosts or 1) or 1)


def falls(rows: Iterable[SweepRow]) -> Iterator[Symptom]:
    """A remark on the steepest fall of each series. It blames none of the added hosts: a switch may be the cause."""
    for name, steps in scalings(rows):
        # A step of one host crosses no network, so nothing can be compared with it.
        across = [step.largest for step in steps if (step.largest.nhosts or 0) > 1 and step.largest.busbw_GBps]
        changes = [(_host_rate(after) / _host_rate(before), before, after) for before, after in pairwise(across)]
        if not changes:
            continue
        share_kept, before, after = min(changes, key=lambda change: change[0])
        beyond_noise = 100 * (1 - share_kept) > max(before.noise_pct, after.noise_pct)
        if share_kept < FALL_SHARE and beyond_noise and (before.size_bytes or 0) >= FALL_FROM_BYTES:
            yield _fall(name, before, after)


def _fall(name: str, before: SweepRow, after: SweepRow) -> Symptom:
    evidence = (
        f"{figure(before.busbw_GBps)} GB/s on {before.nhosts} hosts to {figure(after.busbw_GBps)} on {after.nhosts}"
    )
    if added := [host for host in after.host_names if host not in before.host_names]:
        evidence += f", which adds {some(added)}"
    advice = "run `ccbench links` to tell a slow host from a limit of the fabric"
    if before.nhosts == 2 and before.test == "all_reduce" and before.network:
        advice = "try NCCL_ALGO=Ring: on two hosts, NCCL's tree beats the NICs' rate"
    seen = f"{name} at {format_size(before.size_bytes or 0)} slows down as hosts are added"
    return Symptom("ok", SCALING, seen, evidence=f"from {evidence}", advice=advice)
