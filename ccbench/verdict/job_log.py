"""Why a job failed, from what its logs show: the first real error, who waited for whom, or where the log stops."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ccbench.core.errors import Exit, Finding, Topic
from ccbench.core.statement import Statement
from ccbench.core.text import counted, joined, one_line, ranks_named, some
from ccbench.hardware.job_log import JobLog, LoggedError, LoggedProcess, ProcessId, TimedOutCall
from ccbench.hardware.log_errors import ErrorKind
from ccbench.hardware.log_phases import HANG_ADVICE, PLACES, JobPhase

_MESSAGE_LINES = 20  # the message of a CUDA or NCCL exception may take this many lines
_MOST_CHARS = 240  # in the quote of an error that failed the job
_MOST_CHARS_IN_REMARK = 100
_MOST_OTHER_CAUSES = 3
_SHARDED = ("_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")  # the ratio of their two sizes is the size of the group
_UNEVEN = ("ALLTOALL", "SEND", "RECV", "COALESCED", "GATHER", "SCATTER")  # healthy ranks may differ in these
_GIVE_DUMPS = "give the flight recorder's dumps to `ccbench replay --analyze`"
_LOOK_THERE = "look there for a rank that is stuck or dead, or a missing log"

_UNKNOWN_CAUSE = (
    "{who} failed first, with an error that has no known cause",
    "start there: later errors may only follow",
)
_WITHOUT_CAUSE = {
    ErrorKind.NO_ANSWER: (
        "{who} got no answer from a peer",
        "check the address, NCCL_SOCKET_IFNAME and that peer's log",
    ),
    ErrorKind.KILLED: ("the job was ended from outside", "ask the scheduler why, and look in dmesg for the OOM killer"),
    ErrorKind.PEER_GONE: (
        "{who} lost a peer, and the log does not show why",
        "give the logs of all ranks, or look for one that exited early",
    ),
    ErrorKind.SUMMARY: (
        "{who} failed, and the log does not say why",
        "run with NCCL_DEBUG=INFO, and give the logs of all ranks",
    ),
    ErrorKind.SHUTDOWN: (
        "the job was shut down, and no rank logged why",
        "give the logs of all ranks, with their standard error",
    ),
}
"""What was seen and what to do, where the first error is none of the known faults."""


class _Ranks:
    """Maps the log's processes to the job's ranks and hosts.

    NCCL numbers ranks within a communicator. So its numbers are used only if the largest communicator spans the whole
    job: no number may occur twice, and torch may not have logged a higher one.
    """

    def __init__(self, log: JobLog) -> None:
        self.count = max((process.nranks for process in log.processes.values()), default=0)
        members = {who: p.rank for who, p in log.processes.items() if p.rank is not None and p.nranks == self.count}
        tagged = [error.rank for own in log.errors.values() for error in own if error.rank is not None]
        is_repeated = len(set(members.values())) < len(members)
        if is_repeated or (self.count and max(tagged, default=0) >= self.count):
            members, self.count = {}, 0
        self.of_process = members
        self._hosts = {rank: who.host for who, rank in members.items()}

    def rank(self, error: LoggedError) -> int | None:
        if error.rank is None or error.is_subgroup_rank:
            return self.of_process.get(error.process)
        return error.rank

    def host(self, error: LoggedError) -> str:
        if error.process.host or error.rank is None or error.is_group_rank:
            return error.process.host
        return self._hosts.get(error.rank, "")

    def named(self, ranks: Sequence[int]) -> str:
        """Such as `ranks 8-9 on node2`."""
        hosts = [self._hosts.get(rank, "") for rank in sorted(ranks)]
        return joined(ranks_named(ranks), some(hosts) if all(hosts) else "", by=" on ")

    def who(self, error: LoggedError) -> str:
        """Such as `rank 3 on node2`. Empty where the log tells neither."""
        rank, host = self.rank(error), self.host(error)
        if rank is not None:
            return joined(f"rank {rank}", host, by=" on ")
        if error.is_subgroup_rank:
            return joined(f"rank {error.rank} of its group", host, by=" on ")
        return joined("" if error.task is None else f"task {error.task}", host, by=" on ")


def explain_log(log: JobLog, mismatch: Finding | None = None) -> list[Finding]:
    """The first finding is the answer. It has the topic FAILURE only if the job is known to have failed.

    `mismatch` is what comparing the ranks' COLL lines showed.
    """
    ranks, logged = _Ranks(log), _nearest_cause_first(log)
    harmless = [error for error in logged if error.error.kind is ErrorKind.HARMLESS]
    errors = [error for error in logged if error.error.kind is not ErrorKind.HARMLESS]
    mismatches = [mismatch] if mismatch else []
    if _is_only_teardown(errors, log):
        return [*mismatches, *_where_it_stops(log, ranks)]
    if not any(_proves_failure(error, log) for error in errors):
        caught = [error for error in log.survived if not error.is_warning or error.error.fault]
        if doubtful := [*errors, *caught]:
            return [*mismatches, _may_have_survived(doubtful[0], ranks)]
        return [*mismatches, *_where_it_stops(log, ranks)]

    first, *rest = errors
    causes = _one_for_each_cause(first, rest)
    failures = [_failure(error, errors, log, ranks, is_first=error is first) for error in causes]
    # Calls that differ explain a timeout, so they come before it. An error of a process comes before them.
    has_own_error = first.error.kind < ErrorKind.TIMEOUT
    findings = [*failures, *mismatches] if has_own_error else [*mismatches, *failures]
    if first.error.kind in (ErrorKind.KILLED, ErrorKind.SHUTDOWN):
        findings += _where_it_stops(log, ranks)
    if log.timeouts and first.error.kind in (ErrorKind.EXCEPTION, ErrorKind.WARNING):
        findings.append(Finding.of(Topic.REMARK, _who_waited(log, ranks)))

    quoted_faults = {error.error.fault for error in causes} - {None}
    others = [error for error in rest if error.error.fault not in quoted_faults and not _says_the_same(error, first)]
    consequences = [error for error in others if error.error.kind >= ErrorKind.NO_ANSWER]
    unrelated = [error for error in others if error.error.kind < ErrorKind.NO_ANSWER]
    for why, examples in (
        ("set aside as a likely consequence", consequences[:1]),
        ("also logged", unrelated[:1]),
        ("set aside as harmless", harmless[:1]),
        ("set aside, since the job went on", log.survived),
    ):
        for error in examples:
            findings.append(_remark(f"{why}: {joined(ranks.who(error), _quote(error, _MOST_CHARS_IN_REMARK))}"))
    return findings


def _is_only_teardown(errors: Sequence[LoggedError], log: JobLog) -> bool:
    """The ranks of a healthy job do not end at the same moment, and the later ones may warn of a closed connection."""
    only_closed = all(error.is_warning and error.error.kind >= ErrorKind.PEER_GONE for error in errors)
    return bool(errors) and only_closed and _has_ended(log)


def _may_have_survived(error: LoggedError, ranks: _Ranks) -> Finding:
    seen = f"{ranks.who(error) or 'the job'} logged an error that it may have survived"
    return Finding.of(Topic.UNSETTLED, Statement(seen, _quote(error), "check whether the job went on after that line"))


def _proves_failure(logged: LoggedError, log: JobLog) -> bool:
    """An exception may have been caught, so it proves a failure only if the log ends with it."""
    if not logged.is_warning and logged.rank is None and _ended_after(logged, log):
        return False
    if not logged.error.may_be_caught:
        return logged.error.is_fatal
    return log.lines_after_exception[logged.file] <= (_MESSAGE_LINES if logged.error.is_fatal else 0)


def _ended_after(logged: LoggedError, log: JobLog) -> bool:
    """Whether every process closed its communicators in good order after this error."""
    members = _members(log).values()
    logged_later = all(process.file == logged.file and process.line > logged.line for process in members)
    ended_well = all(process.phase is JobPhase.ENDED and not process.has_aborted for process in members)
    return bool(members) and logged_later and ended_well


def _remark(text: str) -> Finding:
    return Finding(topic=Topic.REMARK, text=text)


def _nearest_cause_first(log: JobLog) -> list[LoggedError]:
    """Orders the errors by kind, and then by line.

    Line numbers of different files cannot be compared. There the lines' own times decide; without times, a file whose
    error has a known cause comes first.
    """
    by_file: dict[str, list[LoggedError]] = defaultdict(list)
    for error in sorted((error for own in log.errors.values() for error in own), key=lambda e: (e.file, e.line)):
        by_file[error.file].append(error)
    by_kind: dict[ErrorKind, dict[str, list[LoggedError]]] = defaultdict(lambda: defaultdict(list))
    for errors in by_file.values():
        for error in _after_timeout_as_shutdown(errors):
            by_kind[error.error.kind][error.file].append(error)
    ordered = []
    for _, files in sorted(by_kind.items()):
        has_times = all(own[0].time for own in files.values())
        for own in sorted(files.values(), key=lambda own: (own[0].time if has_times else "", not own[0].error.fault)):
            ordered += own
    return ordered


def _after_timeout_as_shutdown(errors: list[LoggedError]) -> Iterator[LoggedError]:
    """A timeout takes minutes, so its cause is logged before it. What comes later is the job being torn down."""
    has_timed_out = False
    for logged in errors:
        error = logged.error
        has_own_cause = error.fault and error.kind is ErrorKind.ERROR
        if has_timed_out and error.kind < ErrorKind.TIMEOUT and not has_own_cause:
            yield replace(logged, error=replace(error, kind=ErrorKind.SHUTDOWN, fault=None))
        else:
            yield logged
        has_timed_out |= error.kind is ErrorKind.TIMEOUT and error.is_fatal


def _one_for_each_cause(first: LoggedError, rest: Sequence[LoggedError]) -> list[LoggedError]:
    """Another process may have a fault of its own. A later error of the same process follows from its first."""
    causes, failed = [first], {(first.process, first.rank)}
    for error in rest:
        is_new = error.error.fault and all(error.error.fault != cause.error.fault for cause in causes)
        is_other = (error.process, error.rank) not in failed and error.is_warning == first.is_warning
        if is_new and is_other and error.error.kind is first.error.kind:
            causes.append(error)
        failed.add((error.process, error.rank))
    return causes[: 1 + _MOST_OTHER_CAUSES]


def _says_the_same(one: LoggedError, other: LoggedError) -> bool:
    if one.error.kind is other.error.kind is ErrorKind.TIMEOUT:
        return True
    return one.error.text in other.error.text or other.error.text in one.error.text


def _place(error: LoggedError) -> str:
    return joined(error.file, f"line {error.line}", by=" ")


def _quote(error: LoggedError, most_chars: int = _MOST_CHARS) -> str:
    """Such as `job.log line 12: "..."`."""
    return f'{_place(error)}: "{one_line(error.error.text, most_chars)}"'


def _failure(error: LoggedError, errors: Sequence[LoggedError], log: JobLog, ranks: _Ranks, is_first: bool) -> Finding:
    if not (fault := error.error.fault):
        return Finding.of(Topic.FAILURE, _without_known_cause(error, errors, log, ranks), exit_code=int(Exit.VERDICT))
    alike = [other for other in errors if other.error.fault == fault]
    hosts = dict.fromkeys(filter(None, map(ranks.host, alike)))
    all_hosts = {who.host for who in (*log.processes, *log.errors)} - {""}
    # A fault that all of several hosts have lies in the job's setup, so none of them is blamed.
    is_everywhere = len(hosts) > 1 and all_hosts <= set(hosts)
    evidence = _quote(error)
    if len(hosts) > 1:
        are_all_known = bool(_members(log))  # without NCCL's INFO lines, the log names only the hosts that failed
        evidence += f", logged on {'all of ' if is_everywhere and are_all_known else ''}{some(hosts)}"
    seen = f"{ranks.who(error) or 'a rank'} failed {'first' if is_first else 'too'}: {fault.cause}"
    statement = Statement(seen, evidence, fault.fix)
    finding = Finding.of(Topic.FAILURE, statement, exit_code=int(Exit.VERDICT), cause=fault.name)
    if not fault.of_host or is_everywhere:
        return finding
    blamed_ranks = {rank for rank in map(ranks.rank, alike) if rank is not None}
    return replace(finding, hosts=tuple(hosts), ranks=tuple(sorted(blamed_ranks)))


def _without_known_cause(error: LoggedError, errors: Sequence[LoggedError], log: JobLog, ranks: _Ranks) -> Statement:
    who = ranks.who(error)
    if error.error.kind is ErrorKind.TIMEOUT and log.timeouts:
        waited = _who_waited(log, ranks)
        return replace(waited, evidence=f"{waited.evidence} ({_place(error)})")
    if error.error.kind is ErrorKind.TIMEOUT:
        seen = f"{who or 'a rank'} timed out waiting for a peer"
        if "gloo" not in error.error.text:  # as of a store or a rendezvous, before any collective
            return Statement(seen, _quote(error), "read that peer's log: it may be stuck, dead or unreachable")
        if silent := _without_error(errors, ranks):
            return Statement(f"{seen}, and {ranks.named(silent)} logged no error", _quote(error), _LOOK_THERE)
        return Statement(seen, _quote(error), _GIVE_DUMPS)
    seen, advice = _WITHOUT_CAUSE.get(error.error.kind, _UNKNOWN_CAUSE)
    evidence = _quote(error) if "{who}" in seen else joined(who, _quote(error))
    return Statement(seen.format(who=who or "a rank"), evidence, advice)


def _without_error(errors: Sequence[LoggedError], ranks: _Ranks) -> list[int]:
    """For gloo, whose timeouts name no call. The first rank to time out exits, so the rest may log a lost peer."""
    of_victims = (error for error in errors if error.error.kind in (ErrorKind.TIMEOUT, ErrorKind.PEER_GONE))
    if any(ranks.rank(error) is None for error in of_victims):  # it may be the seemingly silent rank's
        return []
    return _silent_ranks({rank for rank in map(ranks.rank, errors) if rank is not None}, ranks.count)


def _who_waited(log: JobLog, ranks: _Ranks) -> Statement:
    """The ranks that time out are those that made the call. The one to look at is the one that is silent.

    For example, ranks 0, 1 and 3 time out in a reduce_scatter from 4M elements to 1M. Its group then has four ranks,
    and rank 2 is the silent one.
    """
    waiting: dict[TimedOutCall, list[int]] = defaultdict(list)
    for (rank, _), call in log.timeouts.items():
        waiting[call].append(rank)
    evidence = some((f"{ranks.named(own)} timed out in {_named(call)}" for call, own in waiting.items()), 3)
    unexplained = Statement("a collective timed out, and the log does not show who was late", evidence, _GIVE_DUMPS)
    # The line names no group. So calls are compared only if each rank's number in its group is its number in the job.
    is_one_group = all(rank == in_group for rank, in_group in log.timeouts)
    is_one_call = len({call.number for call in waiting}) == 1
    is_uneven = any(call.operation.removesuffix("_BASE") in _UNEVEN for call in waiting)
    if not is_one_group or not is_one_call or is_uneven:
        return unexplained
    call = next(iter(waiting))
    if len(waiting) > 1 and call.number is not None:
        advice = "make all ranks call the same collectives, in the same order"
        return Statement("the ranks made different calls, and timed out", evidence, advice)
    timed_out = {rank for rank, _ in log.timeouts}
    size = _group_size(call)
    if not size and 2 * len(timed_out) > ranks.count:  # most of the job was in this call, so its group is the job
        size = ranks.count
    if not (silent := _silent_ranks(timed_out, size)):
        return unexplained
    return Statement(f"a collective timed out, and {ranks.named(silent)} logged no timeout", evidence, _LOOK_THERE)


def _silent_ranks(failed: Collection[int], size: int) -> list[int]:
    """The rest of a group of at least `size` ranks. Empty unless they are a minority, which alone tells something."""
    size = max(size, max(failed, default=0) + 1)
    is_minority = size - len(failed) < len(failed)
    return [rank for rank in range(size) if rank not in failed] if is_minority else []


def _group_size(call: TimedOutCall) -> int:
    """The number of ranks in the call's group, or 0 where its sizes do not tell."""
    if call.operation not in _SHARDED or not call.elements_in or not call.elements_out:
        return 0
    return max(call.elements_in, call.elements_out) // min(call.elements_in, call.elements_out)


