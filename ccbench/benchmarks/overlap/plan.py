"""From settings to the cases of `ccbench overlap`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ccbench.benchmarks.benchmark import Plan
from ccbench.benchmarks.overlap.settings import (
    ACCELERATOR_SHAPE,
    ALL_GATHER_GEMM,
    CHUNKS_TRIED,
    CPU_SHAPE,
    OverlapSettings,
)
from ccbench.core.dtypes import DTYPES
from ccbench.job.launch import foresee
from ccbench.settings.declare import show


@dataclass(frozen=True)
class OverlapCase:
    """One row. Its fields are those of `OverlapRow`."""

    pattern: str
    dtype: str
    m: int
    k: int
    n: int

    def __str__(self) -> str:
        return f"{self.pattern} {self.dtype} {self.shape}"

    @property
    def shape(self) -> str:
        return f"{self.m}x{self.k}x{self.n}"

    @property
    def gathers(self) -> bool:
        return self.pattern == ALL_GATHER_GEMM

    @property
    def element_bytes(self) -> int:
        return DTYPES[self.dtype].size_bytes

    @property
    def travelling_width(self) -> int:
        """Rows of A travel, or rows of the product."""
        return self.k if self.gathers else self.n

    def shard_rows(self, nranks: int) -> int:
        """Of each rank, with padding."""
        return math.ceil(self.m / nranks)

    def own_rows(self, rank: int, nranks: int) -> range:
        """Those of the true M rows that are the rank's; the padding comes last."""
        rows = self.shard_rows(nranks)
        return range(self.m)[rank * rows : (rank + 1) * rows]

    def input_rows(self, rank: int, nranks: int) -> range:
        return self.own_rows(rank, nranks) if self.gathers else range(self.m)

    def output_rows(self, rank: int, nranks: int) -> range:
        return range(self.m) if self.gathers else self.own_rows(rank, nranks)


def planned_cases(options: OverlapSettings, on_cpu: bool) -> list[OverlapCase]:
    shapes = options.shape or (CPU_SHAPE if on_cpu else ACCELERATOR_SHAPE,)
    # Files must mean the same on every device.
    dtypes = options.dtype or ("float" if on_cpu or options.data_dir else "bfloat16",)
    return [
        OverlapCase(pattern, dtype, *map(int, shape.split("x")))
        for pattern in options.pattern
        for dtype in dtypes
        for shape in shapes
    ]


def chunk_counts(options: OverlapSettings, case: OverlapCase, nranks: int) -> list[int]:
    """Those to choose from. A chunk has at least one row, and with one rank none travels."""
    most = case.shard_rows(nranks) if nranks > 1 else 1
    return sorted({min(chunks, most) for chunks in ([options.chunks] if options.chunks else CHUNKS_TRIED)})


@dataclass(frozen=True)
class OverlapPlan(Plan):
    @property
    def options(self) -> OverlapSettings:
        return self.settings.of(OverlapSettings)

    def __post_init__(self) -> None:
        settings, options = self.settings, self.options
        if options.data_dir is None:
            return
        if not options.data_dir:
            raise settings.refuse("data_dir", "names no folder; give one, or leave it out for seeded inputs")
        if not options.shape:
            raise settings.refuse("data_dir", "holds raw files, which do not tell their shape; add --shape MxKxN")
        for key in ("pattern", "dtype", "shape"):
            if len(settings.values[key] or ()) > 1:
                raise settings.refuse(key, f"is a list, but the files of --data-dir are for one {key}; give one")

    def preview(self) -> Iterator[str]:
        nranks, on_cpu = foresee(self.settings)
        cases = planned_cases(self.options, on_cpu)
        yield f"plan: {len(cases)} rows on {nranks} ranks on {'the CPU' if on_cpu else 'accelerators'}"
        for case in cases:
            padding = f", M padded to {case.shard_rows(nranks) * nranks}" if case.m % nranks else ""
            yield f"  {case}: chunks {show(chunk_counts(self.options, case, nranks))}{padding}"
