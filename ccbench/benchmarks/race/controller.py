"""On rank 0: traces a failure to an implementation, and tells fresh workers where to go on."""

from collections import Counter
from dataclasses import dataclass, replace

import msgspec

from ccbench.core.errors import Failure, FailureKind, Finding
from ccbench.job.stage import Controller
from ccbench.results.records import Measurement, Record, Run

MOST_FAILURES = 3  # in a row. Each costs a restart, so after these a candidate's other rows are not tried
_IN = ": "  # between an implementation's name and its case
_ALONE = "alone in "


def subject_of(name: str, case: object, alone: bool = False) -> str:
    """What the workers' progress says while a candidate runs. `RaceController.survives` reads it back."""
    return f"{name}{_IN}{_ALONE if alone else ''}{case}"


@dataclass(frozen=True)
class ImplFailure:
    name: str  # of the implementation
    rows_done: int  # how many rows had been written, which tells in which case it happened
    reason: str
    is_final: bool  # its remaining rows are not tried
    is_doubtful: bool = False  # a crash in its turn, which another candidate's leftover thread may have caused


@dataclass(frozen=True)
class RaceSoFar:
    """What fresh workers need to know to go on."""

    has_begun: bool = False
    rows_done: int = 0
    impl_failures: tuple[ImplFailure, ...] = ()

    @property
    def ruled_out(self) -> set[str]:
        return {failure.name for failure in self.impl_failures if failure.is_final}

    def has_doubtful_crash(self, rows: range) -> bool:
        return any(failure.is_doubtful and failure.rows_done in rows for failure in self.impl_failures)

    def surely_failed(self, name: str, rows: range) -> bool:
        sure = tuple(failure for failure in self.impl_failures if not failure.is_doubtful)
        return bool(replace(self, impl_failures=sure).why_failed(name, rows))

    def why_failed(self, name: str, rows: range) -> str:
        """Why this candidate gets no figures in the case that has these row numbers. Empty if it may run."""
        for failure in self.impl_failures:
            if failure.name == name and failure.rows_done in rows:
                return failure.reason
            if failure.name == name and failure.is_final and failure.rows_done < rows.start:
                return f"not tried, since earlier {failure.reason}"
        return ""


class RaceController(Controller):
    def __init__(self) -> None:
        self._so_far, self._rows_planned = RaceSoFar(), 0
        self._failures_in_a_row: Counter[str] = Counter()  # of each candidate, since its last figure

    def see(self, record: Record) -> list[Finding]:
        if isinstance(record, Run):
            self._so_far, self._rows_planned = replace(self._so_far, has_begun=True), record.rows_planned or 0
        elif isinstance(record, Measurement):
            self._so_far = replace(self._so_far, rows_done=self._so_far.rows_done + 1)
            if record.figure:
                del self._failures_in_a_row[record.impl]
        return []

    def survives(self, stage: str, failure: Failure) -> bool:
        """A failure while no implementation was running is the cluster's, and ends the run."""
        so_far, kind = self._so_far, failure.kind
        name, _, case = failure.subject.partition(_IN)
        if not name or not kind.fate or name in so_far.ruled_out:
            return False
        failures, was_alone = list(so_far.impl_failures), case.startswith(_ALONE)
        if was_alone:  # so this one caused the doubtful crash, and the one whose turn it was is cleared
            cleared = next(earlier for earlier in reversed(failures) if earlier.is_doubtful)
            failures.remove(cleared)
            self._failures_in_a_row[cleared.name] -= 1
        self._failures_in_a_row[name] += 1
        # Without a case, it failed as it loaded, connected or closed. Trying a hang again would cost another timeout.
        is_final = kind.is_hang or not case or self._failures_in_a_row[name] >= MOST_FAILURES
        is_doubtful = kind is FailureKind.LOST and bool(case) and not was_alone
        failures.append(ImplFailure(name, so_far.rows_done, f"it {kind.fate}: {failure.text}", is_final, is_doubtful))
        self._so_far = replace(so_far, impl_failures=tuple(failures))
        return True

    def next_stage(self) -> str:
        is_finished = self._so_far.has_begun and self._so_far.rows_done >= self._rows_planned
        return msgspec.json.encode(self._so_far).decode() if self._so_far.impl_failures and not is_finished else ""
