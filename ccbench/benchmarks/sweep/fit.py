"""The model time = latency + size / bandwidth, fitted to a sweep."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.core.text import number
from ccbench.core.units import format_memory
from ccbench.results.stored import Curve
from ccbench.views.grid import MOST_LISTED, Grid

_WORST_MISFIT = 0.9  # a row ten times slower than the model, as in a collapse, would bend it
_MOST_FITTED = 4000  # a curve with more rows is thinned first


@dataclass(frozen=True)
class Fit:
    latency_us: float
    algbw_GBps: float  # the rate that ever larger messages approach
    worst_error_pct: float  # of the model against the row that it fits least
    # Where the rows themselves first reach half of their peak. A library changes its protocol with the size, so
    # this may lie far from the model's.
    measured_half_bytes: float | None

    @property
    def half_size_bytes(self) -> float:
        """Where the model reaches half of its peak: latency and transfer take equally long."""
        return self.latency_us * self.algbw_GBps * 1e3

    def time_us(self, size_bytes: float) -> float:
        return self.latency_us + size_bytes / self.algbw_GBps / 1e3


def fit(points: Sequence[tuple[int, float]]) -> Fit | None:
    """From (size_bytes, time_us). None where the sizes do not show both a latency and a bandwidth.

    Least squares gives the slope, which the large sizes decide. Its intercept would be their noise, so the latency is
    what the smallest third of the sizes takes beyond that slope.
    """
    ordered = sorted(dict(points).items())
    if len(ordered) < 3:
        return None
    us_per_byte = statistics.linear_regression(*zip(*ordered, strict=True)).slope
    latency_us = statistics.median(time - size * us_per_byte for size, time in ordered[: len(ordered) // 3])
    if not (latency_us > 0 and us_per_byte > 0 and ordered[0][0] <= latency_us / us_per_byte <= ordered[-1][0]):
        return None
    worst = max(abs((latency_us + size * us_per_byte) / time - 1) for size, time in ordered)
    if worst > _WORST_MISFIT:
        return None
    return Fit(latency_us, 1e-3 / us_per_byte, 100 * worst, _measured_half(ordered))


def _measured_half(ordered: list[tuple[int, float]]) -> float | None:
    """The size at which the rows first reach half of their peak rate, interpolated between two of them."""
    half = max(size / time for size, time in ordered) / 2
    for (size, time), (next_size, next_time) in pairwise(ordered):
        bytes_short, bytes_beyond = half * time - size, next_size - half * next_time
        if bytes_short <= 0:
            return None  # the first row is already past it
        if bytes_beyond >= 0:
            return size + (next_size - size) * bytes_short / (bytes_short + bytes_beyond)
    return None


def fit_of(curve: Curve[SweepRow]) -> Fit | None:
    rows = [row for row in curve.rows[:: len(curve.rows) // _MOST_FITTED + 1] if row.nranks != 1 and row.figure]
    return fit([(row.size_bytes, row.time_us) for row in rows if row.size_bytes and row.time_us])


def fit_grid(curves: Sequence[Curve[SweepRow]]) -> Grid:
    rows = []
    for curve in curves[:MOST_LISTED]:
        if model := fit_of(curve):
            peak = max(row.busbw_GBps or 0 for row in curve.rows)
            names = [curve.run_name, curve.title, curve.detail]
            figures = [number(model.latency_us), number(model.algbw_GBps), format_memory(round(model.half_size_bytes))]
            half = format_memory(round(model.measured_half_bytes)) if model.measured_half_bytes else ""
            rows.append([*names, *figures, f"{model.worst_error_pct:.0f}%", number(peak or None), half])
    headers = ["run", "", "", "latency (us)", "algBW (GB/s)", "half of peak at", "worst misfit"]
    headers += ["measured: peak busBW", "half of it at"]
    return Grid("Fit: time = latency + size / algBW", headers, rows).trimmed()
