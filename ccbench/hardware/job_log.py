"""Reads the logs of one job line by line, and keeps its errors, its timeouts and how far each process got.

Memory grows with the number of ranks and files, and not with the length of a log.
"""

import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ccbench.hardware.log_errors import (
    ErrorKind,
    ErrorLine,
    last_error,
    nccl_warning,
    program_error,
    without_tags,
)
from ccbench.hardware.log_phases import JobPhase, phase_marked
from ccbench.hardware.nccl_log import LoggedLine, log_line

_MOST_ERRORS = 8  # this many of each kind are kept, for each process of each file
_MOST_WAITING = 64  # this many warnings are watched to see whether the job outlives them
_TRACEBACK_LINES = 2000  # a traceback's exception comes within this many lines; many ranks' tracebacks interleave
_QUOTE_LINES = 100  # this many lines of other ranks may stand between "Last error:" and the error that it quotes
_SURVIVAL_LINES = 200  # a program that prints this many lines after an exception or a warning has survived it
_GARBLED_SHARE = 0.02  # a host with fewer lines than this share of the busiest host's may be a garbled name
_OUTPUT_LINES = 3  # a program that prints this many lines after NCCL's last one has gone on running

_RANK_TAG = re.compile(r"\[rank(\d{1,7})\]")
_GROUP_RANK = re.compile(r"\[(?:PG [^\]]*)?Rank (\d{1,7})\]")
_SUBGROUP = re.compile(r"\[PG (?:ID )?[1-9]")
# A task of srun or mpirun, or a host of pdsh.
_LABEL = re.compile(r"(?:\s*|\[\d+,)(\d{1,7}|\d{1,3}(?:\.\d{1,3}){3}|[a-zA-Z][\w-]{0,60}\d)(?:: |\]<std)")
_NAMED_HOST = re.compile(r"([\w.-]{1,255})(?: pid \d+)?: Test |\[([\w.-]{1,255}):\d+\] (?:\*\*\*|Signal)")
_TIME = re.compile(r"\d{4}-(\d\d)-(\d\d)[ T](\d\d:\d\d:\d\d)|\b[EWF](\d\d?)(\d\d) (\d\d:\d\d:\d\d)")
_CALL_TRACE = re.compile(r"\S+:\d+ (?:\(\w+\) )?-> \d")
_MEMBER = re.compile(r"\brank (\d{1,7}) n[rR]anks (\d{1,7})(?: cudaDev (\d{1,4}))?")
_LISTED_RANK = re.compile(r"# +Rank +(\d{1,7}) .*Pid +(\d{1,9}) on +(\S+) device +(\d{1,4})")
_TABLE_ROW = re.compile(r"\s*\d+ +\d+ +[a-z]\w+ ")
_BARE_LEVEL = re.compile(r"(:\d+:\d+ \[-?\d+\] (?:\S+:\d+ )?)(?=(?:WARN|INFO) )")  # before NCCL 2.3
_THREAD = re.compile(r":\d+:(\d+) \[")
_OF_TRACEBACK = re.compile(r"^\s|[:>)\]] {3}|frame #|^\W*$|^\S+:$")  # indented, also behind a launcher's tags, or blank
_NO_QUOTE = re.compile(r"Exception raised from|Traceback |File \"|frame #")  # where NCCL had no last error
_TIMED_OUT = re.compile(r"WorkNCCL\((?:SeqNum=(\d{1,18}), )?OpType=(\w+)(?:, NumelIn=(\d{1,18}), NumelOut=(\d{1,18}))?")


class ProcessId(NamedTuple):
    """nccl-tests may drive several GPUs from one process, each with a rank of its own."""

    host: str
    pid: int | None
    device: int | None


@dataclass
class LoggedProcess:
    rank: int | None = None  # in the first of its largest communicators
    nranks: int = 0
    phase: JobPhase = JobPhase.BOOTSTRAP  # of its latest communicator
    has_begun_setup: bool = False
    is_set_up: bool = False  # it has set up at least one communicator
    is_in_setup: bool = True  # it is still setting up its latest communicator
    has_aborted: bool = False  # as torch does after an error, and in older releases at any exit
    file: str = ""  # this and `line` are the place of the last line that showed its phase
    line: int = 0


