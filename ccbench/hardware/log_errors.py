"""Tells whether a line of a job's log is an error, and how near to the cause that kind of error is.

When one rank fails, every other rank fails too, and then the launcher. Most errors of a log are such consequences,
and they may well be printed before their cause.
"""

import re
from dataclasses import dataclass, replace
from enum import IntEnum

from ccbench.hardware.known_faults import JOB_FAULTS, KNOWN_FAULTS, KnownFault, known_fault


class ErrorKind(IntEnum):
    """The nearest to the cause first. An error is set aside where the log has one of an earlier kind."""

    ERROR = 0  # something went wrong in this process
    EXCEPTION = 1  # a Python exception that the program may have caught
    NO_ANSWER = 2  # a peer cannot be reached, which is also how a dead peer looks
    WARNING = 3  # of NCCL, with no sign that a call failed for it
    TIMEOUT = 4
    KILLED = 5  # from outside, as by a time limit
    PEER_GONE = 6
    SUMMARY = 7  # says that a call failed, and not why
    SHUTDOWN = 8  # an abort, or the launcher ending the other ranks
    HARMLESS = 9


@dataclass(frozen=True)
class ErrorLine:
    kind: ErrorKind
    text: str  # without what launchers put in front
    is_fatal: bool  # it proves that the job failed; NCCL and programs survive some errors
    fault: KnownFault | None = None
    may_be_caught: bool = False  # a Python exception, which proves nothing if the program goes on


