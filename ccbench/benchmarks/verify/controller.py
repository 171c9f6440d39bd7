"""On rank 0's supervisor, which outlives the workers: keeps the ledger, and tells each set of workers what to do.

Say that a case crashes at count 4096. The next workers run a control case on the job's own backend, then simpler cases,
the simplest first. If count 128 crashes too, the workers after them try cases simpler than that, and so on. The last
set runs the smallest case alone, to see whether it crashes again. Then the search goes on, without cases like it.

When the search is over, each wrong result's smallest case runs once more in fresh workers, as the user's command will.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from ccbench.benchmarks.verify.avoided import Avoided
from ccbench.benchmarks.verify.case import CONTROL, Case
from ccbench.benchmarks.verify.draw import MiB
from ccbench.benchmarks.verify.ledger import CaseLedger
from ccbench.benchmarks.verify.messages import BugDiagnosis, BugKey, SearchOrder, SearchStep, bug_key
from ccbench.benchmarks.verify.plan import HANG_S, VerifyPlan
from ccbench.benchmarks.verify.result import FATAL, Result
from ccbench.benchmarks.verify.search import control_of
from ccbench.benchmarks.verify.shrink import simpler
from ccbench.core.errors import Failure, FailureKind, Finding, Topic
from ccbench.core.statement import Statement
from ccbench.core.text import counted
from ccbench.job.progress import OPENING
from ccbench.job.stage import Controller
from ccbench.results.records import Record, Row, Run
from ccbench.settings.job import JobSettings

_MOST_STEPS = {"crash": 6, "hang": 2}  # of shrinking. Each costs fresh workers, and a hang costs its timeout too
_SHARE_OF_RESTARTS = 1 / 3
"""Once crashes have cost this share of the budget, none is shrunk, and a test that has crashed gets no further case."""
_MOST_CONFIRMED = 8  # runs in fresh workers after the search


@dataclass
class _Crash:
    """A crash or a hang that is being shrunk. The next workers try simpler cases, and last the case itself."""

    key: BugKey
    case: Case
    shrinks: bool  # if not, they try only the case itself
    steps: int = 0


class VerifyController(Controller):
    """In a suite it sees no `SearchStep`, and does nothing."""

    def __init__(self, plan: VerifyPlan) -> None:
        self._plan, self._run = plan, Run(run_id="", command="verify")
        self._ledger: CaseLedger | None = None
        self._began_at = self._searched_until = 0.0
        self._running: Case | None = None
        self._crash: _Crash | None = None
        self._confirming: tuple[BugKey, tuple[Case, ...]] | None = None
        self._confirmed: list[tuple[BugKey, tuple[Case, ...]]] = []
        self._has_failed_again = False  # the case that is being confirmed
        self._is_search_over = False
        self._drawing_s = 0.0  # the rest of the time went on hangs, restarts and their shrinking
        self._slow_tests: set[tuple[str, str]] = set()  # (impl, test): in fresh workers these may compile again
        self._order: SearchOrder | None = None
        self._pending_findings: list[Finding] = []

    @property
    def _left_s(self) -> float:
        return self._plan.budget_s - (time.monotonic() - self._began_at)

    @property
    def _may_restart_freely(self) -> bool:
        lost_s = time.monotonic() - self._began_at - self._drawing_s
        return self._left_s > 0 and lost_s < _SHARE_OF_RESTARTS * self._plan.budget_s

    def see(self, record: Record) -> Iterator[Finding]:
        if isinstance(record, Run):
            self._run = record
        elif isinstance(record, Finding) and record.topic == Topic.ABANDONED:
            yield from self._pending_findings
            self._pending_findings = []
        elif isinstance(record, SearchStep):
            yield from self._see_step(record)

    def _see_step(self, step: SearchStep) -> Iterator[Finding]:
        if not self._ledger:
            hosts, job = [rank.host for rank in self._run.ranks], self._plan.settings.of(JobSettings)
            self._ledger, self._began_at = CaseLedger(self._plan, job, hosts, self._run.device), time.monotonic()
        yield from self._ledger.see(step)
        if not self._is_search_over:
            self._note_time(step)
        self._running = step.running
        if step.ended and self._confirming:
            self._has_failed_again = bug_key(step.ended[0], step.ended[1].failure) == self._confirming[0]
        if step.is_last and self._crash:
            self._close_crash(self._ledger, repeats=False)
            self._order = self._next_order(self._ledger)
        elif step.is_last:
            self._order = self._after_search(self._ledger)

    def _note_time(self, step: SearchStep) -> None:
        now = time.monotonic()
        took_s, self._searched_until = now - self._searched_until, now
        if not step.scope and not self._crash:
            self._drawing_s += took_s
        if self._running and took_s > HANG_S / 4:
            self._slow_tests.add((self._running.impl, self._running.test))

    def next_stage(self) -> str:
        return msgspec.json.encode(self._order).decode() if self._order else ""

    def survives(self, stage: str, failure: Failure) -> bool:
        """The run goes on if the workers failed while a case was running. Any other failure ends it."""
        ledger, case, self._running = self._ledger, self._running, None
        if not (ledger and case and (kind := _fatal_kind(failure))):
            return False
        if failure.kind is FailureKind.NOT_STARTED:
            self._slow_tests.add((case.impl, case.test))
        if case.impl == CONTROL and self._crash:
            return False  # the backend itself fails in fresh workers, so the cluster is at fault
        is_first_crash = not any(key.failure in FATAL for key in ledger.bugs)
        is_new = bug_key(case, kind) not in ledger.bugs
        self._pending_findings = list(ledger.add(case, Result(kind, _without_case(failure))))
        if self._confirming:
            self._order = self._after_search(ledger)
            return True
        if self._crash:
            self._shrink(self._crash, case, kind, ledger)
        elif is_new and case.impl != CONTROL and (self._may_restart_freely or is_first_crash):
            # The first is always tried again, since the verdict depends on whether it repeats.
            shrinks = self._may_restart_freely and not self._plan.cases
            self._crash = _Crash(bug_key(case, kind), case, shrinks)
        self._order = self._next_order(ledger)
        return True

    def _shrink(self, crash: _Crash, case: Case, kind: str, ledger: CaseLedger) -> None:
        """Notes that a trial has failed. The calls before it may be the cause, so the smallest must fail alone too."""
        is_same_kind = kind == crash.key.failure
        if not crash.shrinks:
            self._close_crash(ledger, repeats=is_same_kind)
            return
        is_simpler = is_same_kind and case != crash.case
        if is_simpler:
            crash.case = case
        crash.steps += 1
        crash.shrinks = is_simpler and self._may_restart_freely and crash.steps < _MOST_STEPS[kind]

    def _close_crash(self, ledger: CaseLedger, repeats: bool) -> None:
        crash, self._crash = self._crash, None
        assert crash
        passes_on = ledger.passes_on(crash.case)
        ledger.bugs[crash.key].diagnosis = BugDiagnosis(crash.key, (crash.case,), int(repeats), 1, passes_on=passes_on)

    def _next_order(self, ledger: CaseLedger) -> SearchOrder | None:
        if crash := self._crash:
            smaller = simpler(crash.case, ledger.scope.groups) if crash.shrinks else []
            trials = control_of(crash.case), *smaller, crash.case
            is_quick = crash.case.total_bytes <= MiB and (crash.key.impl, crash.key.test) not in self._slow_tests
            return SearchOrder(is_first=False, trials=trials, retries_hang=crash.key.failure == "hang" and is_quick)
        if self._plan.cases or self._left_s <= 0 or ledger.drawn >= (self._plan.options.cases or math.inf):
            return self._after_search(ledger)
        avoid = Avoided.like if self._may_restart_freely else Avoided.whole_test
        return SearchOrder(
            is_first=False,
            index=ledger.drawn,
            ends_at=None if self._left_s == math.inf else self._began_at + self._plan.budget_s,
            known=tuple(ledger.bugs),
            avoided=tuple(avoid(list(bug.failures)) for key, bug in ledger.bugs.items() if key.failure in FATAL),
        )

    def _after_search(self, ledger: CaseLedger) -> SearchOrder | None:
        """Notes how the last confirmation went, and orders the next one.

        The printed command starts fresh processes, so each shrunk case is tried in fresh workers. There, a case that
        failed after thousands of others may pass, and a case that fails only once in a process fails again.
        """
        self._is_search_over = True
        if self._confirming:
            key, cases = self._confirming
            bug = ledger.bugs[key]
            assert bug.diagnosis
            if bug.diagnosis.is_reliable:
                bug.needs_history = not self._has_failed_again
            elif self._has_failed_again:
                bug.diagnosis = BugDiagnosis(key, cases, once=True)
        self._confirming, self._has_failed_again = None, False
        can_restart = self._run.backend != "mpi" or self._run.launcher == "local"
        if self._plan.cases or not can_restart or len(self._confirmed) >= _MOST_CONFIRMED:
            return None
        for key, bug in ledger.bugs.items():
            if not bug.diagnosis or key.failure in FATAL:  # a crash was shrunk in fresh workers already
                continue
            for cases in _to_confirm(bug.diagnosis):
                if (key, cases) not in self._confirmed:
                    self._confirming = key, cases
                    self._confirmed.append(self._confirming)
                    return SearchOrder(is_first=False, trials=cases)
        return None

    def conclude(self, failure: Failure | None) -> Iterator[Row | Finding]:
        if not (ledger := self._ledger):
            return
        if failure and self._running and (kind := _fatal_kind(failure)):
            # The launch cannot go on, as under a launcher's MPI. The row still says which case it was.
            yield from ledger.add(self._running, Result(kind, _without_case(failure)))
        rows = list(ledger.rows())
        yield from rows
        cases = sum(row.cases for row in rows)
        if cases and not failure and not self._plan.cases:
            elapsed_s = self._searched_until - self._began_at
            text = f"{counted(cases, 'case')} in {elapsed_s:.1f} s, {cases / elapsed_s:.0f} a second"
            yield Finding(topic=Topic.REMARK, text=text)


def _to_confirm(diagnosis: BugDiagnosis) -> list[tuple[Case, ...]]:
    """The sequences of cases to try in fresh workers."""
    if diagnosis.is_reliable:
        return [diagnosis.cases]
    if diagnosis.failed:  # it fails by chance, so one more try would prove nothing
        return []
    return [diagnosis.cases, (*diagnosis.history, *diagnosis.cases)]


def _fatal_kind(failure: Failure) -> str:
    """`crash` or `hang`. Empty if the failure came between cases, or if no implementation can have caused it."""
    if not failure.subject or not failure.kind.fate:
        return ""
    return "hang" if failure.kind.is_hang else "crash"


def _without_case(failure: Failure) -> str:
    """The failure's text without the case, which the command names, and without the advice to test the network."""
    text = failure.text
    if failure.kind.is_hang:
        text = Statement(failure.seen, failure.evidence, "raise --timeout if it is only slow").sentence
    return text.replace(f"{OPENING} {failure.subject}", "making its first call").replace(f" {failure.subject}", "")
