"""The model time = latency + size / bandwidth, fitted to a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Fit:
    latency_us: float
    algbw_GBps: float  # which ever larger messages approach
    worst_error_pct: float  # of the model against the row that it fits least

    @property
    def half_size_bytes(self) -> float:
        """Where the model reaches half of its peak: latency and transfer take equally long."""
        return self.latency_us * self.algbw_GBps * 1e3

    def time_us(self, size_bytes: float) -> float:
        return self.latency_us + size_bytes / self.algbw_GBps / 1e3


def fit(points: Sequence[tuple[int, float]]) -> Fit | None:
    """From (size_bytes, time_us). None where the sizes do not show both a latency and a bandwidth.

    It minimises the relative error: times span six decades, and the largest would otherwise set the latency.
    """
    if len({size for size, _ in points}) < 3:
        return None
    ones, sizes = [1 / time for _, time in points], [size / time for size, time in points]
    aa, bb = sum(one * one for one in ones), sum(size * size for size in sizes)
    ab = sum(one * size for one, size in zip(ones, sizes, strict=True))
    if not (determinant := aa * bb - ab * ab) > 0:
        return None
    latency_us = (sum(ones) * bb - sum(sizes) * ab) / determinant
    us_per_byte = (sum(sizes) * aa - sum(ones) * ab) / determinant
    if not (latency_us > 0 and us_per_byte > 0 and min(points)[0] <= latency_us / us_per_byte <= max(points)[0]):
        return None
    worst = max(abs((latency_us + size * us_per_byte) / time - 1) for size, time in points)
    return Fit(latency_us, 1e-3 / us_per_byte, 100 * worst)
