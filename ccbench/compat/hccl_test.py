"""The table of hccl_test, Ascend's benchmark. It names its test only in the command above it, and gives no busBW."""

import re
from collections.abc import Iterable

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.collectives.definitions import ALIASES, COLLECTIVES
from ccbench.compat.imported import ImportedRun, LogLine, Supplied, bus_GBps, dtype_name
from ccbench.results.records import Status

MARK = re.compile(r"data_size\(Bytes\):?\s*\|\s*av\w*_time\(us\)")
_ROW = re.compile(r"(\d{1,19})\s*\|\s*(\d{1,19}\.?\d*)\s*\|\s*(\d{1,19}\.?\d*)\s*\|\s*(success|failed|NULL)", re.I)
_PROGRAM = re.compile(r"\b(\w+?)_test\b")
_RANKS = re.compile(r"\bmpi(?:run|exec)\b.*?\s-np?\s*(\d{1,7})\b")
_OPTIONS = {"dtype": re.compile(r"\s(?:-d|--datatype)\s+(\w+)"), "op": re.compile(r"\s(?:-o|--op)\s+(\w+)")}
_STATUS: dict[str, Status] = {"success": "ok", "failed": "wrong", "null": "unchecked"}


def read(lines: Iterable[LogLine], supplied: Supplied) -> list[ImportedRun]:
    tables: list[ImportedRun] = []
    next_command = ""  # the last one that was echoed, which belongs to the next table
    command = test = ""  # of the table that is being read
    for line in lines:
        if MARK.search(line.text):
            command, next_command = next_command, ""
            test = _named_test(command) or supplied.test or ""
            tables.append(table := ImportedRun("hccl_test", line.number, device="npu"))
            table.settle_nranks(int(ranks[1]) if (ranks := _RANKS.search(command)) else None, supplied)
            if not test:
                table.warn("the log does not name its test; give --test")
        elif _named_test(line.text):
            next_command = line.text
        elif tables and (cells := _ROW.fullmatch(line.body)):
            tables[-1].rows.append(_row(tables[-1], test, command, cells))
        elif tables and re.match(r"\d+\s*\|", line.body):
            tables[-1].unreadable.add_misfit(line.number, line.body)
    return tables


def _named_test(text: str) -> str:
    return next((ALIASES[name] for word in _PROGRAM.findall(text) if (name := word.replace("_", "")) in ALIASES), "")


def _row(table: ImportedRun, test: str, command: str, cells: re.Match[str]) -> SweepRow:
    """Its own bandwidth counts a GB as 2^30 bytes, so ours is worked out from the time."""
    size, time_us, status = int(cells[1]), float(cells[2]) or None, _STATUS[cells[4].lower()]
    options = {name: found[1] for name, pattern in _OPTIONS.items() if (found := pattern.search(command))}
    algbw = size / time_us / 1e3 if time_us else None
    return table.row(
        test,
        dtype=dtype_name(options.get("dtype", "fp32").replace("bfp16", "bf16")),
        op=options.get("op", "sum") if test and COLLECTIVES[test].reduces else "",
        root=0 if test and COLLECTIVES[test].rooted else None,
        placement="out",
        measure="bw",
        size_bytes=size,
        time_us=time_us,
        algbw_GBps=algbw,
        busbw_GBps=bus_GBps(test, algbw, table.nranks) if test else None,
        wrong=0 if status == "ok" else None,
        status=status,
    )
