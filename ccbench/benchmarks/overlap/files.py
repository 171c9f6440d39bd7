"""--data-dir: a rank's raw, row-major files. Bad ones raise ValueError with the mend."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ccbench.benchmarks.overlap.operands import Operands, blocks, torch_dtype
from ccbench.benchmarks.overlap.plan import OverlapCase
from ccbench.core.errors import BrokenError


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


def load(folder: str, case: OverlapCase, rank: int, nranks: int) -> Operands:
    """On the host."""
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
        with path.open("wb") as file:
            for block in blocks(*output.shape):
                file.write(output[block].float().cpu().numpy().data)
    except OSError as error:
        raise BrokenError(f"cannot write {path}: {error.strerror}") from None
