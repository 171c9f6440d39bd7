"""On rank 0: traces a failure to an implementation, and tells fresh workers where to go on."""

from collections import Counter
from dataclasses import dataclass, replace

import msgspec

from ccbench.core.errors import Failure, FailureKind, Finding
from ccbench.job.stage import Controller
from ccbench.results.records import Measurement, Record, Run

MOST_FAILURES = 3  # one after another. Each costs a restart, so then its other rows are not tried
_FATES = {
    FailureKind.ERROR: "raised an error",
    FailureKind.DEVICE_ERROR: "raised an error",
    FailureKind.LOST: "crashed",
    FailureKind.STUCK: "hung",
    FailureKind.NOT_STARTED: "hung",
}
_IN = ": "  # between an implementation's name and its case


def subject_of(name: str, case: object) -> str:
    return f"{name}{_IN}{case}"


@dataclass(frozen=True)
class Setback:
    name: str  # of the implementation
    rows_done: int  # when it happened, which tells the case
    reason: str
    is_final: bool  # its remaining rows are not tried


@dataclass(frozen=True)
class RaceSoFar:
    """What fresh workers need to know to go on."""

    has_begun: bool = False
    rows_done: int = 0
    setbacks: tuple[Setback, ...] = ()

    @property
    def ruled_out(self) -> set[str]:
        return {setback.name for setback in self.setbacks if setback.is_final}

    def why_failed(self, name: str, rows: range) -> str:
        """Why this implementation has no figures in the case that has these rows, if it has none."""
        for setback in (setback for setback in self.setbacks if setback.name == name):
            if setback.rows_done in rows:
                return setback.reason
            if setback.is_final and setback.rows_done < rows.start:
                return f"not tried, since earlier {setback.reason}"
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
        name, in_a_case, _ = failure.subject.partition(_IN)
        so_far = self._so_far
        if not name or failure.kind not in _FATES or name in so_far.ruled_out:
            return False
        self._failures[name] += 1
        fate = _FATES[failure.kind]
        is_final = fate == "hung" or not in_a_case or self._failures[name] >= MOST_FAILURES
        setback = Setback(name, so_far.rows_done, f"it {fate}: {failure.text}", is_final)
        self._so_far = replace(so_far, setbacks=(*so_far.setbacks, setback))
        return True

    def next_stage(self) -> str:
        is_finished = self._so_far.has_begun and self._so_far.rows_done >= self._rows_planned
        return msgspec.json.encode(self._so_far).decode() if self._so_far.setbacks and not is_finished else ""
