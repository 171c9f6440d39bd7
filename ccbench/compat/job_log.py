"""The logs of a job that measured nothing, such as a training job's, as one run that says why it failed."""

import io
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ccbench.benchmarks.replay.topics import MISMATCH
from ccbench.compat.imported import plain_text
from ccbench.compat.library_log import Processes, path_findings, without_fatal
from ccbench.core.errors import Exit, Finding, Topic, UsageError
from ccbench.core.inputs import MOST_LINE_CHARS, open_bytes
from ccbench.core.statement import Statement
from ccbench.hardware.job_log import JobLog, JobLogReader
from ccbench.hardware.nccl_log import has_gpudirect, log_line
from ccbench.results.records import LIBRARY_LOG, HostInfo, Run
from ccbench.results.stored import StoredRun
from ccbench.verdict.job_log import explain_log


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Lines are numbered as grep does. A progress bar's carriage return splits the text, but keeps the number."""
    number = 1
    with open_bytes(path) as data, io.TextIOWrapper(data, "utf-8-sig", errors="replace", newline="") as file:
        while text := file.readline(MOST_LINE_CHARS):
            yield number, text
            number += text.endswith("\n")


class JobFiles:
    """Takes the files of one job, one by one."""

    def __init__(self) -> None:
        self._reader, self._processes, self._edges = JobLogReader(), Processes(), Counter[bool]()

    def read(self, path: Path) -> bool:
        """Returns whether the file holds an error or a line of NCCL's."""
        self._reader.begin_file(str(path))
        for number, raw in numbered_lines(path):
            text = plain_text(raw)
            self._reader.see(number, text)
            if "NCCL " in text and ": opCount " not in text and (line := log_line(text)):
                self._processes.see(line)
                if (is_direct := has_gpudirect(line.message)) is not None:
                    self._edges[is_direct] += 1
        return self._reader.file_is_relevant

    def run(self, source: str) -> StoredRun:
        log, garbled = self._reader.log, self._reader.log.garbled_hosts()
        ranks = [rank for rank in self._processes.logs if rank.host not in garbled]
        findings = (*explain_log(log, _mismatch(log)), *without_fatal(path_findings(ranks, self._edges)))
        names = dict.fromkeys(who.host for who in (*log.processes, *log.errors) if who.host not in {"", *garbled})
        error_texts = [error.error.text for own in log.errors.values() for error in own]
        run_id = f"{zlib.crc32(repr((ranks, error_texts)).encode()):08x}"
        hosts = tuple(HostInfo(name=name) for name in names)
        run = Run(run_id=run_id, command="run", tool=LIBRARY_LOG, label=source, hosts=hosts)
        return StoredRun(run=run, findings=findings, source=source)


def _mismatch(log: JobLog) -> Finding | None:
    """What the COLL lines show of ranks that made different calls, or why they could not be compared."""
    if not log.files_with_calls or len(log.processes) < 2:
        return None
    from ccbench.benchmarks.replay.hang import hang_signs  # late, since only these need numpy
    from ccbench.benchmarks.replay.matching import match
    from ccbench.benchmarks.replay.traces.files import read_job

    try:
        signs = hang_signs(match(read_job(list(log.files_with_calls))))
    except UsageError as error:
        return Finding(topic=Topic.REMARK, text=f"the ranks' calls were not compared: {error}")
    if not (sign := next((sign for sign in signs if sign.topic == MISMATCH), None)):
        return None
    # Only the lines of a communicator's setup show that two ranks' calls belong together.
    if sign.is_sure and all(process.is_set_up for process in log.processes.values() if process.has_begun_setup):
        return Finding.of(Topic.FAILURE, sign.statement, ranks=sign.ranks, exit_code=int(Exit.VERDICT))
    seen = "the ranks may have made different calls, but the log lacks their setup"
    advice = "give whole logs, written with NCCL_DEBUG_SUBSYS=INIT,COLL"
    return Finding.of(Topic.REMARK, Statement(seen, sign.evidence, advice))


def with_errors(
    runs: Sequence[StoredRun], starts: Sequence[int], lines: Iterable[tuple[int, str]], name: str
) -> list[StoredRun]:
    """Adds to each broken run of one file the error that broke it. `starts` has the line on which each run begins."""
    readers = {place: JobLogReader() for place, stored in enumerate(runs) if not stored.complete}
    if not readers:
        return list(runs)
    for reader in readers.values():
        reader.begin_file(name)
    place = 0
    for number, text in lines:
        while place + 1 < len(starts) and number >= starts[place + 1]:
            place += 1
        if place in readers:
            readers[place].see(number, plain_text(text))
    return [_explained(stored, readers[at].log) if at in readers else stored for at, stored in enumerate(runs)]


def _explained(stored: StoredRun, log: JobLog) -> StoredRun:
    answer = [replace(f, exit_code=int(Exit.BROKE)) if f.exit_code else f for f in explain_log(log)]
    has_error = any(finding.exit_code for finding in answer)
    earlier = without_fatal(stored.findings) if has_error else stored.findings
    return replace(stored, findings=(*answer, *earlier))
