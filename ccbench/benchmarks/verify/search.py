"""On rank 0: which case runs next. It draws them, and looks into the first failure of each kind.

A new failure goes through these steps:

1. Repeat it, to see whether it fails each time, only sometimes, or only after certain earlier cases.
2. Shrink it: take the first simpler case that fails too, until there is none.
3. Locate it: run it on other ranks, and send as much data between its own ranks with the job's backend.
4. Vary it, one thing at a time, so that `in_common` can say what it needs.

The methods are generators. They yield a `SearchStep` before each case, and return their result.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from ccbench.benchmarks.verify.case import CONTROL, Case, OperationKey
from ccbench.benchmarks.verify.draw import MiB, Space
from ccbench.benchmarks.verify.messages import BugDiagnosis, BugKey, SearchOrder, SearchStep, bug_key
from ccbench.benchmarks.verify.result import Result
from ccbench.benchmarks.verify.shrink import other_counts, other_groups, simpler, variations

T = TypeVar("T")
Steps = Generator[SearchStep, None, T]

_RETRIES = 3
_MOST_ALIKE, _MOST_EARLIER = 8, 32  # cases before a failure, on which it may depend
_REPEATING_S, _SHRINKING_S, _VARYING_S = 3.0, 6.0, 4.0  # at most, for each bug
_SAFE_BYTES, _TIMED_FROM_BYTES, _LONGEST_CASE_S = 4 * MiB, MiB // 4, 2.0


class CaseSearch:
    def __init__(
        self,
        space: Space,
        order: SearchOrder,
        nranks: int,
        connect: Callable[[Case], None],
        run: Callable[[Case], Result],
    ) -> None:
        """`connect` and `run` act on all ranks."""
        self._space, self._order, self._nranks, self._connect, self._run = space, order, nranks, connect, run
        self._index, self._known = order.index, set(order.known)
        self._recent: deque[Case] = deque(maxlen=_MOST_EARLIER + 1)
        self._alike: dict[object, deque[Case]] = defaultdict(lambda: deque(maxlen=_MOST_ALIKE + 1))  # by test and group
        self._most_bytes: dict[tuple[str, int], float] = {}  # that take _LONGEST_CASE_S, by (impl, group size)
        # Each operation with the size of a group on which it has run, or has been refused.
        self._offered: set[tuple[OperationKey, int]] = set()
        self._refused: set[tuple[OperationKey, int]] = set()
        self._unexplained: dict[BugKey, Case] = {}  # an experiment on one failure may show another
        self._ended: tuple[Case, Result] | None = None  # until the next step has told of it
        self._was_drawn = False
        self._connecting_s = 0.0

    def _now(self) -> float:
        """A clock that stops while a new group connects, since that can take longer than all the shrinking on it."""
        return time.monotonic() - self._connecting_s

    def trials(self) -> Steps[None]:
        for case in self._order.trials:
            if self._space.may_try(case):
                yield from self._attempt(case)

    def drawn(self, ends_at: float, most_cases: float) -> Steps[None]:
        """After `ends_at`, only the rows' first cases still run."""
        space = self._space
        while self._index < most_cases:
            index, has_time = self._index, time.monotonic() < ends_at
            if not has_time and index >= space.first_cases:
                return
            self._index += 1
            case = space.case_at(index) if has_time or space.is_first(index) else None
            if case and self._may_run(case):
                yield from self._check(case)

    def given(self, cases: Sequence[Case], repeat: int) -> Steps[None]:
        """Runs the cases of --case. An implementation gets no further case once it has failed."""
        self._offered.update((case.operation, case.nranks) for case in cases)
        while self._index < repeat * len(cases):
            case, self._index = cases[self._index % len(cases)], self._index + 1
            if all(key.impl != case.impl for key in self._known) and not self._space.lacks(case):
                yield from self._check(case)

    def last_step(self) -> SearchStep:
        return self._step(is_last=True)

    def _step(
        self, running: Case | None = None, diagnosis: BugDiagnosis | None = None, is_last: bool = False
    ) -> SearchStep:
        ended, self._ended = self._ended, None
        return SearchStep(
            ended=ended,
            was_drawn=self._was_drawn,
            running=running,
            diagnosis=diagnosis,
            index=self._index,
            is_last=is_last,
        )

    def _may_run(self, case: Case) -> bool:
        """Leaves out what is refused or has crashed, and what is so large that a slow network would seem to hang."""
        is_quick = case.total_bytes <= max(_SAFE_BYTES, self._most_bytes.get((case.impl, case.nranks), 0))
        is_refused = (case.operation, case.nranks) in self._refused
        return is_quick and not is_refused and not any(each.covers(case) for each in self._order.avoided)

    def _attempt(self, case: Case, was_drawn: bool = False) -> Steps[Result]:
        """Runs it, tells a refusal from a failure, and notes the result."""
        key = case.operation, case.nranks
        # A refusal within a group of calls can leave the group open, so a plain case asks first.
        if case.mode == "grouped" and key not in self._offered:
            for plain in self._space.plain_cases(case.operation, case.ranks)[:1]:
                if (result := (yield from self._attempt(plain))).refusal:
                    return result
        result = yield from self._ran(case)
        if result.may_be_refusal and key not in self._offered and (yield from self._is_refused(case)):
            self._refused.add(key)
            result = Result(refusal=result.text)
        self._note(case, result, was_drawn)
        return result

    def _ran(self, case: Case) -> Steps[Result]:
        yield self._step(running=case)
        asked_at = time.monotonic()
        self._connect(case)
        began_at = time.monotonic()
        result = self._run(case)
        self._connecting_s += began_at - asked_at
        if result.failure == "raised":
            return result
        if case.count:
            self._offered.add((case.operation, case.nranks))
        if case.size_bytes >= _TIMED_FROM_BYTES and not case.uneven and case.mode != "mixed":
            rate = case.total_bytes / (time.monotonic() - began_at)
            self._most_bytes[case.impl, case.nranks] = rate * _LONGEST_CASE_S
        return result

    def _is_refused(self, case: Case) -> Steps[bool]:
        """Whether plain cases of its operation and group size all raise too. Else its error follows something else."""
        for ranks in dict.fromkeys([case.ranks, tuple(range(case.nranks))]):
            for plain in self._space.plain_cases(case.operation, ranks):
                if not (result := (yield from self._ran(plain))).may_be_refusal:
                    self._note(plain, result)
                    yield self._step()
                    return False
        return True

    def _note(self, case: Case, result: Result, was_drawn: bool = False) -> None:
        if result.failure and case.impl != CONTROL and (key := bug_key(case, result.failure)) not in self._known:
            self._known.add(key)
            self._unexplained[key] = case
        self._recent.append(case)
        self._alike[case.impl, case.test, case.ranks].append(case)
        self._ended, self._was_drawn = (case, result), was_drawn

    def _check(self, case: Case) -> Steps[None]:
        yield from self._attempt(case, was_drawn=True)
        while self._unexplained:
            key, case = self._unexplained.popitem()
            diagnosis = yield from self._diagnosed(case, key.failure)
            yield self._step(diagnosis=diagnosis)
            if diagnosis.is_reliable and len(diagnosis.cases) == 1:
                yield from self._vary(diagnosis.cases[0], case)

    def _fails(self, cases: Sequence[Case], failure: str) -> Steps[bool]:
        """Whether the last fails in this way, after the others."""
        for case in cases[:-1]:
            yield from self._attempt(case)
        return (yield from self._attempt(cases[-1])).failure == failure

    def _failures_in(self, tries: int, cases: Sequence[Case], failure: str) -> Steps[int]:
        failed = 0
        for _ in range(tries):
            if (yield from self._fails(cases, failure)):
                failed += 1
        return failed

    def _diagnosed(self, case: Case, failure: str) -> Steps[BugDiagnosis]:
        key, tries = bug_key(case, failure), _RETRIES
        earlier = [each for each in self._recent if each.impl == case.impl][:-1]
        alike = list(self._alike[case.impl, case.test, case.ranks])[:-1]
        failed = yield from self._failures_in(tries, [case], failure)
        if not failed:  # it may need what ran before it
            for history in (alike, earlier):
                if sequence := (yield from self._with_history(history, case, failure)):
                    return (yield from self._located(BugDiagnosis(key, sequence)))
        if failed == tries:
            shrunk = yield from self._shrunk(case, failure, 1)
            # By luck, a race can fail several times running. The smaller case is cheap to try more often.
            again = yield from self._failures_in(_RETRIES, [shrunk], failure)
            if again == _RETRIES:
                return (yield from self._located(BugDiagnosis(key, (shrunk,))))
            return BugDiagnosis(key, (shrunk if again else case,), failed + again, 2 * _RETRIES)
        # It fails only sometimes. Measure how often, to know how many tries each simpler case needs.
        ends_at = self._now() + _REPEATING_S
        while failed < 5 and self._now() < ends_at:
            failed += yield from self._failures_in(1, [case], failure)
            tries += 1
        if failed > 1:
            case = yield from self._shrunk(case, failure, math.ceil(2 * tries / failed))
        return BugDiagnosis(key, (case,), failed, tries, history=tuple(alike))

    def _with_history(self, earlier: Sequence[Case], case: Case, failure: str) -> Steps[tuple[Case, ...]]:
        """The shortest sequence found after which the case fails each time, as where a library keeps a stale plan.

        It puts the last 1, 2, 4, ... earlier cases in front until the case fails, and then drops each that is not
        needed. The sequence ends with the case itself. It is empty if none was found.
        """
        ends_at, length = self._now() + _REPEATING_S, 1
        while length < 2 * len(earlier) and self._now() < ends_at:
            sequence = [*earlier[-length:], case]
            if (yield from self._fails(sequence, failure)):
                for place in reversed(range(len(sequence) - 1)):
                    shorter = sequence[:place] + sequence[place + 1 :]
                    if len(shorter) > 1 and self._now() < ends_at and (yield from self._fails(shorter, failure)):
                        sequence = shorter
                is_reliable = (yield from self._failures_in(_RETRIES, sequence, failure)) == _RETRIES
                return tuple(sequence) if is_reliable else ()
            length *= 2
        return ()

    def _runnable(self, cases: Iterable[Case]) -> Iterable[Case]:
        return (case for case in cases if self._may_run(case) and self._space.may_try(case))

    def _shrunk(self, case: Case, failure: str, tries: int) -> Steps[Case]:
        """Takes the first simpler case that fails within so many tries, until there is none."""
        ends_at, tried = self._now() + _SHRINKING_S, {case}
        while True:
            for candidate in self._runnable(each for each in simpler(case, self._space.groups) if each not in tried):
                tried.add(candidate)
                if (yield from self._ever_fails(candidate, failure, tries, ends_at)):
                    case = candidate
                    break
            else:
                return case

    def _ever_fails(self, case: Case, failure: str, tries: int, ends_at: float) -> Steps[bool]:
        for _ in range(tries):
            if self._now() < ends_at and (yield from self._fails([case], failure)):
                return True
        return False

    def _located(self, diagnosis: BugDiagnosis) -> Steps[BugDiagnosis]:
        """Whether the failure goes with its input or stays with its ranks."""
        *earlier, case = diagnosis.cases
        others = [] if earlier else list(self._runnable(map(case.on, other_groups(case.ranks, self._nranks))))
        for other in others:
            result = yield from self._attempt(other)
            if not result.failure and not result.refusal:
                return replace(diagnosis, passes_on=other.ranks)
        if self._space.may_try(control := control_of(case)):
            yield from self._attempt(control)
        is_each_left_out = all(any(rank not in other.ranks for other in others) for rank in case.ranks)
        return replace(diagnosis, fails_elsewhere=is_each_left_out)

    def _vary(self, shrunk: Case, drawn: Case) -> Steps[None]:
        """Varies the drawn case as well as the shrunk one: what holds near a small count may not hold for others."""
        groups, ends_at = self._space.groups, self._now() + _VARYING_S
        varied = chain(variations(shrunk, groups), other_counts(shrunk), variations(drawn, groups), other_counts(drawn))
        for case in self._runnable(dict.fromkeys(varied)):
            if self._now() < ends_at:
                yield from self._attempt(case)


def control_of(case: Case) -> Case:
    """A case that sends as much data between the same ranks, in a call that every backend has."""
    count = math.ceil(case.size_bytes / 4) or 1
    return Case("all_reduce", "float", "sum", count, case.ranks, "in", values="normal", impl=CONTROL)
