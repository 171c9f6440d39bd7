"""From settings to the rows of a sweep. Pure, and without torch."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import groupby, product

from ccbench.benchmarks.benchmark import Deferred, Plan
from ccbench.benchmarks.race.plan import RacePlan
from ccbench.benchmarks.sweep.settings import ALL_HOSTS, SweepSettings
from ccbench.collectives.definitions import ALIGN_BYTES, COLLECTIVES, Collective, Layout, Shape
from ccbench.core.dtypes import DTYPES, Dtype
from ccbench.core.errors import UsageError
from ccbench.core.text import joined
from ccbench.core.topology import Group, Topology
from ccbench.core.units import format_size
from ccbench.job.launch import foresee
from ccbench.job.stage import Job
from ccbench.settings.implementations import names_of, with_backend_for
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Settings

MOST_ROWS = 100_000
SMALLEST_BYTES = 8
LARGEST_BYTES, LARGEST_ON_CPU_BYTES = 2**30, 16 * 2**20  # where the user gives no largest size
_EXCLUDES = {
    "factor": ("step",),
    "group": ("split",),
    "scale": ("group", "split", "duration"),
    "impl": ("scale", "duration", "explain", "data_csv", "load"),
}
Groups = Mapping[Group, Sequence[int]]


@dataclass(frozen=True)
class Convention:
    """The ways in which a drop-in measures differently, to match its tool. The defaults are those of `ccbench run`."""

    size_is_input: bool = False  # as in hccl_demo, where shares are also rounded only to whole elements
    empty_rows: bool = False  # as in nccl-tests: shares below 16 bytes become 0, and such rows stay
    mean_time: bool = False  # the mean of all operations, timed in one go where the timeout allows
    every_root: bool = False
    cycles: int = 1  # passes through the plan, where no duration is given
    exact_checks: int = 1  # how often each row is checked after it was timed
    rank_times: bool = False  # rows carry each rank's own time
    aggregate: int = 1  # calls that an iteration makes as one group
    waits: str = ""  # after each iteration, within the timed region: for its own "device", or for "all ranks" too
    unalign: int = 0  # elements by which every buffer is moved off its alignment
    issue_time: bool = False  # rows carry the time that the host took to make a call
    iteration_times: bool = False  # rows carry each iteration's time, by the device's clock
    default_stream: bool = False
    memory_report: bool = False
    lowers_sizes: bool = False  # sizes that do not fit the memory are left out, and not refused
    rotates_in_largest: bool = False  # as in nccl-tests, all sets of buffers together fit the largest size
    from_zero: bool = False  # the sizes start with 0 bytes
    data_file: str = ""  # the name, with {side} and {rank}, of --data-csv files that all sizes append to


@dataclass(frozen=True)
class SweepCase:
    """One row of each group, before it is measured."""

    collective: Collective
    dtype: Dtype
    op: str | None
    root: int  # within the group
    placement: str  # empty for a barrier
    counts: Mapping[int, int]  # by the number of ranks in the group
    pairs: tuple[tuple[int, int], ...] | None = None
    unsupported: str = ""  # the reason why it cannot run, if there is one
    tries_other_counts: bool = False  # whether the implementation can run the awkward and the round count too

    def shape(self, nranks: int, rank: int = 0) -> Shape:
        return Shape(self.counts[nranks], self.dtype.size_bytes, nranks, rank, self.root, self.op or "sum", self.pairs)

    def at(self, count_of: Callable[[int], int]) -> "SweepCase":
        """The same case with each count replaced by `count_of(count)`. Where that is 0, the count stays."""
        return replace(self, counts={nranks: count_of(count) or count for nranks, count in self.counts.items()})

    def layout(self, nranks: int, rank: int = 0) -> Layout:
        return self.collective.layout(self.shape(nranks, rank))

    def size_bytes(self, nranks: int) -> int:
        return self.collective.size_count(self.shape(nranks)) * self.dtype.size_bytes

    @property
    def largest_bytes(self) -> int:
        return self.size_bytes(max(self.counts))

    def __str__(self) -> str:
        if not self.placement:
            return self.collective.name
        return joined(self.collective.name, self.dtype.name, self.op, format_size(self.largest_bytes), by=" ")


@dataclass(frozen=True)
class SweepPlan(Plan):
    options: SweepSettings
    convention: Convention = field(default_factory=Convention)

    @classmethod
    def of(cls, settings: Settings) -> "SweepPlan":
        """As `ccbench run` reads its settings."""
        settings = with_backend_for(settings)
        options, given = settings.of(SweepSettings), settings.given
        if "scale_validation" in options.test:
            raise settings.refuse("test", "is a scan of links; write `links: {}` in a suite, or run ccbench links")
        from_hccl = any(key in given and given[key].layer == "hccl" for key in ("size", "min_size", "max_size"))
        if options.size and (options.min_size or options.max_size):
            if not from_hccl:
                other = settings.cite("min_size" if options.min_size else "max_size")
                raise settings.refuse("size", f"and {other} both give the sizes; keep one")
            # hccl_demo takes its single size for whichever bound is not given.
            size = options.size[0]
            options = replace(options, size=None, min_size=options.min_size or size, max_size=options.max_size or size)
        for key, others in _EXCLUDES.items():
            for other in others:
                if settings.values.get(key) and settings.values.get(other):
                    raise settings.refuse(key, f"and {settings.cite(other)} exclude each other; keep one")
        if options.min_size and options.max_size and options.min_size > options.max_size:
            raise settings.refuse("min_size", f"is above {settings.cite('max_size')}; swap or change them")
        if options.pairs and "send_recv" not in options.test and given["pairs"].layer != "hccl":
            raise settings.refuse("pairs", "is for send_recv; add that test, or leave it out")
        # A variable may be set for all commands.
        if options.topology and options.split != "switch" and given["topology"].layer != "variable":
            raise settings.refuse("topology", "is for --split switch; add that, or leave it out")
        kind = SweepRacePlan if settings.values.get("impl") else cls
        plan = kind(settings, options, Convention(size_is_input=from_hccl))
        plan.sizes(on_cpu=True)  # refuses too many rows at once, before the devices are counted
        return plan

    @property
    def inputs(self) -> Sequence[str]:
        return [*super().inputs, *filter(None, [self.options.topology])]

    def check_files(self) -> None:
        super().check_files()
        if self.options.split == "switch":
            from ccbench.benchmarks.fabric.leaves import cabling_in_file  # late, as in `groups_of`

            cabling_in_file(self.settings)

    @property
    def within_nodes(self) -> bool:
        return self.options.split == "node"

    @property
    def rehearses(self) -> bool:
        """Whether --explain gets its untimed pass. MPI logs no choice, and a process can start MPI only once."""
        return bool(self.settings.values.get("explain")) and self.settings.values.get("backend") != "mpi"

    def sizes(self, on_cpu: bool) -> Sequence[int]:
        return [0, *self._sizes(on_cpu)] if self.convention.from_zero else self._sizes(on_cpu)

    def _sizes(self, on_cpu: bool) -> Sequence[int]:
        options = self.options
        if options.size:
            return options.size
        largest = options.max_size or max(LARGEST_ON_CPU_BYTES if on_cpu else LARGEST_BYTES, options.min_size or 0)
        smallest = options.min_size or min(SMALLEST_BYTES, largest)
        if options.step:
            self._limit((largest - smallest) // options.step + 1)
            return range(smallest, largest + 1, options.step)
        factor = options.factor or 2.0
        self._limit(steps := int(math.log(largest / smallest, factor)) + 1)
        # With floats, 1000 * 1.2**3 would come out as 1727. Fractions are exact, but too slow for many steps.
        exact = Fraction(str(factor)) if steps < 500 else factor
        return [size for power in range(steps + 1) if (size := int(smallest * exact**power)) <= largest]

    def _limit(self, rows: int) -> None:
        if rows > MOST_ROWS:
            growth = self.settings.cite("step" if self.options.step else "factor")
            raise UsageError(
                f"the sweep with {growth} has {rows:,} rows and the limit is {MOST_ROWS:,}; "
                "take larger steps, or fewer tests and types"
            )

    def groups_of(self, job: Job) -> dict[Group, tuple[int, ...]]:
        """All ranks call this."""
        if self.options.split != "switch":
            return self.groups(job.topology)
        from ccbench.benchmarks.fabric.leaves import with_switches  # late, since no other sweep has a use for it

        return self.groups(with_switches(job, self.settings))

    def groups(self, topology: Topology) -> dict[Group, tuple[int, ...]]:
        options, nranks = self.options, len(topology.hosts)
        if options.split:
            return topology.split(options.split)
        if options.scale:
            return self._growing(options.scale, topology)
        if options.group and options.group[-1] >= nranks:
            raise self.settings.refuse(
                "group", f"names rank {options.group[-1]}; the job's ranks are 0 to {nranks - 1}"
            )
        if options.group and len(options.group) < nranks:
            return {Group("ranks", options.group): options.group}
        return {Group(): tuple(range(nranks))}

    def _growing(self, scale: Sequence[int | str], topology: Topology) -> dict[Group, tuple[int, ...]]:
        """A group for each step of --scale. If the list ends in `all`, steps beyond the job's size are left out.

        So one list serves every job: on 6 hosts, `2,4,8,all` measures on 2, 4 and 6.
        """
        nhosts = max(topology.nodes) + 1
        counts = [nhosts if step == ALL_HOSTS else int(step) for step in scale]
        if counts[-1] > nhosts:
            fix = "end the list with all, or divide a host with --ranks-per-node"
            raise self.settings.refuse("scale", f"asks for {counts[-1]} hosts and the job has {nhosts}; {fix}")
        groups = {}
        for count in counts:
            if count <= nhosts:
                group = Group("hosts", (count,)) if count < nhosts else Group()
                groups[group] = tuple(rank for rank, node in enumerate(topology.nodes) if node < count)
        return groups

    def count(self, collective: Collective, dtype: Dtype, size: int, nranks: int) -> int:
        """nccl-tests' count for a size: rounded down to whole elements, and a rank's share to 16 bytes.

        An all_gather of 1000 bytes on 3 ranks has 250 floats, so a share would be 83. That is rounded down to 80.
        """
        count, convention = size // dtype.size_bytes, self.convention
        if not collective.divides or (convention.size_is_input and collective.input_is_share):
            return count
        share, unit = count // nranks, ALIGN_BYTES // dtype.size_bytes
        unrounded = convention.size_is_input or (share < unit and not convention.empty_rows)
        return share if unrounded else share // unit * unit

    @property
    def _placements_each(self) -> int:
        return 2 if self.options.placement == "both" else 1

    def _series(self, groups: Groups) -> list[tuple[Collective, Dtype, str | None, int]]:
        """Each test, dtype, op and root that goes through the sizes."""
        options = self.options
        roots: Sequence[int] = [self._root(groups)]
        if self.convention.every_root:
            roots = range(min(len(members) for members in groups.values()))
        return [
            (collective, DTYPES[dtype], op, root)
            for collective in (COLLECTIVES[test] for test in options.test)
            for dtype in (options.dtype[:1] if collective.name == "barrier" else options.dtype)
            for op in (options.op if collective.reduces else [None])
            for root in (roots if collective.rooted else [0])
        ]

    def cases(
        self,
        groups: Groups,
        on_cpu: bool,
        placements: Callable[[str], Sequence[str]] = lambda test: ("out", "in"),
    ) -> list[SweepCase]:
        """`placements` are the backend's. Each case gives a row for each group."""
        sizes = self.sizes(on_cpu)
        group_sizes = sorted({len(members) for members in groups.values()})
        series, pairs = self._series(groups), self._pairs(groups)
        self._limit(len(series) * len(sizes) * self._placements_each)
        cases = []
        for collective, dtype, op, root in series:
            first = SweepCase(collective, dtype, op, root, "", dict.fromkeys(group_sizes, 0))
            if collective.name == "barrier":
                cases.append(first)
                continue
            first = replace(first, pairs=pairs if collective.name == "send_recv" else None)
            forms = list(self._forms(collective, placements(collective.name), group_sizes))
            counts = list(self._counts(collective, dtype, sizes, group_sizes))
            if not counts:
                too_small = f"{format_size(max(sizes))} is too small to give each rank an element of {dtype.name}"
                cases.append(replace(first, placement=forms[0][0], unsupported=too_small))
            for counts_of_size, (placement, lack) in product(counts, forms):
                cases.append(replace(first, counts=counts_of_size, placement=placement, unsupported=lack))
        return cases

    def _forms(
        self, collective: Collective, offered: Sequence[str], group_sizes: Sequence[int]
    ) -> Iterator[tuple[str, str]]:
        """Each placement to report, with the reason where it cannot run."""
        possible = [placement for placement in offered if placement == "out" or collective.has_in_place]
        if self.options.placement is None:
            wanted = possible[:1]
        else:
            wanted = ["out", "in"] if self.options.placement == "both" else [self.options.placement]
        for placement in wanted:
            form = "in-place" if placement == "in" else "out-of-place"
            if collective.name == "hypercube" and any(n & (n - 1) for n in group_sizes):
                yield placement, "hypercube needs a power of two ranks"
            elif placement in possible:
                yield placement, ""
            elif placement in offered:
                yield placement, f"{collective.name} has no {form} form"
            else:
                yield placement, f"this backend has no {form} {collective.name}"

    def _counts(
        self, collective: Collective, dtype: Dtype, sizes: Sequence[int], group_sizes: Sequence[int]
    ) -> Iterator[dict[int, int]]:
        """For each size, the count by a group's number of ranks. Skips sizes that round to 0 or to an earlier one."""
        seen = {(nranks, 0) for nranks in group_sizes}
        for size in sizes:
            counts = {nranks: self.count(collective, dtype, size, nranks) for nranks in group_sizes}
            moved = {(n, collective.size_count(Shape(count, dtype.size_bytes, n))) for n, count in counts.items()}
            if self.convention.empty_rows or seen.isdisjoint(moved):
                seen |= moved
                yield counts

    def _root(self, groups: Groups) -> int:
        # hccl_demo's scripts always export a root, and it moves one that lies outside the group.
        movable = "root" not in self.settings.given or self.settings.given["root"].layer == "hccl"
        if movable and self.options.group and self.options.root not in self.options.group:
            return 0
        return self._within("root", self.options.root, groups)

    def _pairs(self, groups: Groups) -> tuple[tuple[int, int], ...] | None:
        if not self.options.pairs or "send_recv" not in self.options.test:
            return None
        ranks = [self._within("pairs", rank, groups) for pair in self.options.pairs for rank in pair]
        return tuple(zip(ranks[::2], ranks[1::2], strict=True))

    def _within(self, key: str, rank: int, groups: Groups) -> int:
        """The number within its group of a rank that the user named.

        Under `--group 4,6`, `--root 6` is the group's rank 1. Under --split, the user counts within a group already.
        """
        members = min(groups.values(), key=len)
        if self.options.group and Group() not in groups:
            if rank not in members:
                raise self.settings.refuse(
                    key, f"names rank {rank}, outside {self.settings.cite('group')}; name one inside"
                )
            return members.index(rank)
        if rank >= len(members):
            whose = "the smallest group's" if self.options.split or self.options.scale else "the job's"
            raise self.settings.refuse(key, f"names rank {rank}; {whose} ranks are 0 to {len(members) - 1}")
        return rank

    def vet(self, nranks: int) -> None:
        """Refuses what the number of ranks alone rules out, before any rank is started."""
        unsplit = replace(self, options=replace(self.options, split=None, scale=None))
        groups = unsplit.groups(Topology.of([""] * nranks))
        unsplit._pairs(groups)
        self._limit(len(unsplit._series(groups)) * len(self.sizes(on_cpu=True)) * self._placements_each)

    def preview(self) -> Iterator[str]:
        job, (nranks, on_cpu) = self.settings.of(JobSettings), foresee(self.settings)
        unscaled = replace(self, options=replace(self.options, scale=None))  # the hosts are not known yet
        groups = unscaled.groups(Topology.of([""] * nranks, job.ranks_per_node, job.scaleup_group_size))
        cases = self.cases(groups, on_cpu)
        where = "the CPU" if on_cpu else "accelerators"
        yield f"plan: {len(cases) * len(groups)} rows on {nranks} ranks on {where}, as if on one host"
        if raced := self.settings.values.get("impl"):
            yield f"all of them for each of: {', '.join(names_of(raced))}"
        if self.options.scale:
            yield f"all of them on each of these numbers of hosts: {' '.join(map(str, self.options.scale))}"
        if self.convention.size_is_input:
            yield "the sizes given mean a rank's input, as in hccl_demo; those below are the larger of input and output"
        for name, alike in groupby(cases, lambda case: joined(case.collective.name, case.dtype.name, case.op, by=" ")):
            sizes = list(dict.fromkeys(format_size(case.largest_bytes) for case in alike))
            if len(sizes) > 32:
                sizes = [*sizes[:8], "...", *sizes[-2:]]
            yield f"  {name}: {' '.join(sizes)}"


@dataclass(frozen=True)
class SweepRacePlan(SweepPlan, RacePlan):
    WORK = Deferred(f"{__package__}.race:race")
