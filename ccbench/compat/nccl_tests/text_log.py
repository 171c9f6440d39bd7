"""The text that nccl-tests and rccl-tests print."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from ccbench.compat.imported import ImportedRun, LogLine, Supplied, dtype_name
from ccbench.compat.nccl_tests.rows import Figures, Printed, finish, test_of_program
from ccbench.core.text import nccl_version
from ccbench.hardware.nccl_log import PREFIX
from ccbench.results.records import RankInfo

MARK = re.compile(r"nThread \d|busbw|Collective test|[nr]ccl-tests:? [vV]ersion|Out of bounds val|Avg bus bandwidth")

_OPENINGS = {
    "banner": re.compile(r"nccl-tests version (\S+)(?:.*library=(\d+))?"),
    "name": re.compile(r"Collective test starting:\s*(?:\S*/)?(\S+)"),
    "settings": re.compile(r"nThread \d+ nGpus.*"),
    "devices": re.compile(r"Using devices"),
}
_RANK = re.compile(
    r"Rank\s+(\d{1,7})\s+(?:Group\s+(\d{1,9})\s+)?(?:Pid\s+(\d{1,9})\s+)?on\s+(\S+)\s+device\s+(\d+)\s+\[(\S*)\]\s*(.*)"
)
_SETTINGS = {"iters": r"(?<!warmup )(?<!agg )iters", "warmup": "warmup iters", "graph": "graph", "agg": "agg iters"}
_LIBRARY = re.compile(r"\b([NR]CCL) version\s*:?\s*(\d[^\s+]*)")
_VARIABLE = re.compile(r"\b([NR]CCL_\w+) set by environment to (\S+?)\.?$")
_DEBUG_LINE = re.compile(PREFIX)
_FOOTER = re.compile(r"Out of bounds values\s*:\s*(\d{1,18})|Avg bus bandwidth")
_FAILURE = re.compile(r"Test (?:NCCL |CUDA |HIP )?(?:failure|timeout)")
_LOOKS_LIKE_DATA = re.compile(r"[\d.,]+(?:\s+\S+){0,5}?\s+\d[\d.,]*\s+\S+|\d+\s+\d+$")
HEADER = re.compile(r"\b(size|bytes)\s+(count|N)\s+type\s.*busbw.*", re.IGNORECASE)
ROW_START = re.compile(r"(?<![^\s:>\]|])\d{1,19}\s+\d{1,19}\s+(?i:u?int|b?float|half|double|char|b?fp?\d)")
_OPS = "sum|prod|max|min|avg|mulsum|none"
_CELL = rf"N/A|-?\d+\.?\d*(?:e[-+]\d+)?\*?|-?nan|inf|{_OPS}|(?:u?int|b?float|b?fp?\d)\w*|half|double|char"
_IS_CELL = re.compile(_CELL, re.IGNORECASE).fullmatch
_GLUED = re.compile(rf"(?:N/A|-?\d+\.?\d*(?:e[-+]\d+)?(?=[A-Za-z\[#])|{_OPS}|float(?!\d))")
_ERROR_COLUMNS = ("#wrong", "wrong", "error", "res")


def read(lines: Iterable[LogLine], supplied: Supplied) -> list[ImportedRun]:
    reader = _LogReader(supplied)
    for line in lines:
        reader.take(line)
    reader.close()
    return reader.tables


def note_devices(table: ImportedRun) -> None:
    """What the list of ranks tells of the run."""
    if table.tool == "nccl-tests" and any(re.search("AMD|Instinct|Radeon", r.device_name) for r in table.ranks):
        table.tool = "rccl-tests"
    if table.ranks and all(re.match(r"(?i)cpu\b", rank.device_name) for rank in table.ranks):
        table.device = "cpu"  # our own drop-in prints this layout too
        return
    # Only a whole address tells GPUs apart: old logs print the bus alone, and Slurm numbers every task's GPU 0.
    places = {rank.rank: (rank.host, rank.device, rank.pci) for rank in table.ranks if rank.pci.count(":") >= 2}
    if len(places) == len(table.ranks) > 1 and len(set(places.values())) == 1:
        table.settings["share_device"] = True


class _LogReader:
    """Reads a log line by line. A run has these parts: banner, name, settings, devices, header, rows and footer.

    Any of them may be missing, and other output may cut a row in two. `_seen` holds the present run's parts so far.
    """

    def __init__(self, supplied: Supplied) -> None:
        self.tables: list[ImportedRun] = []
        self._supplied = supplied
        self._hosts: set[str] = set()
        self._layout: ColumnLayout | None = None
        self._title = ""
        self._partial: tuple[LogLine, list[str]] | None = None  # a row whose other cells are still to come
        self._begin()

    def _begin(self) -> None:
        self._run = Printed(ImportedRun("nccl-tests", 0, device="cuda"))
        self._commands: set[str] = set()
        self._seen: set[str] = set()

    def close(self) -> None:
        self._drop_partial()
        table = self._run.table
        if self._seen:
            if "footer" not in self._seen:
                table.lacks = table.lacks or "the log ends before its footer"
            elif self._run.failures is None:
                table.lacks = table.lacks or "its footer lacks the count of wrong values"
            note_devices(table)
            self.tables.append(finish(self._run, self._supplied))

    def _enter(self, part: str, line: LogLine) -> None:
        """Starts the next run, if this part cannot belong to the present one."""
        before, commands = self._run, self._commands
        # Separate jobs of one rank print their headers into each other's tables.
        separate = bool(before.table.ranks) and all(rank.rank == 0 for rank in before.table.ranks)
        cut_short = "table" in self._seen and (part in _OPENINGS or (part == "header" and not separate))
        never_began = part in ("banner", "name", "settings") and (
            before.table.lacks or (before.table.ranks and not separate)
        )
        if cut_short or never_began or ("footer" in self._seen and part != "footer"):
            self.close()
            self._begin()
        if not self._seen:
            self._run.table.line, self._run.commands, self._commands = line.number, commands, set()
            if part == "row" and separate:
                self._run = replace(self._run, named=before.named, groups=before.groups)
                self._run.table.ranks = before.table.ranks
        self._seen |= {part, "table"} if part in ("header", "row") else {part}

    def take(self, line: LogLine) -> None:
        if start := ROW_START.search(line.text):
            self._drop_partial()
            self._enter("row", line)
            self._cells(line, [], line.text[start.start() :])
        elif self._partial and leading_cells(line.body, self._hosts):
            first, cells = self._partial
            self._cells(first, cells, line.body)
        elif "table" in self._seen and "footer" not in self._seen and _LOOKS_LIKE_DATA.match(line.body):
            self._run.table.unreadable.add_misfit(line.number, line.body)
        else:
            self._remark(line)

    def _cells(self, line: LogLine, before: list[str], text: str) -> None:
        self._partial = None
        cells = before + leading_cells(text, self._hosts)
        layout = self._layout if "header" in self._seen else layout_of_row(cells) or self._layout
        try:
            if layout is None or (figures := figures_of(cells, layout)) is None:
                self._partial = line, cells
                return
            if before and not adds_up(figures):
                raise ValueError("its pieces do not add up")
        except ValueError as error:
            self._run.table.unreadable.add(line.number, str(error))
            return
        self._run.figures += figures
        self._run.counts_wrong &= layout.counts_wrong

    def _drop_partial(self) -> None:
        if self._partial:
            line, self._partial = self._partial[0], None
            self._run.table.unreadable.add(line.number, f"cells are missing or damaged: {' '.join(line.body.split())}")

    def _remark(self, line: LogLine) -> None:
        """Takes any line that is not a row."""
        text = line.text
        if debug := _DEBUG_LINE.match(line.body):
            self._hosts.add(debug[1])
        elif header := HEADER.search(text):
            self._drop_partial()
            self._enter("header", line)
            self._layout = layout_of_header(header[0], self._title)
        elif "-place" in text:
            self._title = text
        elif footer := _FOOTER.search(text):
            if self._seen:
                self._enter("footer", line)
                if footer[1]:
                    self._run.failures = (self._run.failures or 0) + int(footer[1])
        elif rank := _RANK.search(text):
            self._enter("devices", line)
            self._rank(rank)
        elif not self._opening(line) and "concluded" not in text:
            self._commands |= {test for word in re.findall(r"\b\w+_perf\b", text) if (test := test_of_program(word))}
        table = self._run.table
        if library := _LIBRARY.search(text):
            table.versions[library[1].lower()] = library[2]
        if variable := _VARIABLE.search(text):
            table.tuning[variable[1]] = variable[2]
        if banner := re.search(r"rccl-tests:? Version (\S+)", text):
            table.tool, table.versions["rccl-tests"] = "rccl-tests", banner[1]
        if "Errors with asterisks" in text and table.tool == "nccl-tests":  # only rccl-tests says so
            table.tool = "rccl-tests"
        if "Blocking Enabled" in text:
            table.settings["blocking"] = True
        if _FAILURE.search(text) and "footer" not in self._seen:
            table.lacks = table.lacks or f"line {line.number} reports a failure"

    def _opening(self, line: LogLine) -> bool:
        for part, pattern in _OPENINGS.items():
            if found := pattern.search(line.text):
                self._enter(part, line)
                table = self._run.table
                if part == "banner":
                    table.versions["nccl-tests"] = found[1]
                    if found[2]:
                        table.versions["nccl"] = nccl_version(int(found[2]))
                elif part == "name":
                    self._run.named = found[1] if "_perf" in found[1] else ""  # a renamed program tells nothing
                elif part == "settings":
                    values = {key: re.search(rf"{name}: (\d{{1,9}})", found[0]) for key, name in _SETTINGS.items()}
                    table.settings |= {key: int(value[1]) for key, value in values.items() if value}
                return True
        return False

    def _rank(self, found: re.Match[str]) -> None:
        rank, group, pid, host, device, pci, name = found.groups()
        self._hosts |= {host, host.split(".")[0]}
        self._run.groups[int(rank)] = int(group or 0)
        self._run.table.ranks.append(
            RankInfo(
                rank=int(rank), host=host, pid=int(pid or 0) or None, device=f"cuda:{device}", device_name=name, pci=pci
            )
        )


@dataclass(frozen=True)
class ColumnLayout:
    lead: tuple[str, ...]  # the columns before the first time
    group: tuple[str, ...]  # those of one placement
    placements: tuple[str, ...]
    trailing: bool = False  # a timestamp, or rccl-tests' algorithm and protocol
    time_unit_us: float = 1.0

    @property
    def counts_wrong(self) -> bool:
        return "error" not in self.group and "res" not in self.group


def layout_of_header(header: str, title: str) -> ColumnLayout | None:
    """`title` is the line above, which alone tells a table with only in-place figures."""
    names = ["redop" if name == "op" else name for name in header.lower().split()]
    times = [place for place, name in enumerate(names) if name in ("time", "cputime")]
    if not times:
        return None
    ends = [place + 1 for place, name in enumerate(names) if name in ("busbw", *_ERROR_COLUMNS)]
    group = names[times[0] : times[1] if len(times) > 1 else ends[-1]]
    if len(times) > 1 and names[times[1] : times[1] + len(group)] != group:
        return None
    only = "in" if "in-place" in title and "out-of-place" not in title else "out"
    return ColumnLayout(
        tuple(names[: times[0]]),
        tuple(group),
        ("out", "in") if len(times) > 1 else (only,),
        trailing=len(names) > times[-1] + len(group),
        time_unit_us=1e3 if names[0] == "bytes" else 1.0,  # the first generation printed milliseconds, with no unit
    )


def layout_of_row(cells: list[str]) -> ColumnLayout | None:
    """For rows that were pasted without their header. Eight figures follow the operator, or nine with a root."""
    lead = ["size", "count", "type", "redop"]
    has_redop = len(cells) > 3 and cells[3].isalpha()
    figures = len(cells) - (4 if has_redop else 3)
    if figures not in (8, 9):
        return None
    error = "error" if re.search(r"e-|0e\+00", cells[-1] + cells[-5]) else "#wrong"
    return ColumnLayout(
        (*lead, "root") if figures == 9 else tuple(lead), ("time", "algbw", "busbw", error), ("out", "in")
    )


def leading_cells(text: str, hosts: Collection[str]) -> list[str]:
    """The cells up to where something else cut in, such as a debug line. It may be glued to the last of them."""
    if " [" in text and (debug := _DEBUG_LINE.search(text)):
        before = text[: debug.end(1)]
        if host := max((host for host in hosts if before.endswith(host)), key=len, default=""):
            text = before.removesuffix(host)
    cells: list[str] = []
    for word in text.split():
        if not _IS_CELL(word):
            return [*cells, glued[0]] if (glued := _GLUED.match(word)) else cells
        cells.append(word)
    return cells


def figures_of(cells: list[str], layout: ColumnLayout) -> list[Figures] | None:
    """None where cells are still to come. Raises ValueError where they do not fit."""
    lead: dict[str, str] = {}
    at = 0
    for name in layout.lead:
        if at >= len(cells):
            return None
        if name != "redop" or cells[at].isalpha():  # a test without an operator may leave that cell blank
            lead[name], at = cells[at], at + 1
    end = at + len(layout.group) * len(layout.placements)
    if len(cells) < end:
        return None
    if len(cells) > end and not layout.trailing:
        raise ValueError(f"it has {len(cells)} cells and the header has {end}")
    size, count, root = int(cells[0]), int(cells[1]), int(lead.get("root", -1))
    dtype, op = dtype_name(lead["type"]), lead.get("redop", "").lower()
    found = []
    for placement in layout.placements:
        own = dict(zip(layout.group, cells[at:], strict=False))
        at += len(layout.group)
        time_us = _figure(own["time"]) * layout.time_unit_us if "time" in own else None
        error = next((own[name] for name in _ERROR_COLUMNS if name in own), "N/A")
        p99_us = _figure(own["i_p99"]) if "i_p99" in own else None
        algbw, busbw = (_figure(own[name]) if size else 0.0 for name in ("algbw", "busbw"))
        found.append(Figures(size, count, dtype, op, root, placement, time_us, algbw, busbw, _error(error), p99_us))
    return found


def adds_up(figures: list[Figures]) -> bool:
    """Whether algBW is size over time: the proof that the pieces of a row were rightly put together."""
    return all(
        not f.time_us or 0.45 * f.algbw - 0.01 <= f.size / f.time_us / 1e3 <= 2.2 * f.algbw + 0.02 for f in figures
    )


def _figure(cell: str) -> float:
    if not 0 <= (value := float(cell)) < math.inf:
        raise ValueError(f"{cell} is not a figure")
    return value


def _error(cell: str) -> float | None:
    if cell.upper() == "N/A":
        return None
    # rccl-tests puts an asterisk on an error above its limit.
    return math.inf if cell.endswith("*") or math.isnan(float(cell)) else abs(float(cell))
