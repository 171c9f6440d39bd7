"""Judges a rank's output against its reference, every element, on the device."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ccbench.benchmarks.overlap.operands import blocks, torch_dtype
from ccbench.config.overlap import Case
from ccbench.results.records import Fault, RankInfo

LEAST_TOLERANCE = 0.001


def tolerance(case: Case) -> float:
    return max(LEAST_TOLERANCE, torch.finfo(torch_dtype(case)).eps)


def largest(reference: Tensor) -> float:
    return max(float(reference.max()), -float(reference.min())) if reference.numel() else 0.0


class OutputCheck:
    def __init__(self, case: Case, nranks: int, me: RankInfo, reference: Tensor, scale: float) -> None:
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
            if not worst <= allowed:  # as NaN never is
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
