"""A sweep in the layouts of hccl_demo: a block for one size, a summary for a range, and the lines of its CSV."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.compat.layout import ToolLayout
from ccbench.core.dtypes import DTYPES
from ccbench.core.text import printable
from ccbench.core.topology import Group
from ccbench.results.records import Outcome, Run

_COLUMN_WIDTH = 18


class DemoTest(NamedTuple):
    name: str
    call: str


DEMO_TESTS = {
    "broadcast": DemoTest("broadcast", "hcclBroadcast"),
    "all_reduce": DemoTest("all_reduce", "hcclAllReduce"),
    "reduce_scatter": DemoTest("reduce_scatter", "hcclReduceScatter"),
    "all_gather": DemoTest("all_gather", "hcclAllGather"),
    "send_recv": DemoTest("send_recv", "hcclSendRecv"),
    "reduce": DemoTest("reduce", "hcclReduce"),
    "all_to_all": DemoTest("all2all", "hcclAlltoAll"),
}


@dataclass(frozen=True)
class Entry:
    """What one rank of hccl_demo reports for one size."""

    row: SweepRow
    rank: int
    call: str
    time_us: float
    nw_factor: float

    @property
    def count(self) -> int:
        return input_bytes(self.row) // DTYPES[self.row.dtype].size_bytes

    @property
    def time(self) -> str:
        return f"{self.time_us / 1e3:.6f} ms"

    def bandwidth(self, factor: float = 1.0) -> str:
        """The layout has no empty cell, so a bandwidth that does not exist is 0."""
        moved_bytes = input_bytes(self.row) if self.row.algbw_GBps else 0
        return f"{factor * moved_bytes / self.time_us / 1e3:.6f} GB/s"

    @property
    def figures(self) -> tuple[str, str]:
        """NW and algo bandwidth, or host and device latency."""
        if self.row.measure == "latency":
            return self.time, self.time
        return self.bandwidth(self.nw_factor), self.bandwidth()


def input_bytes(row: SweepRow) -> int:
    return (row.size_bytes or 0) // ((row.nranks or 1) if COLLECTIVES[row.test].input_is_share else 1)


def _members(run: Run) -> Sequence[int]:
    return run.settings["group"] or range(len(run.ranks))


def entries(run: Run, row: SweepRow) -> Iterator[Entry]:
    """A collective is reported by its root, and send_recv by each rank that receives."""
    if not row.time_us:
        return
    members, call = _members(run), DEMO_TESTS[row.test].call
    if row.test != "send_recv":
        root = run.settings["root"] if run.settings["root"] in members else members[0]
        nw_factor = (row.busbw_GBps or 0.0) * row.time_us * 1e3 / input_bytes(row)
        yield Entry(row, root, call, row.time_us, nw_factor)
        return
    pairs = Group.parse(row.group).pairs
    receivers, from_others = {dst for _, dst in pairs}, Counter(dst for src, dst in pairs if src != dst)
    for rank, time_us in zip(members, row.rank_times_us, strict=True):
        if rank in receivers:
            yield Entry(row, rank, f"{call}_rank_{rank}" if run.settings["pairs"] else call, time_us, from_others[rank])


def result_line(entry: Entry) -> str:
    row = entry.row
    cells = (DEMO_TESTS[row.test].name, entry.rank, row.dtype, input_bytes(row), row.iters, *entry.figures)
    return ",".join(str(cell) for cell in cells) + "\n"


def _block(entry: Entry) -> list[str]:
    row = entry.row
    headline = (
        f"[BENCHMARK] {entry.call}"
        f"(dataSize={input_bytes(row)}, count={entry.count}, dtype={row.dtype}, iterations={row.iters})"
    )
    names = ("Host Latency", "Device Latency") if row.measure == "latency" else ("NW Bandwidth", "Algo Bandwidth")
    figures = [f"[BENCHMARK]     {name:14} : {figure}" for name, figure in zip(names, entry.figures, strict=True)]
    return ["#" * len(headline), headline, *figures, "#" * len(headline)]


def _summary(listed: Sequence[Entry], op: str) -> list[str]:
    first = listed[0].row
    latency = first.measure == "latency"
    about = f"(src!=dst, collective={DEMO_TESTS[first.test].name}, iterations={first.iters})"
    names = ["Host Latency", "Device Latency"] if latency else ["time", "algoBW", "nw_bw"]
    units = ["(ms)", "(ms)"] if latency else ["(ms)", "(GB/s)", "(GB/s)"]
    table: list[Sequence[object]] = [["size", "count", "type", "redop", *names], ["(B)", "(elements)", "", "", *units]]
    for entry in listed:
        figures = entry.figures if latency else (entry.time, *reversed(entry.figures))
        table.append([input_bytes(entry.row), entry.count, entry.row.dtype, op, *figures])
    title = f"[{'LATENCY' if latency else 'BANDWIDTH'} SUMMARY REPORT]"
    lines = ["".join(f"{cell} ".ljust(_COLUMN_WIDTH) for cell in cells) for cells in table]
    return ["", "#" * (len(about) + 1), title, about, "", *lines]


def _verdicts(run: Run, row: SweepRow) -> Iterator[str]:
    """A line for each rank that has an output. Scripts look for `which is fine.` and `which is bad.`"""
    about = f"size={input_bytes(row)} <{row.dtype}>"
    for fault in row.faults:
        yield f"rank={fault.rank} {about} Output [{printable(str(fault))}] which is bad."
    if row.status == "ok":
        receivers = (
            sorted({dst for _, dst in Group.parse(row.group).pairs}) if row.test == "send_recv" else _members(run)
        )
        for rank in [row.root] if row.test == "reduce" else receivers:
            yield f"rank={rank} {about} Output [checks: {row.checks}] which is fine."


class HcclReport(ToolLayout[SweepRow]):
    def __init__(self) -> None:
        super().__init__(SweepRow)
        self._by_rank: dict[int, list[Entry]] = {}
        self._wrong = False

    def show(self, row: SweepRow) -> None:
        self._wrong |= row.status == "wrong"
        for line in self._row(self.run, row):
            print(line)

    def end(self, outcome: Outcome) -> None:
        lines = [line for listed in self._by_rank.values() for line in _summary(listed, self.run.settings["op"][0])]
        if self._wrong:
            lines.append("HCCL demo error: the operation failed on correctness.")
        if not outcome.complete:
            lines.append("HCCL demo error: the run broke.")
        self.end_with(lines, outcome)

    def _row(self, run: Run, row: SweepRow) -> Iterator[str]:
        if row.status == "unsupported":
            yield f"# {input_bytes(row)} bytes are left out: {row.reason}"
        yield from _verdicts(run, row)
        smallest, largest = (run.settings[key] or (run.settings["size"] or [0])[0] for key in ("min_size", "max_size"))
        is_range = smallest < largest  # which gets a summary at the end, in place of a block for each size
        for entry in entries(run, row):
            if is_range:
                self._by_rank.setdefault(entry.rank, []).append(entry)
            else:
                yield from _block(entry)
        if row.time_us and is_range:
            yield f"Processing data_size {input_bytes(row)}"
