"""What a run says besides its rows. Code decides by the typed fields; `text` is for people alone."""

from dataclasses import dataclass
from enum import Enum
from typing import ClassVar

from ccbench.core.errors import Exit
from ccbench.core.text import joined


class Topic:
    """The topics that code tells apart. A benchmark has others of its own, such as slow_host."""

    NOTE = "note"  # what a reader must know, shown as soon as it is known
    FAILURE = "failure"  # why the run broke
    DEVICE = "device"  # a device that the run needs is not there
    FINISHED = "finished"  # closes a named stage, so that a later hang costs none of its evidence
    VERDICT = "verdict"  # sums up a suite that did not pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """A sentence about the run as a whole. Only one with an exit code above 0 fails it."""

    KIND: ClassVar[str] = "finding"
    topic: str
    text: str
    hosts: tuple[str, ...] = ()  # those singled out
    ranks: tuple[int, ...] = ()
    exit_code: int = 0
    stage: str = ""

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
    INTERRUPTED = "a signal ended the run"
    STUCK = "ranks are alive and do not move"
    DEADLINE = "the time ran out"
    OUTPUT = "results cannot be written"


@dataclass(frozen=True)
class Failure:
    """Why a run ended before its time."""

    kind: FailureKind
    text: str  # one line
    hosts: tuple[str, ...] = ()  # the culprits
    ranks: tuple[int, ...] = ()
    waiting: str = ""  # where the other ranks were
    pair: tuple[int, int] | None = None  # the two ranks of a point-to-point transfer that hung

    @property
    def is_refusal(self) -> bool:
        return self.kind in (FailureKind.REFUSED, FailureKind.NO_DEVICE)

    def finding(self, exit_code: int = Exit.BROKE) -> Finding:
        topic = Topic.DEVICE if self.kind is FailureKind.NO_DEVICE else Topic.FAILURE
        text = joined(self.text, self.waiting, by="\n")
        return Finding(topic=topic, text=text, hosts=self.hosts, ranks=self.ranks, exit_code=exit_code)
