"""Chooses which of a row's two times to compare.

A small collective can take less time than its call through Python and torch. Its row then has two times: `time_us`,
with the call, and `library_us`, without it. Two runs through torch are compared on both, since either may have got
slower. Against a C tool such as nccl-tests, only the library's time can be compared.
"""

from collections.abc import Iterator, Sequence

from ccbench.compare.pairing import Point
from ccbench.compare.traces import Trace


def on_common_clocks(traces: Sequence[Trace]) -> list[Trace]:
    return [each for trace in traces for each in _on_each_clock(trace)]


def _on_each_clock(trace: Trace) -> Iterator[Trace]:
    if not trace.new or not trace.new.is_sound:
        yield trace
        return
    new, latest = trace.new, [*trace.earlier.values()][-1]
    earlier_library = {run: bare for run, point in trace.earlier.items() if (bare := _without_host(point))}
    new_library = _without_host(new)
    of_library = trace._replace(earlier=earlier_library, new=new_library, library_time=True)
    is_bound = any(point.row.is_held_back_by_host for point in (new, *trace.earlier.values()))
    if new.row.backend == latest.row.backend:
        yield trace
        if is_bound and earlier_library and new_library:
            yield of_library
    elif earlier_library and new_library:
        yield of_library if is_bound else trace
    else:
        yield trace._replace(unknown_host_cost=bool(earlier_library or new_library))


def _without_host(point: Point) -> Point | None:
    if (row := point.row.without_host) is None:
        return None
    if row is point.row:
        return point
    return point._replace(row=row, value=row.figure, busbw_GBps=row.busbw_GBps, slow_group=None)
