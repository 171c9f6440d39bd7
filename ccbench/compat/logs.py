"""A reference tool's log: takes off what launchers add, and hands each stretch to its tool's importer."""

import math
import re
import zlib
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from operator import attrgetter, itemgetter

from ccbench.compat import hccl_test, osu
from ccbench.compat.hccl_demo import importer as hccl_log
from ccbench.compat.imported import ImportedRun, LogLine, Supplied, plain_text
from ccbench.compat.job_log import with_errors
from ccbench.compat.library_log import TellingLines, with_path
from ccbench.compat.nccl_tests import json_log, rccl_results, text_log
from ccbench.core.errors import UsageError
from ccbench.core.text import one_line
from ccbench.hardware.log_errors import program_error
from ccbench.results.records import HostInfo, Run
from ccbench.results.stored import StoredRun

Importer = Callable[[Iterable[LogLine], Supplied], list[ImportedRun]]

IMPORTERS: tuple[tuple[re.Pattern[str], Importer], ...] = (
    (text_log.MARK, text_log.read),
    (hccl_log.MARK, hccl_log.read),
    (osu.MARK, osu.read),
    (hccl_test.MARK, hccl_test.read),
)
"""What only that tool prints, and its importer. The first also gets rows that were pasted with nothing above them."""

_MPIRUN_TAG = re.compile(r"\[[^\[\]]{1,100}\]<std(?:out|err)>:")  # also stands where ranks' output met in one line
_PREFIXES = re.compile(
    r"""(?:\s*(?:
        \[(?!BENCHMARK|\w*\ ?SUMMARY)[^\]]{0,100}\]:?                          # Intel MPI, torchrun, kubectl, a clock
      | \([^()]{0,80}pid=[^()]{0,60}\)                                        # Ray, SkyPilot
      | \d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:\d\d\S*(?:\ std(?:out|err)\ [FP])?      # a CI or container log
      | (?:[A-Z][a-z]{2}\ +){1,2}\d\d?\ \d\d:\d\d:\d\d(?:\ \d{4})?(?:\ \S+\ \S+:)?  # syslog, ts, --timestamp-output
      | \d\d:\d\d:\d\d(?:[.,]\d+)?(?=\s)
      | <std(?:out|err)>:
      | [\w.@/-]{1,100}(?::[\w.-]{1,20})?:(?=[\s\#\[]|$)                      # srun -l, pdsh, clush, grep -n
      | [\w.-]{1,100}\ +\|(?=\s|$)                                            # docker compose
      | [a-zA-Z][\w.-]{0,100}\ \d{1,7}:(?=\s)                                 # Cray's PALS
      | \d{0,7}>(?=[\s\#]|$)                                                  # a quoted mail, Spectrum MPI
    ))*\s*""",
    re.VERBOSE,
)
_HEADER = re.compile(r"ccbench run\b.*: ([\w-]+) on (\w+);")
_ONE_FORM = re.compile(r"has only the (in|out)[-a-z]* form")
_OUTCOME = re.compile(r"[A-Z]+: (?:no verdict: )?\d+ .*rows? .*exit (\d)$")
_OF_DROP_IN = re.compile(r"ccbench run|has only the |may share a device|; exit \d$")
_MOST_DEATHS = 10_000  # lines; one of them is enough for the file not to pass
_MOST_DOCUMENT_CHARS = 32_000_000
_MOST_WAITING_CHARS = 8_000_000  # enough for a launcher's list of 30,000 ranks
_LINE_OVERHEAD = 100


def read(start: str, texts: Iterable[str], name: str, supplied: Supplied, again: Iterable[str] = ()) -> list[StoredRun]:
    """`start` is the beginning of the `texts`, which are the file's lines. Only lines that tell something are kept.

    `again` gives the same lines once more, and is read only if a run broke, to find out why.
    """
    library_lines, drop_in_lines, deaths = TellingLines(), list[LogLine](), list[LogLine]()

    def lines() -> Iterator[LogLine]:
        for number, text in enumerate(texts, 1):
            library_lines.see(line := _line(number, text))
            if _OF_DROP_IN.search(line.text):
                drop_in_lines.append(line)
            elif len(deaths) < _MOST_DEATHS and _says_job_died(line):
                deaths.append(line)
            yield line

    if rccl_results.MARK.match(start):
        tables = rccl_results.read(_document(texts), supplied)
    elif json_log.MARK.match(start):
        tables = json_log.read(_document(texts), supplied)
    else:
        tables = []
        for importer, stretch in groupby(_with_importers(lines()), itemgetter(0)):
            tables += importer((line for _, line in stretch), supplied)
        _correct_drop_ins(tables, drop_in_lines)
        tables = sorted([*tables, *_died_outside(tables, deaths)], key=attrgetter("line"))
    kept = [table for table in tables if not table.skipped]
    runs = [_stored(table, name, place) for place, table in enumerate(kept, 1)]
    if runs:
        bounds = pairwise([0, *(table.line for table in kept[1:]), math.inf])
        runs = [with_path(run, library_lines.between(*span)) for run, span in zip(runs, bounds, strict=True)]
        runs = with_errors(runs, [table.line for table in kept], enumerate(again, 1), name)
    skipped = [note for table in tables if table.skipped for note in table.notes]
    if skipped and not runs:
        raise UsageError(f"{skipped[0]}; the file holds nothing else")
    if runs:
        runs[0] = replace(runs[0], warnings=(*skipped, *runs[0].warnings))
    return runs


