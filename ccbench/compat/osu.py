"""The tables of the OSU Micro-Benchmarks.

Their size is what one rank sends to one peer, so it is 1/n of ours for all_gather, all_to_all, gather and scatter.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.compat.imported import ImportedRun, LogLine, Supplied, bus_GBps, dtype_name
from ccbench.results.records import RankInfo, Status

MARK = re.compile(r"\bOSU[ _](\S+) (.*?) ?Test\b(?: v?(\d\S*))?|\bSize\s+(?:Avg )?(?:Latency|Bandwidth) ?\(")
_COLUMN = re.compile(r"Size|Iterations|Validation|(?:[\w/]+ ){0,2}?[\w/]+ ?\([\w/%]+\)|\S+")
_LAUNCH = re.compile(r"\b(?:mpirun|mpiexec|srun|aprun|mpirun_rsh)\b.*?\s(?:-np|--np|-n|--ntasks)[ =]?(\d{1,7})\b")
_INTEL_RANK = re.compile(r"MPI startup\(\):\s+(\d{1,7})\s+(\d{1,9})\s+(\S+)\s+[{\d]")
_LOOKS_LIKE_DATA = re.compile(r"^\d[\d.,]*(?:\s+\S*\d|$)|\s\d+\s+\d+\.\d\d$")
_FAILURE = re.compile(r"(?i)segmentation fault|MPI_ABORT|exited on signal|BAD TERMINATION|CANCELLED AT|srun: error")


@dataclass(frozen=True)
class _OsuTest:
    test: str
    per_peer: bool = False
    group: str = "all"
    directions: int = 1  # its bandwidth is the sum over so many directions


_TESTS = {
    "allreduce latency": _OsuTest("all_reduce"),
    "allgather latency": _OsuTest("all_gather", per_peer=True),
    "all-to-all personalized exchange latency": _OsuTest("all_to_all", per_peer=True),
    "reduce_scatter latency": _OsuTest("reduce_scatter"),
    "broadcast latency": _OsuTest("broadcast"),
    "reduce latency": _OsuTest("reduce"),
    "gather latency": _OsuTest("gather", per_peer=True),
    "scatter latency": _OsuTest("scatter", per_peer=True),
    "barrier latency": _OsuTest("barrier"),
    "latency": _OsuTest("send_recv", group="pairs:0>1"),
    "bandwidth": _OsuTest("send_recv", group="pairs:0>1"),
    "bi-directional bandwidth": _OsuTest("send_recv", directions=2),
}


@dataclass
class _OsuTable:
    table: ImportedRun
    kind: _OsuTest | None
    listed: int | None
    dtype: str = ""
    last_line: int = 0
    columns: list[str] = field(default_factory=list)
    rows: list[tuple[str, dict[str, str]]] = field(default_factory=list)


def read(lines: Iterable[LogLine], supplied: Supplied) -> list[ImportedRun]:
    found: list[_OsuTable] = []
    ranks: dict[int, RankInfo] = {}
    launched: int | None = None
    for line in lines:
        current = found[-1] if found else None
        body = line.body.lstrip("# ")
        mark = MARK.search(line.text)
        if mark and (mark[1] or current is None):
            listed = max(ranks) + 1 if ranks else None
            current = _begin(line, mark, supplied, launched or listed)
            current.table.ranks, ranks, launched = list(ranks.values()), {}, None
            found.append(current)
        if launch := _LAUNCH.search(line.text):
            launched = int(launch[1])
        elif rank := _INTEL_RANK.search(line.text):
            ranks[int(rank[1])] = RankInfo(rank=int(rank[1]), host=rank[3], pid=int(rank[2]))
        elif current is None or current.table.skipped:
            continue
        elif dtype := re.search(r"Datatype: (?:MPI_)?(\w+)", line.text):
            current.dtype = dtype_name(dtype[1])
        elif re.match(r"(Size|Avg Latency)\b.*\(", body):
            current.columns = [re.sub(r"\s", "", name).lower() for name in _COLUMN.findall(body)]
            current.last_line = line.number
        elif "DATA VALIDATION ERROR" in line.text and current.rows:
            current.rows[-1][1]["validation"] = "Fail"
        elif _FAILURE.search(line.text):
            current.table.lacks = current.table.lacks or f"line {line.number} reports a failure"
        elif _LOOKS_LIKE_DATA.search(line.body) and (" " in line.body or line.number == current.last_line + 1):
            _take_row(line, current)  # a lone number is a row only right below the table
            current.last_line = line.number
    return [_finish(printed, supplied) for printed in found]


def _begin(line: LogLine, mark: re.Match[str], supplied: Supplied, listed: int | None) -> _OsuTable:
    library, title = mark[1] or "MPI", (mark[2] or "").lower()
    on_gpu = re.search("CUDA|ROCM|CCL", library.upper())
    table = ImportedRun("osu-nccl" if "CCL" in library else "osu", line.number, device="cuda" if on_gpu else "cpu")
    table.versions = {"osu": mark[3]} if mark[3] else {}
    if mark[1]:
        kind = _TESTS.get(title) if re.fullmatch(r"(MPI|[NRX]CCL)(-\w+)?", library) else None
    else:
        kind = next((kind for kind in _TESTS.values() if kind.test == supplied.test), None)
    if kind is None:
        table.skipped = True
        why = "ccbench has no such test" if mark[1] else "it has lost its title; give --test"
        table.warn(f"{mark[0] if mark[1] else 'an OSU table'} is left out: {why}")
    return _OsuTable(table, kind, listed)


def _take_row(line: LogLine, printed: _OsuTable) -> None:
    cells = dict(zip(printed.columns, words := line.body.split(), strict=False))
    # A figure has its decimals, unless the log was cut in the middle of it.
    forms = {"size": r"\d{1,19}", "iterations": r"\d{1,12}", "validation": "(?i)pass|fail"}
    fit = all(re.fullmatch(forms.get(name, r"\d{1,19}\.\d{2,20}"), cell) for name, cell in cells.items())
    if fit and len(words) == len(printed.columns) and any(re.search("latency|bandwidth", name) for name in cells):
        printed.rows.append((printed.dtype, cells))
    else:
        printed.table.unreadable.add_misfit(line.number, line.body)


def _finish(printed: _OsuTable, supplied: Supplied) -> ImportedRun:
    table, kind = printed.table, printed.kind
    if kind is not None:
        table.settle_nranks(2 if kind.test == "send_recv" else printed.listed, supplied)
        hosts = ",".join(dict.fromkeys(rank.host for rank in table.ranks))
        table.rows = [_row(table, kind, hosts, *row) for row in printed.rows if row[1].get("size") != "0"]
    return table


def _row(table: ImportedRun, kind: _OsuTest, hosts: str, dtype: str, cells: dict[str, str]) -> SweepRow:
    collective, n = COLLECTIVES[kind.test], table.nranks
    scale = n if kind.per_peer else 1
    size = int(cells["size"]) * scale if scale and "size" in cells else None
    time_us = float(cells.get("avglatency(us)") or cells.get("latency(us)") or 0) or None
    algbw = float(cells.get("bandwidth(mb/s)") or cells.get("bi-bandwidth(mb/s)") or 0) / 1e3 / kind.directions or None
    measure = "bw" if algbw else "latency"
    if size and algbw:
        time_us = size / algbw / 1e3
    elif size and time_us:
        algbw = size / time_us / 1e3
    status: Status = "unchecked"
    if verdict := cells.get("validation"):
        status = "ok" if verdict.lower() == "pass" else "wrong"
    dtype = dtype or ("float" if collective.reduces else "")  # before version 7 named it, reductions summed floats
    return table.derived_row(
        kind.test,
        size,
        dtype,
        status,
        group=kind.group,
        hosts=hosts,
        op="sum" if collective.reduces else "",
        root=0 if collective.rooted else None,
        measure=measure,
        iters=int(cells["iterations"]) if "iterations" in cells else None,
        time_us=time_us,
        p99_us=float(cells.get("p99taillat(us)", 0)) or None,
        algbw_GBps=algbw,
        busbw_GBps=bus_GBps(kind.test, algbw, n),
        reason="" if scale else f"{cells.get('size')} bytes for each peer",
    )
