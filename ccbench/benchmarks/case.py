"""One row of a sweep before it is measured, and the ways in which a peer plans its rows."""

from collections.abc import Mapping
from dataclasses import dataclass

from ccbench.collectives.definitions import Collective
from ccbench.collectives.dtypes import Dtype
from ccbench.collectives.layout import Layout, Shape
from ccbench.config.units import format_size


@dataclass(frozen=True)
class Convention:
    """Where a peer counts otherwise than `ccbench run`."""

    size_is_input: bool = False  # as in hccl_demo, where shares are also rounded only to whole elements
    empty_rows: bool = False  # as in nccl-tests: shares below 16 bytes become 0, and such rows stay
    mean_time: bool = False  # the mean of all operations, timed in one go where the timeout allows
    every_root: bool = False
    cycles: int = 1  # passes through the plan, where no duration is given
    exact_checks: int = 1  # of each row, after it was timed
    rank_times: bool = False  # rows carry each rank's own time
    data_file: str = ""  # the name, with {side} and {rank}, of --data-csv files that all sizes append to


@dataclass(frozen=True)
class Case:
    collective: Collective
    dtype: Dtype
    op: str | None
    root: int  # within the group
    placement: str  # empty for a barrier
    counts: Mapping[int, int]  # by the number of ranks in the group
    pairs: tuple[tuple[int, int], ...] | None = None
    unsupported: str = ""

    def shape(self, nranks: int, rank: int = 0) -> Shape:
        return Shape(self.counts[nranks], self.dtype.size_bytes, nranks, rank, self.root, self.op or "sum", self.pairs)

    def layout(self, nranks: int, rank: int = 0) -> Layout:
        return self.collective.layout(self.shape(nranks, rank))

    def size_bytes(self, nranks: int) -> int:
        return self.collective.size_count(self.shape(nranks)) * self.dtype.size_bytes

    def __str__(self) -> str:
        if not self.placement:
            return self.collective.name
        size = format_size(self.size_bytes(max(self.counts)))
        return " ".join(filter(None, [self.collective.name, self.dtype.name, self.op, size]))
