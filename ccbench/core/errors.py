"""Exit codes, the errors that end a command with one line, and a run's typed findings and failures."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any, ClassVar, TypeVar

from ccbench.core.statement import Statement
from ccbench.core.text import joined

T = TypeVar("T")


class Exit(IntEnum):
    OK = 0
    VERDICT = 1
    USAGE = 2
    BROKE = 3
    WRONG_DATA = 4
    INCONCLUSIVE = 5


GRAVEST_FIRST = (Exit.WRONG_DATA, Exit.BROKE, Exit.USAGE, Exit.VERDICT, Exit.INCONCLUSIVE, Exit.OK)
LETS_JOB_START = (Exit.OK, Exit.INCONCLUSIVE)


def gravest(*codes: int) -> Exit:
    """The one to report where several hold."""
    return min(map(Exit, codes), key=GRAVEST_FIRST.index, default=Exit.OK)


class UsageError(Exception):
    """Bad input. The message is one line: the value, where it came from, and the fix."""


class FlagError(UsageError):
    """Bad input on the command line."""


class NoResultsError(UsageError):
    """The file can be read, and holds no run."""


class DeviceError(UsageError):
    """A device that the run needs is not there. No hosts means the one that raises it."""

    def __init__(self, message: str, hosts: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.hosts = tuple(hosts)


class TooFewRanksError(UsageError):
    """The benchmark has nothing to measure on so few ranks. In a suite that fails the check, and is no bad input."""


class BrokenError(Exception):
    """The run cannot go on, for a cause that the message explains without a traceback."""


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one may be a misspelling of."""
    return next(iter(difflib.get_close_matches(name, list(known), n=1)), None)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the nearest known one, else all of them."""
    names = list(known)
    return f"did you mean {meant}?" if (meant := nearest(name, names)) else f"choose from {', '.join(names)}"


def parsed(flag: str, text: str, parse: Callable[[str], T]) -> T:
    """For a flag that is no declared setting. The parser raises ValueError with the fix."""
    try:
        return parse(text.strip())
    except ValueError as error:
        shown = text if len(text) <= 60 else f"{text[:25]}...{text[-32:]}"  # a path is known by its end
        raise FlagError(f"{flag} {shown!r} {error}") from None


class Topic:
    """The topics that code tells apart. A benchmark has others of its own, such as slow_host."""

    NOTE = "note"  # what a reader must know, shown as soon as it is known
    REMARK = "remark"  # what a reader must know, shown with the verdict
    PROGRESS = "progress"  # for whoever watches the run; no report has it
    WITHOUT_BLAMED = "without_blamed"  # how the failed checks fared without the blamed hosts
    HEALTHY = "healthy"  # nothing was found
    UNSETTLED = "unsettled"  # what a log shows short of a failure: an error that may be survived, or an end in setup
    CONTENDED_CPU = "contended_cpu"  # ranks waited for a CPU
    SLOW_CPU = "slow_cpu"  # their CPU ran slower than usual
    STALL = "stall"  # a soak stood still
    LOAD = "load"  # the TFLOP/s and the bandwidth over time
    WRONG_COMPUTE = "wrong_compute"  # a GEMM of the load was wrong
    FAILURE = "failure"  # why the run broke
    DEVICE = "device"  # a device that the run needs is not there
    OUTPUT = "output"  # a file could not be written
    REFUSED = "refused"  # a check could not run, as when its size does not fit
    NOT_JUDGED = "not_judged"  # an input that says nothing of what was asked
    TOOL_LIMIT = "tool_limit"  # a drop-in missed its tool's own limit
    FINISHED = "finished"  # closes a named stage, so that a later hang costs none of its evidence
    ABANDONED = "abandoned"  # why a stage failed, after which the launch went on
    VERDICT = "verdict"  # sums up a suite that did not pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """A sentence about the run as a whole. Only one with an exit code above 0 fails it."""

    KIND: ClassVar[str] = "finding"
    topic: str
    text: str
    hosts: tuple[str, ...] = ()  # those blamed
    ranks: tuple[int, ...] = ()
    exit_code: int = 0
    stage: str = ""
    cause: str = ""  # of a failure: the name of its `FailureKind`, in lower case
    from_rows: bool = False  # the judge made it from the rows, so a later verdict judges those again instead
    evidence: str = ""  # this and the advice are the last parts of `text`
    advice: str = ""

    @classmethod
    def of(cls, topic: str, statement: Statement, **details: Any) -> "Finding":
        return cls(
            topic=topic, text=statement.sentence, evidence=statement.evidence, advice=statement.advice, **details
        )

    @property
    def statement(self) -> Statement:
        return Statement.split(self.text, self.evidence, self.advice)

    @property
    def ends_run(self) -> bool:
        return self.topic in (Topic.FAILURE, Topic.DEVICE)


class FailureKind(Enum):
    REFUSED = "bad input"
    NO_DEVICE = "a device is missing"
    LOST = "ranks died or fell silent"
    EITHER_LOST = "two hosts lost each other, and either may be at fault"
    NEVER_JOINED = "ranks never started"
    ERROR = "a worker raised an exception"
    DEVICE_ERROR = "a worker's library reported a fault of its device"
    NOT_STARTED = "ranks were still loading, opening their devices or connecting"
    INTERRUPTED = "a signal ended the run"
    STUCK = "ranks are alive and do not move"
    DEADLINE = "the time ran out"
    OUT_OF_TIME = "the budget ended, and no rank is at fault"
    OUTPUT = "results cannot be written"

    @property
    def fate(self) -> str:
        """What the library or setting under test did, such as `hung`. Empty if it cannot have caused this failure."""
        if self in (FailureKind.ERROR, FailureKind.DEVICE_ERROR):
            return "raised an error"
        if self is FailureKind.LOST:
            return "crashed"
        return "hung" if self.is_hang else ""

    @property
    def is_hang(self) -> bool:
        return self in (FailureKind.STUCK, FailureKind.NOT_STARTED)


@dataclass(frozen=True)
class Failure:
    """Why a run ended before its time. `Statement` describes its three parts of text."""

    kind: FailureKind
    seen: str
    hosts: tuple[str, ...] = ()  # the culprits
    ranks: tuple[int, ...] = ()
    waiting: str = ""  # where the other ranks were
    pair: tuple[int, int] | None = None  # the two ranks of a point-to-point transfer that hung
    subject: str = ""  # what rank 0's worker was running, such as `all_reduce 8M`
    evidence: str = ""
    advice: str = ""
    suspects: tuple[str, ...] = ()  # hosts that lagged when a budget ended, which is too little to blame them

    @property
    def is_refusal(self) -> bool:
        return self.kind in (FailureKind.REFUSED, FailureKind.NO_DEVICE)

    @property
    def text(self) -> str:
        """One sentence, to quote in a row or another finding. It leaves out where the other ranks were."""
        return Statement(self.seen, self.evidence, self.advice).sentence

    @property
    def statement(self) -> Statement:
        return Statement(self.seen, joined(self.evidence, self.waiting, by="; "), self.advice)

    def finding(self, exit_code: int = Exit.BROKE) -> Finding:
        topic = Topic.DEVICE if self.kind is FailureKind.NO_DEVICE else Topic.FAILURE
        cause = self.kind.name.lower()
        return Finding.of(topic, self.statement, hosts=self.hosts, ranks=self.ranks, exit_code=exit_code, cause=cause)
