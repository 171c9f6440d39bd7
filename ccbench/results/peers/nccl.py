"""The text that nccl-tests and rccl-tests print."""

import re
from dataclasses import replace

from ccbench.results.peers import nccl_cells
from ccbench.results.peers.nccl_cells import HEADER, ROW_START, Layout
from ccbench.results.peers.nccl_rows import Printed, finish, test_of_program
from ccbench.results.peers.table import Line, Supplied, Table
from ccbench.results.records import RankInfo
from ccbench.text import nccl_version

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
_DEBUG_HOST = re.compile(r"([\w.-]+):\d+:\d+ \[")
_FOOTER = re.compile(r"Out of bounds values\s*:\s*(\d{1,18})|Avg bus bandwidth")
_FAILURE = re.compile(r"Test (?:NCCL |CUDA |HIP )?(?:failure|timeout)")
_LOOKS_LIKE_DATA = re.compile(r"[\d.,]+(?:\s+\S+){0,5}?\s+\d[\d.,]*\s+\S+|\d+\s+\d+$")


def read(lines: list[Line], supplied: Supplied) -> list[Table]:
    reader = _Reader(supplied)
    for line in lines:
        reader.take(line)
    reader.close()
    return reader.tables


def note_devices(table: Table) -> None:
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


class _Reader:
    def __init__(self, supplied: Supplied) -> None:
        self.tables: list[Table] = []
        self._supplied = supplied
        self._hosts: set[str] = set()
        self._layout: Layout | None = None
        self._title = ""
        self._partial: tuple[Line, list[str]] | None = None  # a row whose other cells are still to come
        self._begin()

    def _begin(self) -> None:
        self._run = Printed(Table("nccl-tests", 0, device="cuda"))
        self._commands: set[str] = set()
        self._seen: set[str] = set()

    def close(self) -> None:
        self._drop_partial()
        table = self._run.table
        if self._seen:
            if "footer" not in self._seen:
                table.lacks = table.lacks or "the log ends before its footer"
            note_devices(table)
            self.tables.append(finish(self._run, self._supplied))

    def _enter(self, part: str, line: Line) -> None:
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

    def take(self, line: Line) -> None:
        if start := ROW_START.search(line.text):
            self._drop_partial()
            self._enter("row", line)
            self._cells(line, [], line.text[start.start() :])
        elif self._partial and nccl_cells.leading_cells(line.body, self._hosts):
            first, cells = self._partial
            self._cells(first, cells, line.body)
        elif "table" in self._seen and "footer" not in self._seen and _LOOKS_LIKE_DATA.match(line.body):
            self._run.table.unreadable.add_misfit(line.number, line.body)
        else:
            self._remark(line)

    def _cells(self, line: Line, before: list[str], text: str) -> None:
        self._partial = None
        cells = before + nccl_cells.leading_cells(text, self._hosts)
        layout = self._layout if "header" in self._seen else nccl_cells.layout_of_row(cells) or self._layout
        try:
            if layout is None or (figures := nccl_cells.figures_of(cells, layout)) is None:
                self._partial = line, cells
                return
            if before and not nccl_cells.adds_up(figures):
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

    def _remark(self, line: Line) -> None:
        text = line.text
        if debug := _DEBUG_HOST.match(line.body):
            self._hosts.add(debug[1])
        elif header := HEADER.search(text):
            self._drop_partial()
            self._enter("header", line)
            self._layout = nccl_cells.layout_of_header(header[0], self._title)
        elif "-place" in text:
            self._title = text
        elif footer := _FOOTER.search(text):
            if self._seen:
                self._enter("footer", line)
                self._run.failures = (self._run.failures or 0) + int(footer[1]) if footer[1] else self._run.failures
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
        if "Blocking Enabled" in text:
            table.settings["blocking"] = True
        if _FAILURE.search(text) and "footer" not in self._seen:
            table.lacks = table.lacks or f"line {line.number} reports a failure"

    def _opening(self, line: Line) -> bool:
        for part, pattern in _OPENINGS.items():
            if found := pattern.search(line.text):
                self._enter(part, line)
                table = self._run.table
                if part == "banner":
                    table.versions["nccl-tests"] = found[1]
                    table.versions |= {"nccl": nccl_version(int(found[2]))} if found[2] else {}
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
