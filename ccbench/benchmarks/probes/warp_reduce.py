"""Sums across the lanes of logical warps, compared bit for bit with the host's."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray

from ccbench.benchmarks.probes.experiment import Experiment, ProbeFigure, expect
from ccbench.benchmarks.probes.gpu import ProbeContext, Source
from ccbench.benchmarks.probes.settings import WARP_KINDS, WARP_WIDTHS
from ccbench.core.dtypes import DTYPES

BLOCK = 64
ROUNDS = 100
# Each dtype's C++ name, and an odd factor that spreads the small inputs over its bits and keeps their sums exact.
TYPES = {
    "int32": ("int", 2**20 + 1),
    "float": ("float", 2**12 + 1),
    "double": ("double", 2**41 + 1),
    "int8": ("signed char", 1),
    "uint8": ("unsigned char", 1),
    "half": ("__half", 1),
}


def kernel_name(kind: str, dtype: str, width: int) -> str:
    return f"warp_reduce<{kind}, {TYPES[dtype][0]}, {width}>"


SOURCE = Source("warp_reduce.cu", tuple(kernel_name(k, d, w) for k in WARP_KINDS for d in TYPES for w in WARP_WIDTHS))


@dataclass(frozen=True)
class Problem:
    values: NDArray[np.int8]
    heads: NDArray[np.bool_]
    sums: NDArray[np.int16]  # where `defined`
    defined: NDArray[np.bool_]


@lru_cache(maxsize=1)
def _inputs(size: int, seed: int) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    """The values are the steps of a walk within 0..15, so any run of them sums to 15 at most.

    That keeps the last round's sum under 2048, up to which half is exact. One lane in eight starts a segment.
    """
    random = np.random.default_rng(seed)
    return np.diff(random.integers(16, size=size + 1, dtype=np.int8)), random.integers(8, size=size, dtype=np.int8) == 0


@lru_cache(maxsize=1)  # the dtypes of a width follow each other
def problem(kind: str, width: int, size: int, seed: int) -> Problem:
    items = size - size % width
    values, flags = _inputs(size, seed)
    values = values[:items]
    heads = flags[:items].copy() if kind == "segmented" else np.zeros(items, np.bool_)
    heads[::width] = True
    starts = np.flatnonzero(heads)
    first = values[starts].astype(np.int16)
    # A head takes each round's sum for its value, so it gains the rest of its segment once a round.
    totals = first + ROUNDS * (np.add.reduceat(values, starts, dtype=np.int8) - first)
    if kind == "all_reduce":
        return Problem(values, heads, np.repeat(totals, width), np.ones(items, np.bool_))
    sums = np.zeros(items, np.int16)
    sums[starts] = totals
    return Problem(values, heads, sums, heads)


def prepare(context: ProbeContext, kind: str, warp: int, dtype: str, size: int) -> Experiment:
    gpu = context.gpu
    kernel = gpu.kernel(SOURCE, kernel_name(kind, dtype, warp))
    host = problem(kind, warp, size, context.settings.seed)
    items, element = len(host.values), getattr(torch, DTYPES[dtype].torch_name)

    def upload(small: NDArray[np.integer]) -> torch.Tensor:
        return (torch.from_numpy(small).to(gpu.device).long() * TYPES[dtype][1]).to(element)

    values, sums = upload(host.values), upload(host.sums)
    heads, defined = (torch.from_numpy(mask).to(gpu.device) for mask in (host.heads, host.defined))
    poison = sums + 1
    expected = torch.where(defined, sums, poison)
    warps_per_block = BLOCK >> (warp - 1).bit_length()  # a logical warp takes the next power of two of lanes
    blocks = math.ceil(items // warp / warps_per_block)

    def trial() -> float:
        out = poison.clone()
        elapsed_s = gpu.time_s(kernel, blocks, BLOCK, values, heads, out, items, ROUNDS)
        if not torch.equal(out, expected):
            expect("sums", out.cpu(), expected.cpu())
        return elapsed_s

    note = f"across two warps of {gpu.warp_size}" if warp > gpu.warp_size else ""
    width = DTYPES[dtype].size_bytes
    return Experiment(trial, lambda times_s: ProbeFigure([items * ROUNDS / t / 1e9 for t in times_s], width, note=note))
