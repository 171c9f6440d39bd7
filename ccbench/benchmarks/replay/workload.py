"""What a job asks of the network in a step, whether it came from a trace or from a workload file. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ccbench.collectives.definitions import COLLECTIVES
from ccbench.core.dtypes import DTYPES
from ccbench.core.text import ranges

Groups = tuple[tuple[int, ...], ...]
TESTS = tuple(name for name in COLLECTIVES if name != "hypercube")
SHARDED = ("all_gather", "reduce_scatter", "gather", "scatter")  # a trace counts a rank's share of the size
_MERGEABLE = ("all_reduce", "all_gather", "reduce_scatter")


@dataclass(frozen=True)
class Operation:
    """One call, made at once by each of several groups."""

    test: str
    dtype: str  # empty for a barrier
    size_bytes: int  # as in a sweep: the larger of a rank's input and output. For all_to_allv, the mean input
    groups: Groups  # of the job's ranks. For send_recv, each is a sender and its receiver
    rule: str = ""  # all, div:N or mod:N, where that gives the groups
    root: int = 0  # numbered within a group
    splits: Groups = ()  # all_to_allv: for each member of each group in turn, the bytes that it sends to each member

    @property
    def nranks(self) -> int:
        return len(self.groups[0])

    @property
    def element_bytes(self) -> int:
        return DTYPES[self.dtype].size_bytes if self.dtype else 1

    @property
    def kind(self) -> "Operation":
        """A key that is equal for all the calls of one row."""
        return replace(self, size_bytes=0, splits=()) if self.test == "all_to_allv" else replace(self, root=0)

    @property
    def group_name(self) -> str:
        """For a row's column."""
        if self.rule:
            return self.rule
        more = f" and {len(self.groups) - 4} more" if len(self.groups) > 4 else ""
        if self.test == "send_recv":
            return "pairs:" + ",".join(f"{src}>{dst}" for src, dst in self.groups[:4]) + more
        return "ranks:" + " ".join(map(ranges, self.groups[:4])) + more

    def busbw_GBps(self, time_us: float | None) -> float | None:
        if not time_us or not self.size_bytes:
            return None
        return self.size_bytes * COLLECTIVES[self.test].bus_factor(self.nranks) / time_us / 1e3


@dataclass(frozen=True)
class CallKind:
    """The calls behind one row: those of one type and size, on the same groups."""

    examples: tuple[Operation, ...]  # just one, except for all_to_allv, whose sizes change from call to call
    calls: int  # that one rank made in the whole input
    calls_a_step: int

    @property
    def operation(self) -> Operation:
        """With the examples' mean size."""
        return replace(self.examples[0], size_bytes=round(fmean(each.size_bytes for each in self.examples)))

    @property
    def total_bytes(self) -> int:
        return self.calls * self.operation.size_bytes


@dataclass(frozen=True)
class JobWorkload:
    nranks: int
    step: tuple[Operation, ...]  # in one order for all ranks, so that overlapping groups cannot deadlock
    kinds: tuple[CallKind, ...]  # also those that came before or after the steps

    @classmethod
    def of_step(cls, nranks: int, step: Sequence[Operation]) -> "JobWorkload":
        alike: dict[Operation, list[Operation]] = defaultdict(list)
        for operation, calls in Counter(step).items():
            alike[operation.kind] += [operation] * calls
        kinds = [CallKind(tuple(own if own[0].splits else own[:1]), len(own), len(own)) for own in alike.values()]
        return cls(nranks, tuple(step), tuple(kinds))


def groups_by_rule(rule: str, nranks: int) -> Groups:
    """As --split: div:N makes groups of N neighbours, and mod:N groups of every Nth rank."""
    kind, _, text = rule.partition(":")
    n = int(text or nranks)
    if nranks % n:
        raise ValueError(f"{rule} needs a multiple of {n} ranks")
    if kind == "mod":
        return tuple(tuple(range(first, nranks, n)) for first in range(n))
    return tuple(tuple(range(first, first + n)) for first in range(0, nranks, n))


def rule_of(groups: Groups, nranks: int) -> str:
    size = len(groups[0])
    rules = ("all", f"div:{size}", f"mod:{len(groups)}") if size * len(groups) == nranks else ()
    return next((rule for rule in rules if groups_by_rule(rule, nranks) == groups), "")


def rescaled(workload: JobWorkload, nranks: int) -> JobWorkload:
    """For a job of another size with the same model. Raises ValueError with the reason where that has no one meaning.

    Groups keep their rule, so div:8 stays eight ranks while all and mod:8 grow. Sizes stay: more ranks hold smaller
    shares of the same parameters.
    """
    if nranks == workload.nranks:
        return workload
    done: dict[Operation, Operation] = {}

    def scaled(operations: Iterable[Operation]) -> tuple[Operation, ...]:
        return tuple(done.get(each) or done.setdefault(each, _rescaled(each, nranks)) for each in operations)

    kinds = (replace(kind, examples=scaled(kind.examples)) for kind in workload.kinds)
    return JobWorkload(nranks, scaled(workload.step), tuple(kinds))


def _rescaled(operation: Operation, nranks: int) -> Operation:
    if not operation.rule:
        raise ValueError(f"its {operation.test} names single ranks ({operation.group_name})")
    groups = groups_by_rule(operation.rule, nranks)
    size = len(groups[0])
    if size < 2:
        raise ValueError(f"its {operation.test} on {operation.rule} would have no second rank")
    if operation.root >= size:
        raise ValueError(f"its {operation.test} has rank {operation.root} as its root")
    if operation.splits:
        first = operation.splits[:size]
        if size != operation.nranks or operation.splits != first * len(operation.groups):
            raise ValueError(f"the splits of its all_to_allv are for {len(operation.splits)} ranks")
        return replace(operation, groups=groups, splits=first * len(groups))
    return padded(replace(operation, groups=groups))


def padded(operation: Operation) -> Operation:
    """With whole elements in each rank's share, as a framework pads its shards."""
    unit = operation.element_bytes * (operation.nranks if COLLECTIVES[operation.test].divides else 1)
    return replace(operation, size_bytes=-(-operation.size_bytes // unit) * unit)


def longest_path_us(step: Iterable[Operation], time_us: Mapping[Operation, float]) -> float:
    """A step's time from that of each kind of call. A group starts a call when all its members are free."""
    free_at: dict[int, float] = defaultdict(float)
    for operation in step:
        took_us = time_us[operation.kind]
        ends = [(group, max(free_at[rank] for rank in group) + took_us) for group in operation.groups]
        for group, end_us in ends:
            free_at.update({rank: max(free_at[rank], end_us) for rank in group})
    return max(free_at.values())


def in_larger_buckets(step: Sequence[Operation], bucket_bytes: int) -> list[Operation]:
    """The same bytes, with successive calls of one type on the same groups joined, up to the bucket's size."""
    joined: list[Operation] = []
    filling: dict[Operation, int] = {}  # where each type's open bucket stands
    for operation in step:
        key = replace(operation, size_bytes=0)
        at = filling.get(key) if operation.test in _MERGEABLE else None
        if at is not None and (size_bytes := joined[at].size_bytes + operation.size_bytes) <= bucket_bytes:
            joined[at] = replace(operation, size_bytes=size_bytes)
        else:
            filling[key] = len(joined)
            joined.append(operation)
    return joined