_ALL_FAULTS = (*KNOWN_FAULTS, *JOB_FAULTS)
_HARMLESS = re.compile(
    r"Failed to open lib(?:ibverbs|mlx5)|NET/Plugin|(?i:plugin.*(?:not found|could not find|no plugin))"
    r"|NET/IB : No device found|Missing \"\S+\" from (?:kernel command line|environment)|NUMA auto balancing"
    r"|NET/OFI (?:aws-ofi-nccl initialization failed|Failed to initialize \w+ protocol|Only EFA provider)"
    r"|Proceeding without|[Ff]alling back|Could not get speed|, retrying|wrong magic"
    r"|async event ?: (?:client reregistration|GID table change|port active|communication established)"
)
# In the order in which they are tried, since one line may quote another: an exception's text quotes a timeout.
_CONSEQUENCES = {
    ErrorKind.TIMEOUT: re.compile(
        r"Watchdog caught collective operation timeout|watchdog got stuck|Test timeout|Socket Timeout|wait timeout"
        r"|Timed out (?:after|waiting|initializing)|(?:client socket|waitForInput).* timed out|RendezvousTimeoutError"
        r"|failed to pass monitoredBarrier"
    ),
    ErrorKind.PEER_GONE: re.compile(
        r"Connection (?:closed|reset) by (?:remote )?peer|Broken pipe|remote process exit|ncclRemoteError"
        r"|[Ff]ailed to recv, got 0 bytes|Connection was likely closed"
        r"|(?:error|status=?) ?(?:\w+\()?5\b.*vendor[ _]err"  # a work request that was flushed after another's error
    ),
    ErrorKind.NO_ANSWER: re.compile(
        r"(?i:connect).*(?:Connection refused|Connection timed out|No route to host|Network is unreachable)"
        r"|Software caused connection abort"  # a bug of NCCL's hides why it could not connect
        r"|(?:error|status=?) ?(?:\w+\()?12\b.*vendor[ _]err"
    ),
    ErrorKind.SHUTDOWN: re.compile(
        r"ChildFailedError|SignalException|ProcessRaisedException|CalledProcessError|communicator was aborted"
        r"|is in abort state"
    ),
    ErrorKind.SUMMARY: re.compile(
        r"\[(?:Proxy Service|Service thread)[^\]]*\] (?:Failed to execute|Error encountered|Could not receive|Accept)"
        r"|Proxy Call to rank|Socket recv failed while polling|ncclProxy\w+ call to"
        r"|unhandled (?:system|cuda) error"
        r"|NCCL [Ee]rror(?: in| \d+:|: (?:unhandled|internal|invalid))|Test NCCL failure|Test failure"
        r"|nccl\w+ failed: (?:unhandled|internal|invalid)|nccl(?:System|Internal|UnhandledCuda)Error|ncclInvalid\w+:"
    ),
}
# Lines that are neither NCCL's warnings nor exceptions. Each proves that the job failed.
_ENDINGS = {
    ErrorKind.ERROR: re.compile(
        r"Test (?:CUDA|HIP) failure|(?:Cuda|HIP) failure \S+:\d+ '|Failed[:,] (?:Cuda|HIP) error"
        r"|Segmentation fault|Bus error|exitcode ?: -(?:11|7)\b|signal SIG(?:SEGV|BUS)|return code = -(?:11|7)\b"
        r"|error while loading shared libraries|symbol lookup error|Memory access fault by GPU"
        r"|Detected \d+ oom.kill|DUE TO NODE FAILURE|ssh: (?:connect to|Could not resolve)"
    ),
    ErrorKind.TIMEOUT: re.compile(r"Watchdog caught collective operation timeout|watchdog got stuck|Test timeout"),
    ErrorKind.KILLED: re.compile(
        r"DUE TO (?:TIME LIMIT|PREEMPTION)|exitcode ?: -9\b|return code = -9\b|signal (?:9 \(Killed|SIGKILL)"
        r"|tasks? [\d,-]+: Killed"
    ),
    ErrorKind.SUMMARY: re.compile(r"Test (?:NCCL )?failure|Failed[:,] NCCL error|\bnccl[A-Z]\w+(?:Error|Usage): "),
    ErrorKind.SHUTDOWN: re.compile(
        r"spawn\.Process(?:Raised|Exited)Exception"
        r"|closing signal SIG|death signal|failed \(exitcode|exits with return code| CANCELLED AT "
        r"|srun: error: (?:.*tasks? [\d,-]+: |Unable to|Task launch)"
        r"|(?:mpirun|mpiexec|prterun) (?:noticed|detected|was unable)|[OP]RTE (?:was unable|has lost)|BAD TERMINATION"
        r"|terminate called|Aborted +\(core dumped|Signal: Aborted|taking the entire process down"
        r"|Some NCCL operations have failed|detected by watchdog at work|KeyboardInterrupt\s*$"
    ),
}
_UNCAUGHT = re.compile(r"(?:what\(\): +|(?:[Ww]atchdog|monitor) thread terminated with exception: )+(?=\S)")
_EXCEPTION = re.compile(
    r"(?<![\w.'\"(`])(?:\w+\.)*(?:[A-Za-z]\w*Error|cv2\.error|(?:[A-Za-z]\w*)?Exception)(?:: +\S|:?$)"
)
_OF_GPU_JOB = re.compile(r"CUDA|NCCL|\bHIP\b|CUBLAS|cuDNN|Dist\w+Error|[Gg]loo|c10d|unhandled (?:system|cuda) error")
_NOT_RAISED = re.compile(r"Warning|\bWARN|\[W\d* |\b(?:raise|except|class|File) ")
_TAGS = re.compile(
    r"(?:\s*(?:\[[^\]]{0,100}\]:?|<std\w+>:|\([^()]{0,80}pid=[^()]{0,60}\)|(?=[\w.-]{0,80}\d)[\w.-]{1,80}: ))*\s*"
)
# The patterns are slow, so they are tried only on a line that has one of these words, in any letter case.
_ERROR_WORDS = (
    *("error", "exception", "fail", "fault", "timeout", "signal", "abort", "kill", "terminat", "exit", "what()"),
    *("watchdog", "detected", "noticed", "unable", "has lost", "due to", "cancelled", "ssh: ", "interrupt"),
    *("return code", "process down", "invalid", "vendor", "not yet init", "driver", "same gpu", "no socket"),
)


