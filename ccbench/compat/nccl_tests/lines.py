"""A sweep's rows as nccl-tests counts them: one line for both placements and all groups, and the mean of the lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.core.errors import Exit
from ccbench.core.findings import Finding
from ccbench.core.topology import Topology
from ccbench.results.records import Run

MIN_BW_SHARE = 0.9  # of NCCL_TESTS_MIN_BW


@dataclass(frozen=True)
class Cells:
    """One column group. The layout has no empty cell, so a bandwidth that does not exist is 0."""

    time_us: float
    algbw_GBps: float
    busbw_GBps: float
    wrong: int | None


@dataclass(frozen=True)
class NcclLine:
    row: SweepRow  # of rank 0's group, for the size, count and type
    redop: str
    root: int
    out_of_place: Cells
    in_place: Cells


def colours(run: Run) -> list[int]:
    """Each rank's group, as NCCL_TESTS_SPLIT numbers it."""
    if not (rule := run.settings.get("split")):
        return [0] * len(run.ranks)
    groups = Topology.of([""] * len(run.ranks)).split(rule)
    colour = {rank: group.numbers[0] for group, members in groups.items() for rank in members}
    return [colour[rank] for rank in range(len(run.ranks))]


class NcclLines:
    """Is fed the rows of a run in their order. Its memory grows only where it is to `keep` the lines."""

    def __init__(self, run: Run, keep: bool = False) -> None:
        self.run = run
        self.kept: list[NcclLine] = []
        self.count = 0
        self.out_of_bounds = 0  # rows with wrong data
        self._keep = keep
        self._total_GBps = 0.0
        self._groups = len(set(colours(run)))
        self._rows_each = self._groups * (2 if run.settings["placement"] == "both" else 1)
        self._pending: list[SweepRow] = []

    @property
    def mean_busbw_GBps(self) -> float:
        """Over both column groups, and with the rows of 0 bytes."""
        return self._total_GBps / (2 * self.count) if self.count else 0.0

    def add(self, row: SweepRow) -> NcclLine | None:
        """The line that this row completes."""
        self.out_of_bounds += row.status == "wrong"
        if row.time_us is not None:
            self._pending.append(row)
        if len(self._pending) < self._rows_each:
            return None
        rows, self._pending = self._pending, []
        line = self._line(rows[: self._groups], rows[-self._groups :])
        self.count += 1
        self._total_GBps += line.out_of_place.busbw_GBps + line.in_place.busbw_GBps
        if self._keep:
            self.kept.append(line)
        return line

    def _line(self, first: Sequence[SweepRow], last: Sequence[SweepRow]) -> NcclLine:
        row, settings = first[0], self.run.settings
        redop = row.op or {"send_recv": settings["op"][0], "hypercube": ""}.get(row.test, "none")
        out_of_place = _cells(first, settings["ranks_time"], counts_wrong=True)
        in_place = _cells(last, settings["ranks_time"], counts_wrong=COLLECTIVES[row.test].has_in_place)
        return NcclLine(row, redop, -1 if row.root is None else row.root, out_of_place, in_place)


def _cells(rows: Sequence[SweepRow], ranks_time: str, counts_wrong: bool) -> Cells:
    """nccl-tests takes the time over the ranks of all groups, and works out the bandwidth for rank 0's group."""
    times_us = [row.time_us or 0.0 for row in rows]
    of_each_rank = [time_us for time_us, row in zip(times_us, rows, strict=True) for _ in range(row.nranks or 0)]
    time_us = {"rank0": times_us[0], "mean": fmean(of_each_rank), "min": min(times_us), "max": max(times_us)}[
        ranks_time
    ]
    scale = times_us[0] / time_us
    checked = counts_wrong and all(row.wrong is not None for row in rows)
    wrong = sum(row.wrong or 0 for row in rows) if checked else None
    return Cells(time_us, (rows[0].algbw_GBps or 0.0) * scale, (rows[0].busbw_GBps or 0.0) * scale, wrong)


def bandwidth_verdict(lines: NcclLines, min_busbw_GBps: float | None) -> Finding | None:
    """The failure, if the run does not meet NCCL_TESTS_MIN_BW."""
    if not min_busbw_GBps or not lines.count:
        return None
    limit = f"NCCL_TESTS_MIN_BW={min_busbw_GBps:g}"
    if lines.run.settings.get("share_device") and lines.run.device != "cpu":
        text = f"ranks that share a device pass no speed limit, such as {limit}"
    elif lines.mean_busbw_GBps < MIN_BW_SHARE * min_busbw_GBps:
        text = f"the mean bus bandwidth of {lines.mean_busbw_GBps:.4g} GB/s is below {MIN_BW_SHARE:.0%} of {limit}"
    else:
        return None
    return Finding(topic="limit", text=text, exit_code=Exit.VERDICT)
