"""What a comparison found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ccbench.compare.pairing import Point, Series
from ccbench.core.statement import Statement
from ccbench.core.text import joined
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment

WIDE_PCT = 5.0  # a spread below this is no finding, however steady the baseline was
Direction = Literal["same", "noise", "unsteady", "undecided", "faster", "slower", "missing", "wrong"]


class Change(NamedTuple):
    """One row, in BASE and in NEW."""

    series: Series
    at: int  # its point in the series, such as the size
    base: Point
    new: Point | None
    verdict: Direction
    noise_pct: float = 0.0
    since: int = 0  # in a history, the number of the run from which it is slower
    run_name: str = ""  # the run that `new` is from, where NEW has several that count
    hosts: str = ""  # named only where the row is judged separately for several sets of hosts
    library_time: bool = False  # both figures are without the host's calls
    unknown_host_cost: bool = False  # one figure may be that of torch's calls, and the other is not

    @property
    def title(self) -> str:
        title = joined(self.series.example.title, self.hosts, by=" on ")
        return f"{title}, library_us" if self.library_time else title

    @property
    def name(self) -> str:
        return joined(self.title, self.series.example.point_name(self.at))

    @property
    def ratio(self) -> float | None:
        return self.new.value / self.base.value if self.new and self.new.value and self.base.value else None

    @property
    def has_wider_spread(self) -> bool:
        return self.new is not None and self.new.noise_pct > max(WIDE_PCT, 3 * self.base.noise_pct)


@dataclass(frozen=True)
class HistoryStep:
    """Where rows of a history got slower and stayed so. Runs are numbered from 1."""

    number: int  # of the first slow run
    stored: StoredRun
    possible: range  # given the noise, the step may have begun at any of these runs
    rows: list[int]  # their places in the comparison's changes
    slowdown_pct: float  # their median
    differences: list[tuple[str, str, str]]  # what, before the possible runs, after them


@dataclass(frozen=True)
class Comparison:
    assessment: Assessment
    changes: list[Change]
    added: int  # rows that only NEW has
    differences: list[tuple[str, str, str]]  # what, in BASE, in NEW
    warnings: list[str]
    steps: Sequence[HistoryStep] = ()
    history: int = 0  # how many runs the history has; 0 when two files were compared
    no_baseline: Statement | None = None  # why nothing could be compared

    @property
    def counts(self) -> Counter[str]:
        return Counter(change.verdict for change in self.changes)