def _by_text(text: str, otherwise: ErrorKind, is_fatal: bool) -> ErrorLine:
    """Classifies an error: as a known fault, as the consequence of another error, or else as `otherwise`."""
    fault = known_fault(text, _ALL_FAULTS)
    if fault and not fault.fatal:
        return ErrorLine(ErrorKind.HARMLESS, text, is_fatal=False)
    kind = next((kind for kind, pattern in _CONSEQUENCES.items() if pattern.search(text)), None)
    if fault and kind is not ErrorKind.NO_ANSWER:
        kind = ErrorKind.ERROR if is_fatal or otherwise is ErrorKind.WARNING else otherwise
    return ErrorLine(otherwise if kind is None else kind, text, is_fatal, fault)


def nccl_warning(text: str) -> ErrorLine:
    """A warning proves a failure only by its known cause, or by the call trace that follows it."""
    if _HARMLESS.search(text):
        return ErrorLine(ErrorKind.HARMLESS, text, is_fatal=False)
    line = _by_text(text, ErrorKind.WARNING, is_fatal=False)
    return replace(line, is_fatal=bool(line.fault))


def last_error(text: str) -> ErrorLine:
    """The warning that torch quotes after "Last error:", whatever NCCL_DEBUG is. It may be an old and harmless one."""
    if _HARMLESS.search(text):
        return ErrorLine(ErrorKind.HARMLESS, text, is_fatal=False)
    return _by_text(text, ErrorKind.ERROR, is_fatal=True)


def program_error(line: str, in_traceback: bool) -> ErrorLine | None:
    """For a line that is not NCCL's own: torch's, Python's, nccl-tests' or a launcher's."""
    if not any(map(line.lower().__contains__, _ERROR_WORDS)):
        return None
    if uncaught := list(_UNCAUGHT.finditer(line)):
        return _by_text(line[uncaught[-1].end() :], ErrorKind.ERROR, is_fatal=True)
    if (raised := _EXCEPTION.search(line)) and not _NOT_RAISED.search(before := line[: raised.start()]):
        text = line[raised.start() :]
        stands_alone = not re.search("[a-z]{2} ", without_tags(before))
        # torch puts [rank3]: before each line of a traceback that ends the process.
        is_uncaught = stands_alone and "[rank" in before
        is_fatal = is_uncaught or ((stands_alone or in_traceback) and bool(_OF_GPU_JOB.search(text)))
        if (is_fatal or in_traceback) and not _ending(text):
            error = _by_text(text, ErrorKind.ERROR if is_fatal else ErrorKind.EXCEPTION, is_fatal)
            return replace(error, may_be_caught=not is_uncaught)
    if ending := _ending(line):
        return ending
    # A logger may pass NCCL's warning on without its prefix.
    fault = known_fault(line)
    return ErrorLine(ErrorKind.WARNING, without_tags(line), False, fault) if fault and fault.fatal else None


def _ending(line: str) -> ErrorLine | None:
    for kind, pattern in _ENDINGS.items():
        if found := pattern.search(line):
            # A progress bar may stand in front too, and torch's own tags end in a bracket.
            start = max(len(line) - len(without_tags(line)), line.rfind("] ", 0, found.start()) + 1)
            start = max(start, line.rfind("slurmstepd", 0, found.start()))
            text = line[min(start, found.start()) :].strip()
            if kind is ErrorKind.SUMMARY or known_fault(text, _ALL_FAULTS):
                return _by_text(text, kind, is_fatal=True)
            return ErrorLine(kind, text, is_fatal=True)
    return None


def without_tags(line: str) -> str:
    """Without what torchrun, mpirun, srun, pdsh or Ray put in front."""
    tags = _TAGS.match(line)
    return line[tags.end() if tags else 0 :]