@dataclass(frozen=True)
class LoggedError:
    """An error and its place in the log. The rank, task and time are only those that the line itself has."""

    error: ErrorLine
    file: str
    line: int
    process: ProcessId
    rank: int | None = None
    task: int | None = None  # srun's or mpirun's number, which under torchrun is not the rank
    time: str = ""  # such as 01-31 19:28:05
    is_warning: bool = False  # of NCCL
    is_group_rank: bool = False  # `rank` is a number within a group, and may differ from that in the job
    is_subgroup_rank: bool = False  # that group is known not to be the whole job


class TimedOutCall(NamedTuple):
    """As torch's watchdog names it."""

    operation: str
    number: int | None
    elements_in: int | None
    elements_out: int | None


@dataclass
class JobLog:
    processes: dict[ProcessId, LoggedProcess] = field(default_factory=lambda: defaultdict(LoggedProcess))
    errors: dict[ProcessId, list[LoggedError]] = field(default_factory=lambda: defaultdict(list))
    survived: list[LoggedError] = field(default_factory=list)  # the first warning, and the first exception
    timeouts: dict[tuple[int, int], TimedOutCall] = field(default_factory=dict)  # by rank, and rank in the group
    table_phase: JobPhase | None = None  # as far as the table of nccl-tests shows
    went_on: bool = False  # the program printed more after NCCL's last line
    lines_after_exception: Counter[str] = field(default_factory=Counter)  # that the program printed, by file
    files_with_calls: dict[str, None] = field(default_factory=dict)  # COLL lines
    lines_of_host: Counter[str] = field(default_factory=Counter)  # of NCCL

    def garbled_hosts(self) -> set[str]:
        """False host names, such as `xnode0`, which arise where the end of one line runs into the next.

        They have very few lines. A real host may have few too, but only if it failed or is stuck in bootstrap.
        """
        few = max(self.lines_of_host.values(), default=0) * _GARBLED_SHARE
        real = {who.host for who, own in self.errors.items() if own}
        real |= {who.host for who, p in self.processes.items() if p.has_begun_setup and p.phase is JobPhase.BOOTSTRAP}
        return {host for host, count in self.lines_of_host.items() if count < few and host not in real}


