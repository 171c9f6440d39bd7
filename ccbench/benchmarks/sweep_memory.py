"""Sizes the pool of a sweep, or refuses a sweep that cannot fit before it starts."""

from collections import Counter
from collections.abc import Sequence

from ccbench.benchmarks.case import Case
from ccbench.benchmarks.plan import Sweep
from ccbench.config.units import format_size
from ccbench.job.join import Job
from ccbench.measure.buffers import MOST_SETS, set_bytes
from ccbench.measure.memory import Room

# A CPU's caches are outrun with less, and every page of the pool must be faulted in.
ROTATION_BYTES = {True: 2**28, False: 2 * 10**9}


def _need_bytes(case: Case) -> int:
    """For one set of buffers, on the rank that needs most."""
    rank = Counter(dst for _, dst in case.pairs).most_common(1)[0][0] if case.pairs else 0
    return max(set_bytes(case.layout(nranks, rank), case.dtype, case.placement == "in") for nranks in case.counts)


def pool_bytes(job: Job, sweep: Sweep, cases: Sequence[Case]) -> int:
    """The same on every rank, so that all rotate through as many sets."""
    room = Room.agreed(job)
    free, on_cpu = room.free_bytes, room.on_cpu
    largest_first = sorted((case for case in cases if not case.unsupported), key=_size, reverse=True)
    largest_of_kind = {(case.collective.name, case.placement): case for case in reversed(largest_first)}

    def with_scratch(case: Case) -> int:
        # gloo and MPI stage up to another copy of the data.
        return _need_bytes(case) + (_size(case) if on_cpu else 0)

    if (needed := max(map(with_scratch, largest_of_kind.values()), default=0)) > free:
        too_big = min(_size(case) for case in largest_first if with_scratch(case) > free)
        fitting = next((_size(case) for case in largest_first if _size(case) < too_big), None)
        fitting = fitting or 2 ** max(0, (free * _size(largest_first[0]) // needed).bit_length() - 1)
        options = sweep.options
        key = "size" if options.size else "max_size" if options.max_size or not options.min_size else "min_size"
        raise sweep.settings.refuse(key, f"{room.lack(needed)}; {format_size(fitting)} fits")
    one_set = max(map(_need_bytes, largest_of_kind.values()), default=0)
    rotation = 0 if sweep.options.same_buffers else min(MOST_SETS * one_set, ROTATION_BYTES[on_cpu], free // 4)
    return max(one_set, rotation)


def _size(case: Case) -> int:
    return case.size_bytes(max(case.counts))
