"""What hccl_demo prints: a block for one size, a summary for a range, and the lines of its --result_csv.

Its size is a rank's input, so all_gather's size and algorithm bandwidth are 1/n of ours. NW bandwidth is busBW.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.collectives.definitions import ALIASES, COLLECTIVES
from ccbench.compat.imported import (
    ImportedRun,
    LogLine,
    Supplied,
    bus_GBps,
    dtype_name,
    element_bytes,
    ranks_with_factor,
)
from ccbench.results.records import Status

_NUMBER = r"\d{1,20}\.?\d{0,20}"
_UNITS = {"GB/s": 1.0, "MB/s": 1e-3, "ms": 1e3, "us": 1.0}  # to GB/s and microseconds
_FIGURE = re.compile(rf"({_NUMBER})\s*(GB/s|MB/s|ms|us)?")
_CSV = re.compile(rf"^(\w+),\d+,(\w+),(\d{{1,19}}),(\d{{1,9}}),({_NUMBER} \S+),({_NUMBER} \S+)$")
MARK = re.compile(rf"\[BENCHMARK\]|SUMMARY REPORT\]|HCCL [dD]emo|which is (fine|bad)\.|{_CSV.pattern}")

_START = re.compile("Welcome to HCCL demo")
_HEADLINE = re.compile(r"\[BENCHMARK\]\s*hccl([A-Za-z0-9]+?)(?:_rank_(\d+))?\((.*)\)")
_MEASURE = re.compile(r"\[BENCHMARK\]\s*(NW |Algo |)(Bandwidth|Host Latency|Device Latency)\s*:\s*(.*)")
_SUMMARY_ROW = re.compile(r"(\d{1,19})\s+\d+\s+([A-Za-z]\w*)\s+(?:([a-z]+)\s+)?(\d.*)")
_VERDICT = re.compile(r"(?:rank=(\d+) size=(\d{1,19}).*)?which is (fine|bad)\.")
_OPTION = re.compile(r"(?:^|--)(nranks|test_root|reduction_op|custom_comm)\s*[= ]\s*([\w,]{1,4000})")


@dataclass
class _LoggedSize:
    """One size, in hccl_demo's terms."""

    input_bytes: int
    dtype: str
    op: str = ""
    figures: dict[str, float] = field(default_factory=dict)  # algo, nw and latency


@dataclass
class _LoggedReport:
    table: ImportedRun
    test: str
    iters: int | None
    options: dict[str, str]
    fine: set[int]  # the sizes that were checked
    bad: set[int]  # shared by all reports of one launch, since other ranks' verdicts may come later
    group: str = "all"
    entries: list[_LoggedSize] = field(default_factory=list)
    due: int = 1  # the number of sizes that the log announced
    columns: list[str] | None = None  # of a summary


def read(lines: Iterable[LogLine], supplied: Supplied) -> list[ImportedRun]:
    reports: list[_LoggedReport] = []
    options: dict[str, str] = {}
    fine: set[int] = set()
    bad: set[int] = set()
    announced = 0  # sizes, since the last report began
    summary: _LoggedReport | None = None

    def begin(line: LogLine, test: str, iters: str | None) -> _LoggedReport:
        nonlocal announced
        table = ImportedRun("hccl_demo", line.number, device="hpu")
        name = ALIASES.get(test.lower().replace("_", ""), test)
        reports.append(_LoggedReport(table, name, int(iters) if iters else None, dict(options), set(fine), bad))
        reports[-1].due, announced = max(announced, 1), 0
        fine.clear()
        return reports[-1]

    for line in lines:
        details = dict(re.findall(r"(\w+)=(\w{1,19})\b", line.text))
        if _START.search(line.text):
            summary, bad, announced = None, set(), 0
            fine.clear()
            if reports and reports[-1].options == options:  # else the echo of this launch's command set them
                options = {}
        elif headline := _HEADLINE.search(line.text):
            summary, report = None, begin(line, headline[1], _digits(details.get("iterations")))
            report.group = f"receiver:{headline[2]}" if headline[2] else "all"
            dtype = dtype_name(details.get("dtype", ""))
            size = _digits(details.get("dataSize") or details.get("data_size"))
            counted = int(_digits(details.get("count")) or 0) * (element_bytes(dtype) or 0)
            report.entries.append(_LoggedSize(int(size or counted), dtype))
        elif "[BENCHMARK]" in line.text:
            _measure(line, reports[-1] if reports and reports[-1].entries else begin(line, "", None))
        elif "collective" in details:
            summary = begin(line, details["collective"], _digits(details.get("iterations")))
        elif listed := _CSV.match(line.body):
            figures = [_figure(cell) for cell in listed.groups()[4:]]
            names = ["latency"] if listed[5].endswith("ms") else ["nw", "algo"]
            entry = _LoggedSize(int(listed[3]), dtype_name(listed[2]), figures=dict(zip(names, figures, strict=False)))
            begin(line, listed[1], listed[4]).entries.append(entry)
        elif verdict := _VERDICT.search(line.text):
            (fine if verdict[3] == "fine" else bad).add(int(verdict[2] or 0))
        elif "Processing data_size" in line.text:
            announced += 1
        elif "failed on correctness" in line.text:
            if not bad:
                bad.add(0)  # stands for every size
        elif "HCCL demo error" in line.text:
            (reports[-1] if reports else begin(line, "", None)).table.lacks = f"line {line.number} reports an error"
        elif summary and line.body.startswith("size"):
            summary.columns = re.findall("time|algo|nw|host|device", line.body.lower())
        elif summary and re.match(r"\d+\s", line.body):
            _summary_row(line, summary)
        else:
            options |= dict(_OPTION.findall(line.body))
    if not reports or announced or fine:
        begin(line, "", None).table.lacks = "the log ends before its report"
    return [_finish(report, supplied) for report in reports]


