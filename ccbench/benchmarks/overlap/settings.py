"""Settings of `ccbench overlap`."""

import re
from dataclasses import dataclass

from ccbench.core import units
from ccbench.core.dtypes import DTYPE_ALIASES
from ccbench.settings.declare import setting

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
        f"Of A, B and the output: {', '.join(GEMM_DTYPES)}. Sums are in float32.",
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
    iters: int = setting(10, units.whole(1, 10**5), "Timed iterations of each way.", short="-n", metavar="N")
    warmup: int = setting(5, units.whole(0, 10**5), "Untimed iterations before them.", short="-w", metavar="N")
    seed: int = setting(0, units.whole(0, 2**32 - 1), "Seed of the random inputs.", metavar="N")
    data_dir: str | None = setting(
        None,
        str,
        "Read pe_<rank>_a.bin, pe_<rank>_b.bin and golden.bin from this folder, and write output_rank<rank>.bin.",
        metavar="DIR",
    )
