"""Keeps what became of every case, and sums it up as rows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ccbench.benchmarks.verify.case import CONTROL, Case, OperationKey
from ccbench.benchmarks.verify.command import Commands
from ccbench.benchmarks.verify.draw import Ranks, is_rounded
from ccbench.benchmarks.verify.in_common import in_common
from ccbench.benchmarks.verify.messages import BugDiagnosis, BugKey, Scope, SearchStep, bug_key
from ccbench.benchmarks.verify.plan import VerifyPlan
from ccbench.benchmarks.verify.result import FAILURES, UNFINISHED, Result
from ccbench.benchmarks.verify.row import CHANCE, INPUT, RANKS, REFUSED, UNKNOWN, VerifyRow
from ccbench.core.errors import Finding, Topic
from ccbench.core.text import counted, joined, ranges, ranks_named
from ccbench.settings.job import JobSettings

_MOST_KEPT = 3000  # failures of a bug, and experiments on a test


@dataclass
class Bug:
    drawn: int  # how many cases had been drawn when it was first seen
    failures: dict[Case, str] = field(default_factory=dict)  # each with what was seen
    diagnosis: BugDiagnosis | None = None
    needs_history: bool = False  # its shrunk case passed in fresh workers


@dataclass
class _RowTally:
    passed: int = 0
    failed: dict[str, int] = field(default_factory=dict)  # by the kind of failure
    smallest: dict[str, tuple[Case, str]] = field(default_factory=dict)  # for each kind, a case and what was seen
    error: float | None = None
    repeatable: bool | None = None
    size_dependent: bool | None = None
    unspecified: set[str] = field(default_factory=set)
    largest_bytes: int = 0
    group_sizes: set[int] = field(default_factory=set)  # on which a case with data has passed
    refusals: dict[int, str] = field(default_factory=dict)  # the library's words, by the size of the group

    @property
    def refusal(self) -> str:
        if not (sizes := sorted(self.refusals)):
            return ""
        groups = counted(sizes[0], "rank") if len(sizes) == 1 else f"{ranges(sizes)} ranks"
        return f"{REFUSED} {groups}: {self.refusals[sizes[-1]]}"

    def add(self, case: Case, result: Result) -> None:
        self.largest_bytes = max(self.largest_bytes, case.size_bytes)
        if kind := result.failure:
            self.failed[kind] = self.failed.get(kind, 0) + 1
            if kind not in self.smallest or case.total_bytes < self.smallest[kind][0].total_bytes:
                self.smallest[kind] = case, result.text
            return
        self.passed += 1
        if case.count:
            self.group_sizes.add(case.nranks)
        self.unspecified.update(result.unspecified)
        if result.error is not None:
            self.error = max(self.error or 0.0, result.error)
        if result.repeatable is not None and self.repeatable is not False:
            self.repeatable = result.repeatable
        if result.size_dependent is not None and not self.size_dependent:
            self.size_dependent = result.size_dependent


class CaseLedger:
    def __init__(self, plan: VerifyPlan, job: JobSettings, hosts: Sequence[str], device: str) -> None:
        """`hosts` has the host of each rank."""
        self._commands, self._hosts, self._device = Commands(plan, job, hosts, device), hosts, device
        self._shared_device = job.share_device and device != "cpu"
        self.scope = Scope({}, {}, (), 0, 0)
        self.bugs: dict[BugKey, Bug] = {}
        self.drawn = 0
        self._tallies: dict[OperationKey, _RowTally] = defaultdict(_RowTally)
        self._passed_experiments: dict[tuple[str, str], list[Case]] = defaultdict(list)
        self._largest_passed: dict[frozenset[int], int] = {}  # in bytes, by the ranks of the group

    def see(self, step: SearchStep) -> Iterator[Finding]:
        self.scope = step.scope or self.scope
        if step.ended:
            yield from self.add(*step.ended, step.was_drawn)
        if step.diagnosis:
            self.bugs[step.diagnosis.key].diagnosis = step.diagnosis
            yield Finding(topic=Topic.PROGRESS, text=f"shrunk to: {step.diagnosis.cases[-1]}")
        self.drawn = max(self.drawn, step.index)

    def add(self, case: Case, result: Result, was_drawn: bool = False) -> Iterator[Finding]:
        if result.refusal:
            tally = self._tallies[case.operation]
            if case.nranks not in tally.group_sizes:
                tally.refusals[case.nranks] = result.refusal
                return
            result = Result("raised", result.refusal)  # earlier workers ran this operation, so it is no lack
        if not result.failure and not case.uneven:
            ranks = frozenset(case.ranks)
            self._largest_passed[ranks] = max(self._largest_passed.get(ranks, 0), case.size_bytes)
        if case.impl == CONTROL:
            return
        self._tallies[case.operation].add(case, result)
        if not result.failure:
            if not was_drawn and len(passed := self._passed_experiments[case.impl, case.test]) < _MOST_KEPT:
                passed.append(case)
            return
        if (key := bug_key(case, result.failure)) not in self.bugs:
            self.bugs[key] = Bug(self.drawn)
            yield Finding(topic=Topic.PROGRESS, text=f"{case.impl} {FAILURES[result.failure]} in: {case}")
        if len(failures := self.bugs[key].failures) < _MOST_KEPT or not was_drawn:
            failures[case] = result.text

    def passes_on(self, case: Case) -> Ranks:
        """Another group of its size on which an experiment with this case passed, if there is one."""
        passed = self._passed_experiments[case.impl, case.test]
        elsewhere = (each for each in passed if each.nranks == case.nranks and set(each.ranks) != set(case.ranks))
        return next((each.ranks for each in elsewhere if each.on(case.ranks) == case), ())

    def rows(self) -> Iterator[VerifyRow]:
        for operation, lack in self.scope.operations.items():
            yield from self._rows_of(operation, lack)

    def _refuses_whole_test(self, operation: OperationKey) -> bool:
        """Whether the largest group refuses its test in every dtype, even float. That may well be a bug."""
        size = len(self.scope.groups[0])
        if operation.dtype != "float" or size not in self._tallies[operation].refusals:
            return False
        of_test = (tally for each, tally in self._tallies.items() if each[:2] == operation[:2])
        return not any(size in tally.group_sizes for tally in of_test)

    def _rows_of(self, operation: OperationKey, lack: str) -> Iterator[VerifyRow]:
        tally = self._tallies[operation]
        row = VerifyRow(
            impl=operation.impl,
            test=operation.test,
            dtype=operation.dtype,
            op=operation.op,
            backend=self.scope.backends[operation.impl],
            device=self._device,
            nranks=len(self._hosts),
            hosts=",".join(dict.fromkeys(self._hosts)),
            shared_device=self._shared_device,
        )
        if not tally.failed and self._refuses_whole_test(operation):
            yield replace(row, status="inconclusive", reason=tally.refusal)
            return
        if not tally.failed and (lack or (not tally.group_sizes and tally.refusal)):
            yield replace(row, status="unsupported", reason=lack or tally.refusal)
            return
        if not tally.failed and not tally.passed:
            yield replace(row, status="inconclusive", reason="no case of it ran")
            return
        row = replace(row, wrong=0, crashed=0, largest_bytes=tally.largest_bytes)
        unspecified = joined(*sorted(tally.unspecified), by="; ")
        first = replace(row, cases=tally.passed, unspecified=unspecified, reason=tally.refusal)
        if operation.dtype and is_rounded(operation):
            first = replace(
                first, repeatable=tally.repeatable, size_dependent=tally.size_dependent, max_rel_error=tally.error
            )
        elif operation.dtype and not tally.failed:  # every result was the exact one
            first = replace(first, repeatable=True, size_dependent=False, max_rel_error=0.0)
        if not tally.failed:
            yield first
        # Each kind of failure gets a row. The first also carries the cases that passed.
        for place, kind in enumerate(kind for kind in FAILURES if kind in tally.failed):
            yield self._with_failure(row if place else first, tally, kind)

    def _with_failure(self, row: VerifyRow, tally: _RowTally, kind: str) -> VerifyRow:
        (case, text), failed = tally.smallest[kind], tally.failed[kind]
        key = bug_key(case, kind)
        bug = self.bugs[key]
        # There is no diagnosis if the run ended first, or if this failure showed only in an experiment on another.
        diagnosis = bug.diagnosis or BugDiagnosis(key, (min(bug.failures, key=lambda each: each.total_bytes),), 0, 0)
        cases = (*diagnosis.cases[:-1], case)
        if diagnosis.cases[-1].operation == case.operation:
            cases, text = diagnosis.cases, bug.failures.get(diagnosis.cases[-1], text)
            row = replace(row, shrunk=True, repeats=_repeats(bug, diagnosis))
            fails_each_time = diagnosis.tries and diagnosis.is_reliable and not diagnosis.once
            if fails_each_time and len(cases) == 1 and not bug.needs_history:  # else a case that passed proves nothing
                row = replace(
                    row, in_common=in_common(list(bug.failures), self._passed_experiments[key.impl, key.test])
                )
        if bug.needs_history or (diagnosis.tries and not diagnosis.failed):
            command = self._commands.of_search(bug.drawn)
        else:
            # A case that failed in 1 of 40 tries is repeated 400 times. Ten failures are then due, and the chance of
            # seeing none is 1 in 20,000.
            repeat = 1 if diagnosis.is_reliable else math.ceil(10 * diagnosis.tries / diagnosis.failed)
            command = self._commands.of_cases(cases, row.backend, repeat)
        if kind in UNFINISHED:
            row = replace(row, status="failed", crashed=failed)
        else:
            row = replace(row, status="wrong", wrong=failed)
        return replace(
            row,
            cases=row.cases + failed,
            failure=kind,
            reason=text,
            follows=self._follows(bug, diagnosis),
            command=command,
            case_hosts=",".join(dict.fromkeys(self._hosts[rank] for rank in cases[-1].ranks)),
        )

    def _follows(self, bug: Bug, diagnosis: BugDiagnosis) -> str:
        """A failure follows the input only if it comes each time, and its hosts are shown not to be the cause.

        They are if it also fails without them, or if they have carried as large a message with right data.
        """
        case = diagnosis.cases[-1]
        if not diagnosis.tries or bug.needs_history:
            return UNKNOWN
        if not diagnosis.is_reliable:
            return CHANCE
        if diagnosis.passes_on:
            return RANKS
        carried = (size for ranks, size in self._largest_passed.items() if ranks.issuperset(case.ranks))
        return INPUT if diagnosis.fails_elsewhere or max(carried, default=-1) >= case.size_bytes else UNKNOWN


def _repeats(bug: Bug, diagnosis: BugDiagnosis) -> str:
    if bug.needs_history:
        return "it needs the earlier calls of the search"
    if not diagnosis.is_reliable:
        return f"it failed again in {diagnosis.failed} of {diagnosis.tries} tries"
    if diagnosis.passes_on:
        return f"the same case passes on {ranks_named(diagnosis.passes_on)}"
    if diagnosis.once:
        return "it fails once in a process" + (", after the calls before it" if len(diagnosis.cases) > 1 else "")
    return "it needs the calls before it" if len(diagnosis.cases) > 1 else ""