def _digits(text: str | None) -> str | None:
    return text if text and text.isdecimal() else None


def _figure(cell: str, unit: str = "") -> float:
    found = _FIGURE.fullmatch(cell.strip())
    return float(found[1]) * _UNITS[found[2] or unit] if found and (found[2] or unit) else 0.0


def _measure(line: LogLine, report: _LoggedReport) -> None:
    found = _MEASURE.search(line.text)
    if not found or not report.entries or not (value := _figure(found[3])):
        report.table.unreadable.add(line.number, f"it holds no figure with a unit: {line.body}")
    elif found[2] != "Device Latency":
        bandwidth = "algo" if found[1] == "Algo " else "nw"
        report.entries[-1].figures["latency" if found[2] == "Host Latency" else bandwidth] = value


def _summary_row(line: LogLine, report: _LoggedReport) -> None:
    row, columns = _SUMMARY_ROW.fullmatch(line.body), report.columns or ["time", "algo", "nw"]
    cells = [cell[0] for cell in _FIGURE.finditer(row[4])] if row else []
    # Every cell has three decimals or more, and all or none have their unit: else the line was cut.
    whole = all(re.search(r"\.\d{3}", cell) for cell in cells) and len({c.strip()[-1].isdigit() for c in cells}) == 1
    if not row or len(cells) != len(columns) or not whole or _FIGURE.sub("", row[4]).strip():
        report.table.unreadable.add_misfit(line.number, line.body)
        return
    figures = {
        "latency" if name == "host" else name: _figure(cell, "GB/s" if name in ("algo", "nw") else "ms")
        for name, cell in zip(columns, cells, strict=True)
    }
    report.entries.append(_LoggedSize(int(row[1]), dtype_name(row[2]), row[3] or "", figures))


def _finish(report: _LoggedReport, supplied: Supplied) -> ImportedRun:
    table = report.table
    entries = [entry for entry in report.entries if entry.input_bytes and any(entry.figures.values())]
    if len(entries) < report.due:
        table.lacks = table.lacks or f"its report has {len(entries)} of {report.due} sizes"
    if entries and report.test not in COLLECTIVES:
        table.skipped = True
        table.warn(f"hccl_demo's {report.test} is left out: ccbench has no such test")
    elif entries:
        table.settle_nranks(_nranks(report, entries), supplied)
        table.rows = [_row(report, entry) for entry in entries]
    return table


def _nranks(report: _LoggedReport, entries: list[_LoggedSize]) -> int | None:
    """From the ratio of NW to algo bandwidth, such as 1.75 for all_reduce on 8 ranks; else from the echoed command."""
    figures = max(entries, key=lambda entry: entry.figures.get("algo", 0)).figures
    if (algo := figures.get("algo")) and (nw := figures.get("nw")):
        slack = 6e-7 * (1 + nw / algo) / algo  # both are printed to six decimals
        if report.test == "all_gather" and slack < 0.4:
            return round(nw / algo) + 1
        if len(possible := ranks_with_factor(report.test, nw / algo - slack, nw / algo + slack)) == 1:
            return possible[0]
    if "," in (members := report.options.get("custom_comm", "")):
        return members.count(",") + 1
    return int((_digits(report.options.get("nranks")) or "0")[:7]) or None


def _row(report: _LoggedReport, entry: _LoggedSize) -> SweepRow:
    collective, n, figures = COLLECTIVES[report.test], report.table.nranks, entry.figures
    scale = n if collective.input_is_share else 1
    size = entry.input_bytes * scale if scale else None
    time_us = figures.get("latency") or (entry.input_bytes / figures["algo"] / 1e3 if figures.get("algo") else None)
    if figures.get("time") and figures.get("algo", 0) < 0.1:
        time_us = figures["time"]  # it then has more digits
    if time_us is None and size and figures.get("nw") and (factor := bus_GBps(report.test, 1.0, n)):
        time_us = size * factor / figures["nw"] / 1e3  # the first releases printed NW bandwidth alone
    algbw = size / time_us / 1e3 if size and time_us else None
    status: Status = "unchecked"
    if report.bad & {entry.input_bytes, 0}:  # a verdict that names no size is stored as 0, and holds for all
        status = "wrong"
    elif report.fine & {entry.input_bytes, 0}:
        status = "ok"
    members = report.options.get("custom_comm", "")
    op = entry.op or report.options.get("reduction_op", "sum")
    return report.table.derived_row(
        report.test,
        size,
        entry.dtype,
        status,
        group=f"ranks:{members}" if "," in members else report.group,
        op=op if collective.reduces else "",
        root=int((_digits(report.options.get("test_root")) or "0")[:7]) if collective.rooted else None,
        measure="latency" if "latency" in figures else "bw",
        iters=report.iters,
        time_us=time_us,
        algbw_GBps=algbw,
        busbw_GBps=None if n == 1 else figures.get("nw") or bus_GBps(report.test, algbw, n),
    )
