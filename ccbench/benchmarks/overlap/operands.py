"""A rank's inputs and the output that they must give, made from a seed without any communication."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ccbench.collectives.dtypes import DTYPES
from ccbench.config.overlap import Case

BLOCK_ELEMENTS = 2**24  # the most that a reference or a check handles at once
_PERIOD = 1_000_003  # a prime, so that no two of as many rows are alike


@dataclass(frozen=True)
class Operands:
    """All without padding."""

    a: Tensor
    b: Tensor
    reference: Tensor  # in float32
    least_scale: float = 0.0


def torch_dtype(case: Case) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, DTYPES[case.dtype].torch_name)
    return dtype


def blocks(rows: int, width: int) -> list[slice]:
    step = max(1, BLOCK_ELEMENTS // width)
    return [slice(first, first + step) for first in range(0, rows, step)]


class _Endless:
    """A matrix of normal random numbers with rows without end, so that any rank can make any other's.

    It repeats one pool from numpy: a device's own generator gives other numbers on another model.
    """

    def __init__(self, seed: list[int], width: int, dtype: torch.dtype, where: torch.device) -> None:
        pool = np.random.default_rng(seed).standard_normal(_PERIOD, dtype=np.float32)
        self._pool, self._width = torch.from_numpy(pool).to(dtype).to(where), width

    def rows(self, rows: range, first: int = 0) -> Tensor:
        pool = self._pool.roll(-((first + rows.start) * self._width % _PERIOD))
        flat = pool.new_empty(len(rows) * self._width)
        periods, rest = divmod(len(flat), _PERIOD)
        flat[: periods * _PERIOD].view(periods, _PERIOD).copy_(pool)
        flat[periods * _PERIOD :] = pool[:rest]
        return flat.view(len(rows), self._width)


def seeded(
    case: Case, seed: int, rank: int, nranks: int, where: torch.device, progress: Callable[[], object]
) -> Operands:
    every_a = _Endless([seed, 0], case.k, torch_dtype(case), where)
    every_b = _Endless([seed, 1], case.n, torch_dtype(case), where)

    def a_of(source: int, rows: range) -> Tensor:
        return every_a.rows(rows, 0 if case.gathers else source * case.m)

    def b_of(source: int) -> Tensor:
        return every_b.rows(range(case.k), source * case.k)

    rows, sources = case.output_rows(rank, nranks), [rank] if case.gathers else range(nranks)
    reference = torch.zeros(len(rows), case.n, dtype=torch.float32, device=where)
    for source in sources:
        b = b_of(source).float()
        for block in blocks(len(rows), max(case.k, case.n)):
            reference[block].addmm_(a_of(source, rows[block]).float(), b)
            progress()
    # The few sums of a tiny output can all be near 0 by chance, while their terms and their rounding are not.
    two_sigma = 2 * math.sqrt(case.k * len(sources))
    return Operands(a_of(rank, case.input_rows(rank, nranks)), b_of(rank), reference, two_sigma)
