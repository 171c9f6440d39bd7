"""What the controller and rank 0's worker tell each other. The controller outlives a worker that crashes."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from ccbench.benchmarks.verify.avoided import Avoided
from ccbench.benchmarks.verify.case import Case, OperationKey
from ccbench.benchmarks.verify.draw import Ranks
from ccbench.benchmarks.verify.result import Result
from ccbench.results.records import Row


class BugKey(NamedTuple):
    """Failures that share these count as one bug."""

    impl: str
    test: str
    failure: str  # one of FAILURES


def bug_key(case: Case, failure: str) -> BugKey:
    return BugKey(case.impl, case.test, failure)


@dataclass(frozen=True)
class SearchOrder:
    """What one set of workers is to do. The defaults are for the first set."""

    is_first: bool = True
    trials: tuple[Case, ...] = ()  # if given, run these instead of searching
    retries_hang: bool = False  # the trials repeat a hang in a small, quick case, so a shorter timeout will do
    index: int = 0  # of the next case to draw
    ends_at: float | None = None  # when the budget ends, by the monotonic clock of rank 0's host
    known: tuple[BugKey, ...] = ()  # bugs that earlier workers have shrunk already
    avoided: tuple[Avoided, ...] = ()


@dataclass(frozen=True)
class BugDiagnosis:
    """What shrinking made of a failure."""

    key: BugKey
    cases: tuple[Case, ...]  # the last one fails, if the others run before it
    failed: int = 1  # in how many of `tries` the case failed again
    tries: int = 1
    fails_elsewhere: bool = False  # for each of its ranks, it also fails on a group without that rank
    passes_on: Ranks = ()  # another group of the same size on which it passes
    once: bool = False  # it fails only the first time in a process
    history: tuple[Case, ...] = ()  # if it seldom fails again: the earlier cases of its test and group

    @property
    def is_reliable(self) -> bool:
        return self.failed == self.tries


@dataclass(frozen=True)
class Scope:
    """What the search will cover."""

    operations: dict[OperationKey, str]  # each with the reason why it cannot run, if there is one
    backends: dict[str, str]  # of each implementation
    groups: tuple[Ranks, ...]
    first_cases: int
    max_bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchStep(Row):
    """The worker sends one between any two cases, so the controller knows which case crashed. It is never stored."""

    KIND: ClassVar[str] = "verify_step"
    scope: Scope | None = None
    ended: tuple[Case, Result] | None = None
    was_drawn: bool = False  # the ended case was drawn, and was not an experiment on a failure
    diagnosis: BugDiagnosis | None = None
    running: Case | None = None
    index: int = 0  # how many cases have been drawn
    is_last: bool = False  # of its stage
