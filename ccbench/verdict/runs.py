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
_MOST_CANDIDATES = 50  # how many of a host's later runs are tried as a run's replacement; it bounds the time


def with_one_spelling(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Renames hosts, so that a log's `g1` and our own `G1.rack1` are one host in all that follows."""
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
    """For how long the rows were repeated. Either measure will do, as a repaired host does its passes in less time."""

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
    """A run, or a part of one, with all that is needed to tell whether a later run replaces it."""

    item: T  # the caller's own data, such as the run's assessment
    run: StoredRun
    hosts: Collection[str]
    asked: Mapping[Hashable, float] = field(default_factory=dict)  # as `Assessment.asked`: more is stricter
    ranks: int = 0  # how many took part together
    blamed: Collection[str] = ()
    soak: Soak = field(default_factory=Soak)
    untested: Collection[str] = ()  # those of its hosts that it did not measure, and so does not clear
    levels: Mapping[str, BestLevel] = field(default_factory=dict)
    has_faults: bool = False
    is_whole: bool = True  # it reached its end; only such a run replaces others
    is_wrong: bool = False  # it had wrong data, so nothing replaces it
    rows_promised: int = 0  # what a run that broke had planned, since its rows cannot show all that it asked
    # `still_counting` sets these two.
    counts_for: list[str] = field(default_factory=list)  # the hosts for which no later run replaces it
    replaced_by: "JudgedRun[T] | None" = None  # set only where it counts for no host

    @cached_property
    def subjects(self) -> dict[Hashable, str]:
        """Its hosts, each under a key that identifies it across runs: its name, or for `localhost` also its file."""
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
            if any(self.levels[name].is_slow_beside(earlier.levels[name]) for name in shared):
                return False
        as_many_rows = (self.run.run.rows_planned or 0) >= earlier.rows_promised
        return as_strict and as_many_rows and self.soak.is_as_long_as(earlier.soak)

    def is_as_large_as(self, earlier: "JudgedRun[T]") -> bool:
        """A smaller job asks less of the fabric. But the hosts that were blamed need not take part again.

        After 32 ranks on 4 hosts, of which one was blamed, 24 ranks on the other three are enough.
        """
        share_left = 1 - len(set(earlier.blamed) - set(self.hosts)) / max(1, len(earlier.hosts))
        return self.ranks >= int(earlier.ranks * share_left)


def judged_run_of(run: StoredRun, assessment: Assessment) -> JudgedRun[Assessment]:
    """Describes a run as a whole, by its assessment."""
    return JudgedRun(
        assessment,
        run,
        hosts=run.hosts,
        asked={run.run.command: 0.0, **assessment.asked},
        ranks=assessment.ranks,
        blamed=assessment.blamed,
        soak=Soak.of(assessment.rows),
        untested=assessment.untested,
        levels=assessment.levels,
        has_faults=bool(assessment.faults),
        is_whole=run.complete and assessment.is_finished,
        is_wrong=assessment.status == "wrong",
        rows_promised=0 if run.complete else run.run.rows_planned or 0,
    )


def still_counting(runs: Sequence[JudgedRun[T]]) -> list[JudgedRun[T]]:
    """The runs that count for some host, in their given order. It sets `counts_for` and `replaced_by` of all.

    It goes from the latest run back. Say that Monday's run was on hosts a and b, Tuesday's on a and c, and both asked
    the same. Tuesday's counts for a and c, and Monday's still counts for b.
    """
    later_runs: dict[Hashable, list[JudgedRun[T]]] = defaultdict(list)  # for each subject, the latest first
    counting = set()
    for run in sorted(runs, key=lambda run: run.run.clock or (), reverse=True):
        left = _subjects_not_replaced(run, later_runs)
        if run.is_wrong:
            left = list(run.subjects)
        run.counts_for = [run.subjects[subject] for subject in left if run.subjects[subject]]
        if not left:
            continue
        counting.add(run)
        run.replaced_by = None
        if run.is_whole and run.run.clock:
            measured = [subject for subject in left if subject not in run.untested]
            unknown_host = (run.run.source, "")  # so it also replaces a run of its file that broke before it had hosts
            for subject in (*measured, unknown_host):
                later_runs[subject].append(run)
    return [run for run in runs if run in counting]


def _subjects_not_replaced(run: JudgedRun[T], later_runs: Mapping[Hashable, list[JudgedRun[T]]]) -> list[Hashable]:
    """Also sets `replaced_by`, where some later run replaces it for a subject."""
    # Many hosts have the same later runs, so each of those is compared with this one only once.
    asks_again = cache(partial(_asks_again, run))
    is_as_large = cache(partial(JudgedRun.is_as_large_as, earlier=run))
    left = []
    for subject in run.subjects:
        nearest_first = reversed(later_runs.get(subject, [])[-_MOST_CANDIDATES:])
        successors = filter(asks_again, nearest_first)
        if subject not in run.blamed:  # a fault that followed a host would follow it into a job of any size
            successors = filter(is_as_large, successors)
        if successor := next(successors, None):
            run.replaced_by = successor
        else:
            left.append(subject)
    return left


def _asks_again(earlier: JudgedRun[T], later: JudgedRun[T]) -> bool:
    return bool(earlier.run.clock) and later.run.clock > earlier.run.clock and later.asks_as_much_as(earlier)
