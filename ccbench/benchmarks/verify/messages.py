"""What the controller and rank 0's worker tell each other. The controller outlives a worker that crashes."""

from dataclasses import dataclass
from typing import ClassVar

from ccbench.benchmarks.verify.avoided import Avoided
from ccbench.benchmarks.verify.case import Case, OperationKey
from ccbench.benchmarks.verify.draw import Ranks
from ccbench.benchmarks.verify.result import Result
from ccbench.results.records import Row

BugKey = tuple[str, str, str]
"""Failures count as one bug where they share the implementation, the test and the kind of failure."""


def bug_key(case: Case, failure: str) -> BugKey:
    return case.impl, case.test, failure


@dataclass(frozen=True)
class SearchOrder:
    """For one stage. The default is the first."""

    is_first: bool = True
    trials: tuple[Case, ...] = ()  # to run, instead of searching
    retries_hang: bool = False  # of a small case, in a test whose calls have all been quick so far
    index: int = 0  # of the next case to draw
    ends_at: float | None = None  # of the budget, by the monotonic clock of rank 0's host
    known: tuple[BugKey, ...] = ()  # which need no shrinking
    avoided: tuple[Avoided, ...] = ()


@dataclass(frozen=True)
class BugDiagnosis:
    """What shrinking made of a failure."""

    key: BugKey
    cases: tuple[Case, ...]  # the last fails, after the others
    failed: int = 1  # of so many tries of the case as it was first seen
    tries: int = 1
    fails_elsewhere: bool = False  # on other ranks too, so that none of them is needed
    passes_on: Ranks = ()  # a group of the same size
    once: bool = False  # in each process
    history: tuple[Case, ...] = ()  # where it hardly fails again: the cases of its test and group before it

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
    """There is one between any two cases. It is never stored."""

    KIND: ClassVar[str] = "verify_step"
    scope: Scope | None = None
    ended: tuple[Case, Result] | None = None
    was_drawn: bool = False  # and was no experiment on a failure
    diagnosis: BugDiagnosis | None = None
    running: Case | None = None
    index: int = 0  # how many cases have been drawn
    is_last: bool = False  # of its stage
