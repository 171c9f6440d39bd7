"""The path that NCCL's lines show in a stored log, such as a training job's or that of nccl-tests."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.compat.imported import LogLine, plain_text
from ccbench.core.errors import Finding, Topic
from ccbench.hardware import path
from ccbench.hardware.counter_column import format_rises
from ccbench.hardware.counters import RDMA, Key
from ccbench.hardware.known_faults import KNOWN_FAULTS
from ccbench.hardware.nccl_log import LoggedLine, log_line
from ccbench.hardware.path import RankLog, RankLogReader
from ccbench.results.stored import StoredRun
from ccbench.verdict.host_names import short_name

_BETWEEN_RUNS = re.compile(r"nThread \d|ccl-tests|Collective test|Using devices|busbw|OSU|Out of bounds")


class _LibraryLines:
    """Picks NCCL's lines from a log, and the warning that torch quotes after "Last error:" whatever NCCL_DEBUG is."""

    def __init__(self) -> None:
        self._quotes_warning = False

    def parse(self, text: str) -> LoggedLine | None:
        line = log_line(plain_text(text)) if "NCCL" in text else None
        if self._quotes_warning and not line:
            line = LoggedLine("WARN", plain_text(text))
        self._quotes_warning = text.rstrip().endswith("Last error:")
        return line


class Processes:
    """A reader for each process of a log. They have no ranks, since those differ from communicator to communicator."""

    def __init__(self) -> None:
        self.readers: dict[tuple[str, int | None], RankLogReader] = {}

    def see(self, line: LoggedLine) -> bool:
        """Whether the line told anything new."""
        process = line.host, line.pid
        is_new = process not in self.readers
        if is_new:
            self.readers[process] = RankLogReader(line.host)
        return self.readers[process].see(line) or is_new

    @property
    def logs(self) -> list[RankLog]:
        return [reader.log for reader in self.readers.values()]


def _logs_of(lines: Iterable[LoggedLine]) -> list[RankLog]:
    processes = Processes()
    for line in lines:
        processes.see(line)
    return processes.logs


class TellingLines:
    """Those of NCCL's lines that say something new. Which run each belongs to is known only at the end of the log."""

    def __init__(self) -> None:
        self._parser, self._processes = _LibraryLines(), Processes()
        self._numbers: list[int] = []
        self._lines: list[LoggedLine] = []

    def see(self, line: LogLine) -> None:
        if _BETWEEN_RUNS.search(line.text):
            self._processes = Processes()  # in a container the next run has the same process ids
        if (logged := self._parser.parse(line.text)) and self._processes.see(logged):
            self._numbers.append(line.number)
            self._lines.append(logged)

    def between(self, first: float, end: float) -> list[RankLog]:
        """The processes' logs from line number `first` up to `end`."""
        return _logs_of(self._lines[bisect_left(self._numbers, first) : bisect_left(self._numbers, end)])


def path_findings(logs: Sequence[RankLog], edges: Mapping[bool, int] | None = None) -> list[Finding]:
    # Two lines that ran into each other have no host, and would otherwise count as a further rank.
    text = path.statement([log for log in logs if log.host and log.path.is_known], edges)
    return [*path.findings(logs, None), *([Finding(topic=Topic.NOTE, text=text)] if text else [])]


def without_fatal(findings: Iterable[Finding]) -> list[Finding]:
    """Drops the fatal faults. `explain_log` reports those itself, and also knows which of them came first."""
    fatal = {fault.name for fault in KNOWN_FAULTS if fault.fatal}
    return [finding for finding in findings if finding.cause not in fatal]


def with_path(stored: StoredRun, logs: Sequence[RankLog]) -> StoredRun:
    """A reference tool's run, with what NCCL logged meanwhile."""
    if not logs:
        return stored
    # Another rank's output may be glued to the front of a host's name.
    hosts = sorted(stored.hosts, key=len, reverse=True)

    def host_of(log: RankLog) -> str:
        return next((host for host in hosts if log.host.lower().endswith(short_name(host))), log.host)

    logs = [replace(log, host=host_of(log)) for log in logs]
    columns = path.columns(logs, hosts) if hosts else {}
    rows = [replace(row, **columns) if isinstance(row, SweepRow) else row for row in stored.rows]  # type: ignore[arg-type]
    downed = {(log.host, Key(RDMA, port, "link_downed")): 1.0 for log in logs if log.host for port in log.downed_ports}
    if downed and rows and isinstance(last := rows[-1], SweepRow):
        rows[-1] = replace(last, counters=format_rises(downed))
    return replace(stored, rows=tuple(rows), findings=(*stored.findings, *path_findings(logs)))