def _document(texts: Iterable[str]) -> str:
    """JSON is parsed whole, and a tool's results are small."""
    parts, chars = [], 0
    for text in texts:
        parts.append(text)
        if (chars := chars + len(text)) > _MOST_DOCUMENT_CHARS:
            raise UsageError("is JSON past the limit of 32 MB, which no reference tool's results reach; check the path")
    return "".join(parts)


def _line(number: int, text: str) -> LogLine:
    text = plain_text(text)
    if "<std" in text:
        text = _MPIRUN_TAG.sub(" ", text)
    if (body := text.lstrip()).partition(" ")[0].isdecimal():
        return LogLine(number, body, body)  # most lines
    prefixes = _PREFIXES.match(text)
    return LogLine(number, text, text[prefixes.end() if prefixes else 0 :])


def _with_importers(lines: Iterable[LogLine]) -> Iterator[tuple[Importer, LogLine]]:
    """Each line with the importer that must read it.

    Lines between two tables, such as the echo of a command, belong to the table that follows. So they wait until a
    row or a tool's mark shows whose that is.
    """
    current = IMPORTERS[0][1]
    waiting: deque[LogLine] = deque()
    waiting_chars = 0
    for line in lines:
        waiting.append(line)
        waiting_chars += len(line.text) + _LINE_OVERHEAD
        is_row = line.body[:1].isdigit()
        marked = None if is_row else next((importer for mark, importer in IMPORTERS if mark.search(line.text)), None)
        current = marked or current
        while waiting_chars > (0 if is_row or marked else _MOST_WAITING_CHARS):
            waiting_chars -= len(waiting[0].text) + _LINE_OVERHEAD
            yield current, waiting.popleft()
    yield from ((current, line) for line in waiting)


def _says_job_died(line: LogLine) -> bool:
    if "NCCL INFO" in line.text or not (error := program_error(line.text, in_traceback=False)):
        return False
    return error.is_fatal and not error.may_be_caught


def _died_outside(tables: list[ImportedRun], deaths: list[LogLine]) -> Iterator[ImportedRun]:
    """Runs for the jobs that died before their header or after their footer, where no table accounts for it."""
    starts = [table.line for table in tables]
    # The first such line after each number of tables. With no table at all, the file is no benchmark's log.
    first_after = {bisect_right(starts, line.number): line for line in reversed(deaths if tables else [])}
    for count, line in first_after.items():
        before = tables[count - 1] if count else None
        if not before or not (before.lacks or any(row.is_wrong for row in before.rows)):
            lacks = f"line {line.number} reports a failure: {one_line(line.text, 160)}"
            yield ImportedRun(tables[0].tool, line.number, lacks=lacks)


def _stored(table: ImportedRun, name: str, place: int) -> StoredRun:
    # Made of the figures, so that it is the same wherever the log is read, and differs between logs of one name.
    figures = [(row.size_bytes, row.time_us, row.hosts) for row in table.rows[:1000]]
    wrong = [place for place, row in enumerate(table.rows) if row.is_wrong]
    checksum = zlib.crc32(repr(figures + wrong).encode())
    lacks = table.unreadable.lacks or table.lacks or ("" if table.rows else "its table has no rows")
    run = Run(
        run_id=f"{checksum:08x}-{place}",
        command="run",
        tool=table.tool,
        label=name,
        started=table.started,
        backend=table.tool,
        device=table.device,
        nranks=len(table.ranks) if len(table.ranks) > (table.nranks or len(table.ranks)) else table.nranks,
        rows_planned=None if lacks else len(table.rows),
        settings=table.settings,
        versions=table.versions,
        tuning=table.tuning,
        hosts=tuple(HostInfo(name=host) for host in Counter(rank.host for rank in table.ranks)),
        ranks=tuple(table.ranks),
    )
    model = table.ranks[0].device_name if table.ranks else ""
    rows = tuple(replace(row, device_name=model) for row in table.rows) if model else tuple(table.rows)
    return StoredRun(run=run, rows=rows, lacks=lacks, warnings=(*table.unreadable.warnings, *table.notes))


def _correct_drop_ins(tables: list[ImportedRun], lines: list[LogLine]) -> None:
    """Our drop-ins print the tool's layout between a header and an outcome of our own, which tell what really ran."""
    headers = [(line.number, found) for line in lines if (found := _HEADER.search(line.text))]
    for (start, header), (end, _) in zip(headers, [*headers[1:], (math.inf, None)], strict=False):
        of_run = [line for line in lines if start < line.number < end]
        outcomes = ((line.number, found[1]) for line in of_run if (found := _OUTCOME.search(line.text)))
        last, exit_code = next(outcomes, (end, ""))
        notes = "\n".join(line.text for line in of_run if line.number < last and not line.body[:1].isdigit())
        for table in tables:
            if start < table.line < last:
                table.tool, table.device = header[1], header[2]
                if exit_code == "3":
                    table.lacks = table.lacks or "the run broke"
                _correct_rows(table, notes)


def _correct_rows(table: ImportedRun, notes: str) -> None:
    """Where the backend has one placement, the layout shows it twice. Only one row is kept for it."""
    if one_form := _ONE_FORM.search(notes):
        placement = one_form[1]
        if len({row.placement for row in table.rows}) > 1:
            table.rows = [row for row in table.rows if row.placement == placement]
        table.rows = [replace(row, placement=placement) for row in table.rows]
    shared = "may share a device" in notes and table.device != "cpu"
    table.rows = [replace(row, backend=table.tool, device=table.device, shared_device=shared) for row in table.rows]
