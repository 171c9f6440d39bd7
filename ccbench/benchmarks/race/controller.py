"""On rank 0: traces a failure to an implementation, and tells fresh workers where to go on."""

from collections import Counter
from dataclasses import dataclass, replace

import msgspec

from ccbench.core.errors import Failure, FailureKind, Finding
from ccbench.job.stage import Controller
from ccbench.results.records import Measurement, Record, Run

MOST_FAILURES = 3  # one after another. Each costs a restart, so then its other rows are not tried
_IN = ": "  # between an implementation's name and its case
_ALONE = "alone in "


def subject_of(name: str, case: object, alone: bool = False) -> str:
    return f"{name}{_IN}{_ALONE if alone else ''}{case}"


@dataclass(frozen=True)
class ImplFailure:
    name: str  # of the implementation
    rows_done: int  # when it happened, which tells the case
    reason: str
    is_final: bool  # its remaining rows are not tried
    is_doubtful: bool = False  # a crash in its turn, which a thread that a rival left running may have caused


@dataclass(frozen=True)
class RaceSoFar:
    """What fresh workers need to know to go on."""

    has_begun: bool = False
    rows_done: int = 0
    impl_failures: tuple[ImplFailure, ...] = ()

    @property
    def ruled_out(self) -> set[str]:
        return {impl_failure.name for impl_failure in self.impl_failures if impl_failure.is_final}

    def has_doubtful_crash(self, rows: range) -> bool:
        return any(impl_failure.is_doubtful and impl_failure.rows_done in rows for impl_failure in self.impl_failures)

    def surely_failed(self, name: str, rows: range) -> bool:
        sure = replace(
            self,
            impl_failures=tuple(impl_failure for impl_failure in self.impl_failures if not impl_failure.is_doubtful),
        )
        return bool(sure.why_failed(name, rows))

    def why_failed(self, name: str, rows: range) -> str:
        """Why this implementation has no figures in the case that has these rows, if it has none."""
        for impl_failure in (impl_failure for impl_failure in self.impl_failures if impl_failure.name == name):
            if impl_failure.rows_done in rows:
                return impl_failure.reason
            if impl_failure.is_final and impl_failure.rows_done < rows.start:
                return f"not tried, since earlier {impl_failure.reason}"
        return ""


class RaceController(Controller):
    def __init__(self) -> None:
        self._so_far, self._rows_planned = RaceSoFar(), 0
        self._failures: Counter[str] = Counter()  # of each implementation, since its last figure

    def see(self, record: Record) -> list[Finding]:
        if isinstance(record, Run):
            self._so_far, self._rows_planned = replace(self._so_far, has_begun=True), record.rows_planned or 0
        elif isinstance(record, Measurement):
            self._so_far = replace(self._so_far, rows_done=self._so_far.rows_done + 1)
            if record.figure:
                del self._failures[record.impl]
        return []

    def survives(self, stage: str, failure: Failure) -> bool:
        """A failure while no implementation was running is the cluster's, and ends the run."""
        (name, _, case), so_far, kind = failure.subject.partition(_IN), self._so_far, failure.kind
        if not name or not kind.fate or name in so_far.ruled_out:
            return False
        impl_failures, was_alone = list(so_far.impl_failures), case.startswith(_ALONE)
        if was_alone:  # so this is the one that caused the doubtful crash
            acquitted = next(impl_failure for impl_failure in reversed(impl_failures) if impl_failure.is_doubtful)
            impl_failures.remove(acquitted)
            self._failures[acquitted.name] -= 1
        self._failures[name] += 1
        is_final = kind.is_hang or not case or self._failures[name] >= MOST_FAILURES
        is_doubtful = kind is FailureKind.LOST and bool(case) and not was_alone
        impl_failures.append(
            ImplFailure(name, so_far.rows_done, f"it {kind.fate}: {failure.text}", is_final, is_doubtful)
        )
        self._so_far = replace(so_far, impl_failures=tuple(impl_failures))
        return True

    def next_stage(self) -> str:
        is_finished = self._so_far.has_begun and self._so_far.rows_done >= self._rows_planned
        return msgspec.json.encode(self._so_far).decode() if self._so_far.impl_failures and not is_finished else ""
