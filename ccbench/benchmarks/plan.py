"""From settings to the rows of a sweep. Pure, and without torch."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import product

from ccbench.benchmarks import plan_ranks
from ccbench.benchmarks.case import Case, Convention
from ccbench.collectives.definitions import ALIGN_BYTES, COLLECTIVES, Collective
from ccbench.collectives.dtypes import DTYPES, Dtype
from ccbench.collectives.layout import Shape
from ccbench.config.resolve import Settings
from ccbench.config.sweep import SweepSettings
from ccbench.config.units import format_size
from ccbench.errors import UsageError
from ccbench.job.topology import Topology

MOST_ROWS = 100_000
SMALLEST_BYTES = 8
LARGEST_BYTES = {True: 16 * 2**20, False: 2**30}  # by default, on a CPU and on an accelerator


@dataclass(frozen=True)
class Sweep:
    """What was asked for. `settings` serves to name a value's origin in a message."""

    options: SweepSettings
    settings: Settings
    convention: Convention = field(default_factory=Convention)

    @classmethod
    def of(cls, settings: Settings) -> "Sweep":
        """As `ccbench run` reads its settings."""
        options, given = settings.of(SweepSettings), settings.given
        from_hccl = any(key in given and given[key].layer == "hccl" for key in ("size", "min_size", "max_size"))
        if options.size and (options.min_size or options.max_size):
            if not from_hccl:
                other = settings.cite("min_size" if options.min_size else "max_size")
                raise settings.refuse("size", f"and {other} both give the sizes; keep one")
            # hccl_demo takes its single size for whichever bound is not given.
            size = options.size[0]
            options = replace(options, size=None, min_size=options.min_size or size, max_size=options.max_size or size)
        for one, other in (("factor", "step"), ("group", "split")):
            if getattr(options, one) and getattr(options, other):
                raise settings.refuse(one, f"and {settings.cite(other)} exclude each other; keep one")
        if options.min_size and options.max_size and options.min_size > options.max_size:
            raise settings.refuse("min_size", f"is above {settings.cite('max_size')}; swap or change them")
        if options.pairs and "send_recv" not in options.test and given["pairs"].layer != "hccl":
            raise settings.refuse("pairs", "is for send_recv; add that test, or leave it out")
        return cls(options, settings, Convention(size_is_input=from_hccl))

    def sizes(self, on_cpu: bool) -> Sequence[int]:
        options = self.options
        if options.size:
            return options.size
        largest = options.max_size or max(LARGEST_BYTES[on_cpu], options.min_size or 0)
        smallest = options.min_size or min(SMALLEST_BYTES, largest)
        if options.step:
            self._limit((largest - smallest) // options.step + 1)
            return range(smallest, largest + 1, options.step)
        factor = options.factor or 2.0
        self._limit(steps := int(math.log(largest / smallest, factor)) + 1)
        exact = Fraction(str(factor)) if steps < 500 else factor
        return [size for power in range(steps + 1) if (size := int(smallest * exact**power)) <= largest]

    def _limit(self, rows: int) -> None:
        if rows > MOST_ROWS:
            growth = self.settings.cite("step" if self.options.step else "factor")
            raise UsageError(
                f"the sweep with {growth} has {rows:,} rows and the limit is {MOST_ROWS:,}; "
                "take larger steps, or fewer tests and types"
            )

    def groups(self, topology: Topology) -> dict[str, tuple[int, ...]]:
        return plan_ranks.groups(self.options, self.settings, topology)

    def count(self, collective: Collective, dtype: Dtype, size: int, nranks: int) -> int:
        """nccl-tests' count for a size: rounded down to whole elements, and a rank's share to 16 bytes."""
        count, convention = size // dtype.size_bytes, self.convention
        if not collective.divides or (convention.size_is_input and collective.input_is_share):
            return count
        share, unit = count // nranks, ALIGN_BYTES // dtype.size_bytes
        unrounded = convention.size_is_input or (share < unit and not convention.empty_rows)
        return share if unrounded else share // unit * unit

    @property
    def _placements_each(self) -> int:
        return 2 if self.options.placement == "both" else 1

    def _series(self, groups: Mapping[str, Sequence[int]]) -> list[tuple[Collective, Dtype, str | None, int]]:
        """Each test, dtype, op and root that goes through the sizes."""
        options = self.options
        roots: Sequence[int] = [plan_ranks.root(options, self.settings, groups)]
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
        groups: Mapping[str, Sequence[int]],
        on_cpu: bool,
        placements: Callable[[str], Sequence[str]] = lambda test: ("out", "in"),
    ) -> list[Case]:
        """`placements` are the backend's. Each case gives a row for each group."""
        sizes = self.sizes(on_cpu)
        group_sizes = sorted({len(members) for members in groups.values()})
        series, pairs = self._series(groups), plan_ranks.pairs(self.options, self.settings, groups)
        self._limit(len(series) * len(sizes) * self._placements_each)
        cases = []
        for collective, dtype, op, root in series:
            first = Case(collective, dtype, op, root, "", dict.fromkeys(group_sizes, 0))
            if collective.name == "barrier":
                cases.append(first)
                continue
            first = replace(first, pairs=pairs if collective.name == "send_recv" else None)
            forms = list(self._forms(collective, placements(collective.name), group_sizes))
            counts = list(self._counts(collective, dtype, sizes, group_sizes))
            if not counts:
                too_small = f"{format_size(max(sizes))} is too small to give each rank an element of {dtype.name}"
                cases.append(replace(first, placement=forms[0][0], unsupported=too_small))
            for each, (placement, lack) in product(counts, forms):
                cases.append(replace(first, counts=each, placement=placement, unsupported=lack))
        return cases

    def _forms(
        self, collective: Collective, offered: Sequence[str], group_sizes: Sequence[int]
    ) -> Iterator[tuple[str, str]]:
        """Each placement to report, with the reason where it cannot run."""
        possible = [placement for placement in offered if placement == "out" or collective.has_in_place]
        wanted = {None: possible[:1], "both": ["out", "in"]}.get(self.options.placement, [str(self.options.placement)])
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
        seen = {(nranks, 0) for nranks in group_sizes}
        for size in sizes:
            counts = {nranks: self.count(collective, dtype, size, nranks) for nranks in group_sizes}
            moved = {(n, collective.size_count(Shape(count, dtype.size_bytes, n))) for n, count in counts.items()}
            if self.convention.empty_rows or seen.isdisjoint(moved):
                seen |= moved
                yield counts

    def vet(self, nranks: int) -> None:
        """Refuses what is wrong whatever the hosts and the device turn out to be."""
        unsplit = replace(self, options=replace(self.options, split=None))
        groups = unsplit.groups(Topology.of([""] * nranks))
        plan_ranks.pairs(unsplit.options, self.settings, groups)
        self._limit(len(unsplit._series(groups)) * len(self.sizes(on_cpu=True)) * self._placements_each)
