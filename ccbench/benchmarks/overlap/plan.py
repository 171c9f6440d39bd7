"""Settings of `ccbench overlap`, and the cases that they select."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ccbench.backends import accelerators
from ccbench.benchmarks.benchmark import Deferred, Plan
from ccbench.benchmarks.race.plan import RacePlan
from ccbench.core import units
from ccbench.core.dtypes import DTYPE_ALIASES, DTYPES
from ccbench.job.launch import foresee
from ccbench.settings.implementations import with_backend_for
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Settings, setting, show

ALL_GATHER_GEMM, GEMM_REDUCE_SCATTER = PATTERNS = ("all_gather_gemm", "gemm_reduce_scatter")
GEMM_DTYPES = ("half", "bfloat16", "float")
CHUNKS_TRIED = (1, 2, 4, 8, 16)
_LONGEST_SIDE = 2**31 - 1  # BLAS counts in 32 bits
CPU_SHAPE, ACCELERATOR_SHAPE = "2048x2048x512", "8192x8192x8192"
_pattern = units.choice(
    PATTERNS,
    dict.fromkeys(["allgather_gemm", "all_gather"], ALL_GATHER_GEMM)
    | dict.fromkeys(["gemm_reducescatter", "reduce_scatter"], GEMM_REDUCE_SCATTER),
)
_dtype = units.choice(GEMM_DTYPES, {alias: name for alias, name in DTYPE_ALIASES.items() if name in GEMM_DTYPES})


def _shape(text: str) -> str:
    match = re.fullmatch(r"\s*[x*\u00d7]\s*".join([r"(\d{1,12})"] * 3), text.lower())
    if not match or not all(1 <= int(side) <= _LONGEST_SIDE for side in match.groups()):
        raise ValueError(f"is not MxKxN; write three whole numbers from 1 to {_LONGEST_SIDE}, such as 4096x8192x1024")
    return "x".join(str(int(side)) for side in match.groups())


@dataclass(frozen=True)
class OverlapSettings:
    pattern: tuple[str, ...] = setting(
        (ALL_GATHER_GEMM,), units.listed(_pattern), f"What to pipeline: {', '.join(PATTERNS)}.", metavar="LIST"
    )
    shape: tuple[str, ...] | None = setting(
        None,
        units.listed(_shape),
        "Each rank's GEMM as MxKxN: A is M x K and B is K x N.",
        metavar="LIST",
        shown_default=f"{ACCELERATOR_SHAPE}, or {CPU_SHAPE} on CPU",
    )
    dtype: tuple[str, ...] | None = setting(
        None,
        units.listed(_dtype),
        f"The type of A, B and the output: {', '.join(GEMM_DTYPES)}. Sums are in float32.",
        short="-d",
        metavar="LIST",
        shown_default="bfloat16, or float on CPU and for --data-dir",
    )
    chunks: int | None = setting(
        None,
        units.whole(1, 1024),
        "Pieces into which each rank's rows are cut.",
        metavar="N",
        shown_default=f"the best of {', '.join(map(str, CHUNKS_TRIED))}",
    )
    iters: int = setting(10, units.whole(1, 10**5), "Timed iterations.", short="-n", metavar="N")
    warmup: int = setting(
        5, units.whole(0, 10**5), "Untimed iterations before the timed ones.", short="-w", metavar="N"
    )
    seed: int = setting(0, units.whole(0, 2**32 - 1), "Seed of the random inputs.", metavar="N")
    data_dir: str | None = setting(
        None,
        str,
        "Read pe_<rank>_a.bin, pe_<rank>_b.bin and golden.bin from this folder, and write output_rank<rank>.bin.",
        metavar="DIR",
    )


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
        """The length of a row that is sent: a row of A for a gather, and else a row of the product."""
        return self.k if self.gathers else self.n

    def shard_rows(self, nranks: int) -> int:
        """How many of the M rows each rank owns, with padding."""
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
    """The numbers of chunks to try. A chunk has at least one row, and with one rank none travels."""
    most = case.shard_rows(nranks) if nranks > 1 else 1
    return sorted({min(chunks, most) for chunks in ([options.chunks] if options.chunks else CHUNKS_TRIED)})


@dataclass(frozen=True)
class OverlapPlan(Plan):
    @property
    def options(self) -> OverlapSettings:
        return self.settings.of(OverlapSettings)

    @classmethod
    def of(cls, settings: Settings) -> "OverlapPlan":
        if not settings.values.get("impl"):
            return cls(settings)
        if settings.values["data_dir"]:
            raise settings.refuse("impl", f"and {settings.cite('data_dir')} exclude each other; keep one")
        return OverlapRacePlan(with_backend_for(settings))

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

    def default_env(self, job: JobSettings) -> dict[str, str]:
        """Asks torch for a high-priority stream. It transfers on its own stream, whatever priority ours has."""
        return {a.priority_variable: "1" for a in accelerators.likely(job.backend, job.device) if a.priority_variable}

    def preview(self) -> Iterator[str]:
        nranks, on_cpu = foresee(self.settings)
        cases = planned_cases(self.options, on_cpu)
        yield f"plan: {len(cases)} rows on {nranks} ranks on {'the CPU' if on_cpu else 'accelerators'}"
        for case in cases:
            padding = f", M padded to {case.shard_rows(nranks) * nranks}" if case.m % nranks else ""
            yield f"  {case}: chunks {show(chunk_counts(self.options, case, nranks))}{padding}"


@dataclass(frozen=True)
class OverlapRacePlan(OverlapPlan, RacePlan):
    WORK = Deferred(f"{__package__}.worker:race")
    NEEDS_TORCH = True
