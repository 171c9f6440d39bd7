"""A rank's inputs and their right output, from a seed or the raw files of --data-dir, and its check."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ccbench.benchmarks.overlap.plan import OverlapCase
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import BrokenError
from ccbench.results.files import replacing
from ccbench.results.records import Fault, RankInfo

BLOCK_ELEMENTS = 2**24  # the most that a reference or a check handles at once
_PERIOD = 1_000_003  # a prime, so that rows repeat only after this many
LEAST_TOLERANCE = 0.001


@dataclass(frozen=True)
class Operands:
    """A rank's inputs and its right output, without padding."""

    a: Tensor
    b: Tensor
    reference: Tensor  # in float32
    least_scale: float = 0.0


def torch_dtype(case: OverlapCase) -> torch.dtype:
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
    case: OverlapCase, seed: int, rank: int, nranks: int, where: torch.device, progress: Callable[[], object]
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


def tolerance(case: OverlapCase) -> float:
    return max(LEAST_TOLERANCE, torch.finfo(torch_dtype(case)).eps)


def largest(reference: Tensor) -> float:
    return max(float(reference.max()), -float(reference.min())) if reference.numel() else 0.0


class OutputCheck:
    def __init__(self, case: OverlapCase, nranks: int, me: RankInfo, reference: Tensor, scale: float) -> None:
        """`scale` is the largest magnitude that the output should hold."""
        self.faults: dict[str, Fault] = {}  # the first of each way
        self.error = 0.0  # the largest of the pipelined way, over the scale
        self._case, self._nranks, self._me = case, nranks, me
        self._reference, self._scale = reference, scale

    def judge(self, output: Tensor, way: str) -> None:
        case, reference = self._case, self._reference
        output = output[: len(reference)]
        allowed = tolerance(case) * self._scale
        if way == "sequential" and not case.gathers and case.element_bytes < 4:
            allowed *= math.sqrt(self._nranks)  # the library rounds its running sum to the dtype at every rank
        first, wrong = None, 0
        for block in blocks(len(reference), case.n):
            distance = (reference[block] - output[block]).abs_()
            worst = float(distance.max())
            if way == "pipelined" and worst:
                self.error = max(self.error, worst / self._scale if self._scale and not math.isnan(worst) else math.inf)
            if not worst <= allowed:  # written so that NaN counts as wrong
                off = ~(distance <= allowed)
                wrong += int(off.sum())
                first = block.start * case.n + int(off.byte().argmax()) if first is None else first
        if first is not None:
            fault = self.faults.get(way) or self._fault(output, way, first)
            self.faults[way] = replace(fault, wrong=max(fault.wrong, wrong))

    def _fault(self, output: Tensor, way: str, offset: int) -> Fault:
        case, (row, column) = self._case, divmod(offset, self._case.n)
        found = float(output[row, column])
        cause = f"that is row {case.output_rows(self._me.rank, self._nranks)[row]}, column {column}"
        if case.gathers:
            cause += f", from the rows of rank {row // case.shard_rows(self._nranks)}"
        if math.isnan(found):
            cause += "; data was used before it arrived, or never came"
        return Fault(
            rank=self._me.rank,
            host=self._me.host,
            check=way,
            offset=offset,
            expected=f"{float(self._reference[row, column]):.6g}",
            found=f"{found:.6g}",
            wrong=0,
            cause=cause,
        )


@dataclass(frozen=True)
class _Matrix:
    path: Path
    rows: int
    width: int
    dtype: torch.dtype

    def vet(self) -> None:
        expected_bytes = self.rows * self.width * self.dtype.itemsize
        dtype = str(self.dtype).removeprefix("torch.")
        expected = f"expected {expected_bytes} bytes, {self.rows} x {self.width} in {dtype}"
        if not self.path.is_file():
            raise ValueError(f"has no file {self.path.name}; {expected}")
        if (found := self.path.stat().st_size) != expected_bytes:
            raise ValueError(f"has {found} bytes in {self.path.name}; {expected}")

    def read(self, wanted: range, fits: torch.dtype) -> Tensor:
        """An infinite value would make the output's scale infinite, and then any output would pass."""
        matrix = torch.empty(len(wanted), self.width, dtype=self.dtype)
        with self.path.open("rb") as file:
            file.seek(wanted.start * self.width * self.dtype.itemsize)
            file.readinto(matrix.view(torch.uint8).numpy().data)
        for block in blocks(len(matrix), self.width):
            if not (finite := matrix[block].to(fits).isfinite()).all():
                row, column = divmod(int(finite.byte().argmin()), self.width)
                value = f"{matrix[block][row, column]:g} at row {wanted[block][row]}, column {column}"
                dtype = str(fits).removeprefix("torch.")
                raise ValueError(f"has {value} of {self.path.name}; every value must be finite in {dtype}")
        return matrix


def _output_path(folder: str, rank: int) -> Path:
    return Path(folder).expanduser() / f"output_rank{rank}.bin"


def load_operands(folder: str, case: OverlapCase, rank: int, nranks: int) -> Operands:
    """Reads this rank's files into host memory."""
    dtype, rows, output = torch_dtype(case), case.output_rows(rank, nranks), _output_path(folder, rank)
    a = _Matrix(output.with_name(f"pe_{rank}_a.bin"), len(case.input_rows(rank, nranks)), case.k, dtype)
    b = _Matrix(output.with_name(f"pe_{rank}_b.bin"), case.k, case.n, dtype)
    golden = _Matrix(output.with_name(f"golden_{rank}.bin"), len(rows), case.n, torch.float32)
    try:
        if golden.path.exists():
            rows = range(len(rows))
        else:
            golden = _Matrix(output.with_name("golden.bin"), case.m, case.n, torch.float32)
        for matrix in (a, b, golden):
            matrix.vet()
        if output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK):
            raise ValueError(f"does not let {output.name} be written; copy the files to a folder that does")
        return Operands(a.read(range(a.rows), dtype), b.read(range(b.rows), dtype), golden.read(rows, dtype))
    except OSError as error:
        raise ValueError(f"cannot be read: {error}") from None


def write_output(folder: str, rank: int, output: Tensor) -> None:
    """In float32, like the golden file, which holds any of the dtypes exactly."""
    path = _output_path(folder, rank)
    try:
        with replacing(path) as file:
            for block in blocks(*output.shape):
                file.write(output[block].float().cpu().numpy().data)
    except OSError as error:
        raise BrokenError(f"cannot write {path}: {error.strerror}") from None