def _named(call: TimedOutCall) -> str:
    number = "" if call.number is None else f"number {call.number}"
    elements = "" if call.elements_in is None else f"of {counted(call.elements_in, 'element')}"
    return joined(call.operation, number, elements, by=" ")


def _members(log: JobLog) -> dict[ProcessId, LoggedProcess]:
    """The processes that joined a communicator. NCCL also logs from processes and devices that join none."""
    garbled = log.garbled_hosts()
    logged = {who: process for who, process in log.processes.items() if process.line and who.host not in garbled}
    return {who: process for who, process in logged.items() if process.has_begun_setup} or logged


def _has_ended(log: JobLog) -> bool:
    if log.table_phase is not None:
        return log.table_phase is JobPhase.ENDED
    members = _members(log).values()
    return bool(members) and all(process.phase is JobPhase.ENDED for process in members)


def _where_it_stops(log: JobLog, ranks: _Ranks) -> list[Finding]:
    """A log cannot show that its job hung: it may have been copied early, or the job may have ended quietly."""
    members = _members(log)
    if _has_ended(log) or not (members or log.table_phase):
        return []
    phase = min((process.phase for process in members.values()), default=JobPhase.BOOTSTRAP)
    has_worked = log.went_on and any(process.is_set_up for process in members.values())
    if has_worked or log.table_phase is JobPhase.RUNNING:
        phase = JobPhase.RUNNING
    elif log.table_phase and phase is not JobPhase.TRANSPORTS:
        phase = log.table_phase
    behind = {who: process for who, process in members.items() if process.phase is phase}
    details = []
    if behind:
        last = max(behind.values(), key=lambda process: process.line)
        details.append(joined(last.file, f"line {last.line}", by=" "))
    if behind and len(behind) < len(members):
        numbers = [ranks.of_process[who] for who in behind if who in ranks.of_process]
        who_is = ranks.named(numbers) if len(numbers) == len(behind) else some(who.host for who in behind)
        details.append(f"{who_is} stopped there, and others got further")
    if phase is JobPhase.BOOTSTRAP and 0 < len(ranks.of_process) < ranks.count:
        details.append(f"it shows only {ranks_named(list(ranks.of_process.values()))} of {ranks.count}")
    seen, advice = f"the log ends {PLACES[phase]}", f"if the job hung, {HANG_ADVICE[phase]}"
    if any(process.is_in_setup for process in behind.values()):
        details.append("it shows no error")
        return [Finding.of(Topic.UNSETTLED, Statement(seen, joined(*details, by="; "), advice))]
    if log.table_phase is None:
        details.append("a healthy job's log may end so too")  # NCCL logs little once it is set up
    return [Finding.of(Topic.REMARK, Statement(seen, joined(*details, by="; "), advice))]
