"""Each pattern's buffers, and its four ways as steps. All of them work on whole shards, padding included.

- `sequential` is the collective and the GEMM in turn, and `pipelined` both in chunks.
- `compute` is the GEMM alone. It comes after `sequential`, which leaves all of its input there.
- `without_gemms` of the pipeline is its communication alone.

`poison` fills all that the first two must write before they read it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ccbench.benchmarks.overlap.lanes import Lanes, LaneStep
from ccbench.core.communicator import Communicator, Launch
from ccbench.core.errors import BrokenError


def _gemm(a: Tensor, b: Tensor, out: Tensor, after: int | None = None) -> LaneStep:
    def multiply() -> None:
        torch.matmul(a, b, out=out)

    return LaneStep(multiply, after=after, ends="compute")


def _cut(shards: Tensor, chunks: int) -> list[Sequence[Tensor]]:
    return [shard.tensor_split(chunks) for shard in shards]


def without_gemms(steps: Sequence[LaneStep]) -> list[LaneStep]:
    kept = [index for index, step in enumerate(steps) if step.ends != "compute"]
    place: dict[int | None, int] = {index: new for new, index in enumerate(kept)}
    return [replace(steps[index], after=place.get(steps[index].after)) for index in kept]


class AllGatherGemm:
    """`a` is this rank's shard of A."""

    def __init__(self, comm: Communicator, lanes: Lanes, a: Tensor, b: Tensor) -> None:
        self._comm, self._lanes, self._a, self._b = comm, lanes, a, b
        self._gathered = a.new_empty(comm.size, *a.shape)
        self._products = a.new_empty(comm.size, len(a), b.shape[1])
        self.output = self._products.flatten(0, 1)

    def poison(self) -> None:
        self._gathered.fill_(math.nan)
        self._products.fill_(math.nan)

    def compute(self) -> list[LaneStep]:
        return [_gemm(self._gathered.flatten(0, 1), self._b, self.output)]

    def sequential(self) -> list[LaneStep]:
        return [
            LaneStep(self._comm.all_gather(self._a.flatten(), self._gathered.flatten()), ends="comm"),
            *self.compute(),
        ]

    def pipelined(self, chunks: int) -> list[LaneStep]:
        """A ring: each rank passes on its own chunks, then those that it received, and multiplies each as it lands."""
        rank, size = self._comm.rank, self._comm.size
        held, products = _cut(self._gathered, chunks), _cut(self._products, chunks)
        held[rank] = self._a.tensor_split(chunks)
        local = _gemm(self._a, self._b, self._products[rank])
        steps: list[LaneStep] = []
        arrival: dict[tuple[int, int], int] = {}
        for hop in range(size - 1):
            leaving, coming = (rank - hop) % size, (rank - hop - 1) % size
            for chunk in range(chunks):
                sends = [((rank + 1) % size, held[leaving][chunk])]
                recvs = [((rank - 1) % size, held[coming][chunk])]
                arrival[coming, chunk] = len(steps)
                steps.append(
                    LaneStep(self._lanes.exchange(sends, recvs), "comm", arrival.get((leaving, chunk)), "comm")
                )
                if len(steps) == 1:
                    steps.append(local)  # second, so that the first transfer finds the device free
                steps.append(_gemm(held[coming][chunk], self._b, products[coming][chunk], arrival[coming, chunk]))
        return steps or [local]


class GemmReduceScatter:
    """`a` has all M rows. The output is this rank's rows of the sum of all ranks' products."""

    def __init__(self, comm: Communicator, lanes: Lanes, a: Tensor, b: Tensor) -> None:
        self._comm, self._lanes, self._b = comm, lanes, b
        self._a = a.unflatten(0, (comm.size, -1))
        self._products = a.new_empty(*self._a.shape[:2], b.shape[1])  # by the rank that they are for
        self._terms = torch.empty_like(self._products)  # by the rank that they come from
        self.output = torch.empty_like(self._products[0])

    def poison(self) -> None:
        for buffer in (self._products, self._terms, self.output):
            buffer.fill_(math.nan)

    def compute(self) -> list[LaneStep]:
        return [_gemm(self._a.flatten(0, 1), self._b, self._products.flatten(0, 1))]

    def sequential(self) -> list[LaneStep]:
        reduce: Launch = self._comm.reduce_scatter(self._products.flatten(), self.output.flatten(), "sum")
        return [*self.compute(), LaneStep(reduce, ends="comm")]

    def pipelined(self, chunks: int) -> list[LaneStep]:
        """The others' rows first, each chunk sent as soon as it is multiplied, and the local rows last.

        A chunk goes straight to its owner, one place further round the ring in each round. A running sum passed from
        neighbour to neighbour would move as many bytes, but be rounded to the dtype at every hop.
        """
        rank, size = self._comm.rank, self._comm.size
        rows, products, terms = _cut(self._a, chunks), _cut(self._products, chunks), _cut(self._terms, chunks)
        steps: list[LaneStep] = []
        for distance in range(1, size):
            owner, source = (rank + distance) % size, (rank - distance) % size
            for chunk in range(chunks):
                transfer = self._lanes.exchange([(owner, products[owner][chunk])], [(source, terms[source][chunk])])
                steps.append(_gemm(rows[owner][chunk], self._b, products[owner][chunk]))
                steps.append(LaneStep(transfer, "comm", len(steps) - 1, "comm"))
        last_arrival = len(steps) - 1 if steps else None
        return [*steps, _gemm(self._a[rank], self._b, self._terms[rank]), LaneStep(self._add_up, after=last_arrival)]

    def _add_up(self) -> None:
        torch.sum(self._terms, 0, out=self.output)  # torch adds 16-bit floats up in float32


class Fused:
    """An implementation's one call for both, in place of a pattern's pipeline. The other ways stay the pattern's."""

    def __init__(self, pattern: AllGatherGemm | GemmReduceScatter, call: Callable[[], Tensor]) -> None:
        self.compute, self._pattern, self._call = pattern.compute, pattern, call
        self.output = pattern.output

    def poison(self) -> None:
        """Also poisons the last result, since the allocator may hand out its memory for the next one."""
        self.output.fill_(math.nan)
        self._pattern.poison()
        self.output = self._pattern.output

    def sequential(self) -> list[LaneStep]:
        return self._pattern.sequential()

    def pipelined(self, chunks: int) -> list[LaneStep]:
        return [LaneStep(self._run)]

    def _run(self) -> None:
        result, due = self._call(), self._pattern.output
        if not isinstance(result, Tensor) or (result.shape, result.dtype) != (due.shape, due.dtype):
            raise BrokenError(f"it must return a tensor of {due.dtype} with the shape {tuple(due.shape)}")
        self.output = result
