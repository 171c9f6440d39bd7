"""Which runs count. Every command that reads several asks here.

- A host's status comes from the latest whole run that asked at least as much of it, whoever its partners were.
- "Latest" goes by the runs' own clocks. A run with no clock replaces nothing, and nothing replaces it.
- No later run clears wrong data.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Generic, NamedTuple, TypeVar

from ccbench.results.records import Measurement
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, BestLevel
from ccbench.verdict.host_names import HostNames, names_a_machine, natural_order

T = TypeVar("T")
_AS_LONG = 0.9  # equal soaks end with a whole pass, and so differ a little
_MOST_CANDIDATES = 50  # of the runs that still count for a host, the nearest ones that an earlier run is held against


def with_one_spelling(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """So that a log's `g1` and our own `G1.rack1` are one host in all that follows."""
    names = {host for stored in runs for host in stored.hosts}
    spelling = HostNames(names)
    respelt = {name: spelling[name] for name in names if spelling[name] != name}
    return [stored.renamed(respelt) if respelt.keys() & stored.hosts else stored for stored in runs]


def in_order(runs: Iterable[StoredRun]) -> list[StoredRun]:
    """Those with no clock, by their files' names; then the others, oldest first. The order given does not matter."""

    def key(stored: StoredRun) -> tuple[object, ...]:
        return stored.clock or (), natural_order(stored.source), stored.run.run_id if stored.clock else ""

    return sorted(runs, key=key)


class Soak(NamedTuple):
    """For how long the rows were repeated. A repaired host does as many passes in less time."""

    passes: int = 1
    seconds: float = 0.0

    @classmethod
    def of(cls, rows: Sequence[Measurement]) -> "Soak":
        if not (repeats := max((row.cycle for row in rows), default=0)):
            return cls()
        return cls(1 + repeats, max(row.elapsed_s or 0.0 for row in rows))

    def is_as_long_as(self, other: "Soak") -> bool:
        return self.passes >= other.passes or self.seconds >= _AS_LONG * other.seconds > 0


@dataclass(eq=False)
class JudgedRun(Generic[T]):
    """What one run says of some hosts."""

    item: T
    run: StoredRun
    hosts: Collection[str]
    asked: Mapping[Hashable, float] = field(default_factory=dict)  # each thing that it asked, and how much of it
    ranks: int = 0  # that took part together
    blamed: Collection[str] = ()
    soak: Soak = field(default_factory=Soak)
    untested: Collection[str] = ()  # those of its hosts that it did not measure, and so does not clear
    levels: Mapping[str, BestLevel] = field(default_factory=dict)
    has_faults: bool = False
    is_whole: bool = True
    is_wrong: bool = False
    rows_promised: int = 0  # by a run that broke, whose rows cannot show all that it asked
    counts_for: list[str] = field(default_factory=list)  # these two are set by `still_counting`
    replaced_by: "JudgedRun[T] | None" = None

    @cached_property
    def subjects(self) -> dict[Hashable, str]:
        """Its hosts by what identifies them: their name, or else their file."""
        named: dict[Hashable, str] = {host: host for host in self.hosts if names_a_machine(host)}
        unnamed = [host for host in self.hosts if host not in named] if self.hosts else [""]
        return named | {(self.run.source, host): host for host in unnamed}

    @property
    def is_partly_replaced(self) -> bool:
        """Later runs speak for some of its hosts."""
        return len(self.counts_for) < len(self.hosts)

    def asks_as_much_as(self, earlier: "JudgedRun[T]") -> bool:
        as_strict = all(key in self.asked and self.asked[key] >= value for key, value in earlier.asked.items())
        if earlier.has_faults:  # hosts that were slow beside others are not cleared by being equally slow
            shared = (name for name in earlier.levels if name in self.levels)
            as_strict &= not any(self.levels[name].is_slow_beside(earlier.levels[name]) for name in shared)
        as_many = (self.run.run.rows_planned or 0) >= earlier.rows_promised
        return as_strict and as_many and self.soak.is_as_long_as(earlier.soak)

    def is_as_large_as(self, earlier: "JudgedRun[T]") -> bool:
        """A smaller job asks less of the fabric. But the hosts that were blamed need not take part again."""
        share_left = 1 - len(set(earlier.blamed) - set(self.hosts)) / max(1, len(earlier.hosts))
        return self.ranks >= int(earlier.ranks * share_left)


def judged_run_of(run: StoredRun, assessment: Assessment) -> JudgedRun[Assessment]:
    """For a whole run."""
    return JudgedRun(
        assessment,
        run,
        run.hosts,
        {run.run.command: 0.0, **assessment.asked},
        assessment.ranks,
        assessment.blamed,
        Soak.of(assessment.rows),
        assessment.untested,
        assessment.levels,
        has_faults=bool(assessment.faults),
        is_whole=run.complete and assessment.is_finished,
        is_wrong=assessment.status == "wrong",
        rows_promised=0 if run.complete else run.run.rows_planned or 0,
    )


def still_counting(judged_runs: Sequence[JudgedRun[T]]) -> list[JudgedRun[T]]:
    """In their order, each with the hosts that it `counts_for`. The others are told what they are `replaced_by`."""
    later_runs: dict[Hashable, list[JudgedRun[T]]] = defaultdict(list)  # for each subject, the latest first
    counting = set()
    for judged_run in sorted(judged_runs, key=lambda judged_run: judged_run.run.clock or (), reverse=True):
        is_asked_again = cache(partial(_asks_again, judged_run))
        is_as_large = cache(partial(JudgedRun.is_as_large_as, earlier=judged_run))
        left = []
        for subject in judged_run.subjects:
            # A fault that followed a host would follow it into a job of any size.
            later = filter(is_asked_again, reversed(later_runs[subject][-_MOST_CANDIDATES:]))
            if successor := next(later if subject in judged_run.blamed else filter(is_as_large, later), None):
                judged_run.replaced_by = successor
            else:
                left.append(subject)
        if judged_run.is_wrong:
            left = list(judged_run.subjects)
        judged_run.counts_for = [judged_run.subjects[subject] for subject in left if judged_run.subjects[subject]]
        if left:
            counting.add(judged_run)
            judged_run.replaced_by = None
        if judged_run.is_whole and judged_run.run.clock:
            # It also speaks for a run of its file that broke before it knew its hosts.
            measured = [subject for subject in left if subject not in judged_run.untested]
            for subject in (*measured, (judged_run.run.source, "")) if left else ():
                later_runs[subject].append(judged_run)
    return [judged_run for judged_run in judged_runs if judged_run in counting]


def _asks_again(earlier: JudgedRun[T], later: JudgedRun[T]) -> bool:
    return bool(earlier.run.clock) and later.run.clock > earlier.run.clock and later.asks_as_much_as(earlier)