class JobLogReader:
    def __init__(self) -> None:
        self.log = JobLog()
        self.begin_file("")

    def begin_file(self, name: str) -> None:
        self._file = name
        self.file_is_relevant = False  # it has a line of NCCL's, or an error
        self._kept: dict[ProcessId, Counter[object]] = defaultdict(Counter)
        self._traceback_until = self._output_lines = 0
        self._quoting: dict[str, int] = {}  # by a rank's tags, the line of its "Last error:"; the error is its next
        self._last_warnings: dict[tuple[ProcessId, str], LoggedError] = {}  # of threads that logged nothing since
        self._exceptions: list[LoggedError] = []  # that may have been caught
        self._hosts: dict[str, str] = {}  # by the launcher's label
        self._has_failed = self._ignores_traceback = False
        self._previous, self._previous_number = "", 0  # the last line that was not blank; the last number
        self._printed = 0  # lines of the program
        self._warnings: deque[tuple[int, LoggedError]] = deque()  # those that failed no call, with `_printed` then

    def see(self, number: int, text: str) -> None:
        self._see(number, text)
        self._previous, self._previous_number = text or self._previous, number

    @property
    def _is_labelled(self) -> bool:
        """Whether the line before had a launcher's label too."""
        return not self._previous or bool(_LABEL.match(f"{self._previous} "))

    def _see(self, number: int, text: str) -> None:
        if (" WARN " in text or " INFO " in text) and " NCCL " not in text:
            text = _BARE_LEVEL.sub(r"\1NCCL ", text)
        if "NCCL " in text and (line := log_line(text)):
            self.file_is_relevant = True
            self._see_nccl(number, text, line)
        elif text.endswith("Last error:"):
            self._quoting[_tags_of(text)] = number
        elif self._quoting and number - self._quoting.pop(_tags_of(text), -_QUOTE_LINES) < _QUOTE_LINES:
            if (body := without_tags(f"{text} ").strip()) and not _NO_QUOTE.match(body):
                self._see_error(number, text, program_error(text, in_traceback=False) or last_error(body))
        elif "Traceback (most recent call last)" in text:
            self._traceback_until = 0 if self._ignores_traceback else number + _TRACEBACK_LINES
            self._ignores_traceback = False
        elif "Exception ignored " in text:  # as Python says of one in a destructor
            self._ignores_traceback = True
        elif error := program_error(text, number <= self._traceback_until):
            self._see_error(number, text, error)
        elif text and number != self._previous_number:  # a progress bar rewrites one line
            self._see_output(number, text)

    def _see_output(self, number: int, text: str) -> None:
        """Takes a line that is no error: the table of nccl-tests, or output that shows that the program went on."""
        self.file_is_relevant |= "ProcessGroupNCCL" in text
        if "#" in text:
            if listed := _LISTED_RANK.search(text):
                process = self.log.processes[ProcessId(listed[3], int(listed[2]), int(listed[4]))]
                process.rank = int(listed[1])
            elif "busbw" in text:
                self.log.table_phase = JobPhase.FIRST_COLLECTIVE
            elif "Avg bus bandwidth" in text:
                self.log.table_phase = JobPhase.ENDED
        elif self.log.table_phase is JobPhase.FIRST_COLLECTIVE and _TABLE_ROW.match(without_tags(text)):
            self.log.table_phase = JobPhase.RUNNING
        elif self.file_is_relevant and (number > self._traceback_until or not _OF_TRACEBACK.search(text)):
            self.log.lines_after_exception[self._file] += 1
            if self.log.lines_after_exception[self._file] > _SURVIVAL_LINES and not self._has_failed:
                self._mark_survived(self._exceptions)
                self._exceptions = []
            if not self._has_failed:
                self._printed += 1
                self._output_lines += 1
            while self._warnings and self._printed - self._warnings[0][0] > _SURVIVAL_LINES:
                self._mark_survived([self._warnings.popleft()[1]])
            self.log.went_on |= self._output_lines >= _OUTPUT_LINES

    def _see_nccl(self, number: int, text: str, line: LoggedLine) -> None:
        who = ProcessId(line.host, line.pid, line.device)
        self.log.lines_of_host[line.host] += 1
        if line.host and who not in self.log.processes and (label := _LABEL.match(text)):
            self._hosts[label[1]] = line.host
        warning = self._last_warnings.pop((who, _thread_of(text)), None) if self._last_warnings else None
        if line.level == "WARN":
            warning = self._placed(number, text, nccl_warning(line.with_source), who)
            self._last_warnings[who, _thread_of(text)] = warning
            self._keep(warning)
        elif _CALL_TRACE.match(line.message):
            if warning and warning.error.kind < ErrorKind.SUMMARY:
                self._confirm(warning)
        elif line.host:
            self._see_progress(number, who, line.message)

    def _see_progress(self, number: int, who: ProcessId, message: str) -> None:
        """Takes one of NCCL's INFO lines, which may show the process's rank and how far its setup got."""
        member = _MEMBER.search(message)
        if member and member[3]:
            who = who._replace(device=int(member[3]))
        process = self.log.processes[who]
        if member and int(member[2]) > process.nranks:
            process.rank, process.nranks = int(member[1]), int(member[2])
        phase = phase_marked(message)
        if phase is JobPhase.TOPOLOGY and not process.is_in_setup:
            phase = None  # before 2.17 no line says that another setup begins
        if phase is None and process.line:
            return
        process.file, process.line = self._file, number
        process.has_aborted |= "Abort COMPLETE" in message
        if phase is JobPhase.RUNNING and ": opCount " in message:
            self.log.files_with_calls[self._file] = None
        if phase is JobPhase.FIRST_COLLECTIVE:
            # Its warnings did not stop the setup.
            self._mark_survived([logged for logged in self.log.errors.get(who, ()) if logged.file == self._file])
            process.is_set_up, process.is_in_setup = True, False
        elif phase in (JobPhase.BOOTSTRAP, JobPhase.RUNNING):
            process.is_in_setup = phase is JobPhase.BOOTSTRAP
        elif phase is JobPhase.TRANSPORTS and not process.is_in_setup and message.startswith("Connected all"):
            phase = JobPhase.FIRST_COLLECTIVE
        if phase is not None:
            process.has_begun_setup = True
            process.phase = phase
        if phase is not JobPhase.ENDED:
            self.log.lines_after_exception[self._file] += 1
            self._output_lines, self.log.went_on = 0, False

    def _see_error(self, number: int, text: str, error: ErrorLine) -> None:
        logged = self._placed(number, text, error)
        self._keep(logged)
        in_group, call = _GROUP_RANK.search(text), _TIMED_OUT.search(text)
        if error.kind is ErrorKind.TIMEOUT and in_group and call and logged.rank is not None:
            figures = (int(digits) if digits else None for digits in call.group(1, 3, 4))
            self.log.timeouts.setdefault((logged.rank, int(in_group[1])), TimedOutCall(call[2], *figures))

    def _placed(self, number: int, text: str, error: ErrorLine, warner: ProcessId | None = None) -> LoggedError:
        tag, label = _RANK_TAG.search(text) or _GROUP_RANK.search(text), _LABEL.match(text)
        rank = int(tag[1]) if tag else None
        is_group_rank = tag is not None and tag.re is _GROUP_RANK and "default_pg" not in tag[0]
        task = int(label[1]) if label and label[1].isdecimal() else None
        host = ""
        if named := _NAMED_HOST.search(text):
            host = named[1] or named[2]
        elif label:
            # pdsh puts its host before every line, which a program's own "Epoch1: " is not.
            is_host = task is None and self._is_labelled and not label[1].startswith("rank")
            host = self._hosts.get(label[1], label[1] if is_host else "")
        who = warner or ProcessId(host, None, None)
        logged = LoggedError(error, self._file, number, who, rank, task, _time_of(text), bool(warner), is_group_rank)
        return replace(logged, is_subgroup_rank=is_group_rank and bool(_SUBGROUP.search(text)))

    def _keep(self, logged: LoggedError) -> None:
        self.file_is_relevant = True
        if logged.error.may_be_caught:
            self.log.lines_after_exception[self._file] = 0
        else:
            self._has_failed |= logged.error.is_fatal
        counts, key = self._kept[logged.process], _quota_key(logged)
        counts[key] += 1
        if counts[key] > _MOST_ERRORS:
            return
        self.log.errors[logged.process].append(logged)
        if logged.error.may_be_caught:
            self._exceptions.append(logged)
        may_be_survived = logged.error.kind is ErrorKind.WARNING and not logged.error.is_fatal
        if may_be_survived and len(self._warnings) < _MOST_WAITING:
            self._warnings.append((self._printed, logged))

    def _confirm(self, warning: LoggedError) -> None:
        """Makes a warning fatal. NCCL logs each function that returns an error, so a call trace proves a failure."""
        if warning in (own := self.log.errors[warning.process]):
            own.remove(warning)
            self._kept[warning.process][_quota_key(warning)] -= 1
        kind = ErrorKind.ERROR if warning.error.kind is ErrorKind.WARNING else warning.error.kind
        self._keep(replace(warning, error=replace(warning.error, kind=kind, is_fatal=True)))

    def _mark_survived(self, errors: list[LoggedError]) -> None:
        for logged in errors:
            if logged not in self.log.errors[logged.process]:
                continue
            self.log.errors[logged.process].remove(logged)
            self._kept[logged.process].pop(_quota_key(logged), None)
            if all(other.is_warning != logged.is_warning for other in self.log.survived):
                self.log.survived.append(logged)


def _quota_key(logged: LoggedError) -> tuple[object, ...]:
    """Each key has its own quota of kept errors, so that lesser lines cannot crowd out one with a known cause."""
    return logged.rank, logged.task, logged.error.kind, logged.error.fault


def _tags_of(text: str) -> str:
    """The tag or label that tells this rank's lines from another's."""
    tag = _RANK_TAG.search(text) or _LABEL.match(f"{text} ")
    return tag[0] if tag else ""


def _thread_of(text: str) -> str:
    found = _THREAD.search(text)
    return found[1] if found else ""


def _time_of(text: str) -> str:
    if not (found := _TIME.search(text)):
        return ""
    month, day, clock = filter(None, found.groups())
    return f"{month:0>2}-{day} {clock}"
