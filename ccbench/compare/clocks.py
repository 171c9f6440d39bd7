"""Where the host's calls bound a row, it has two times: with them, and the library's own. Like is held against like.

Two runs through torch are compared on both, since either may have got slower. Against a C tool, only the library's
time says anything.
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
    own_times = {night: own for night, point in trace.earlier.items() if (own := _without_host(point))}
    new_own = _without_host(new)
    of_library = trace._replace(earlier=own_times, new=new_own, library_time=True)
    is_bound = any(point.row.is_held_back_by_host for point in (new, *trace.earlier.values()))
    if new.row.backend == latest.row.backend:
        yield trace
        if is_bound and own_times and new_own:
            yield of_library
    elif own_times and new_own:
        yield of_library if is_bound else trace
    else:
        yield trace._replace(unknown_host_cost=bool(own_times or new_own))


def _without_host(point: Point) -> Point | None:
    if (row := point.row.without_host) is None:
        return None
    if row is point.row:
        return point
    return point._replace(row=row, value=row.figure, busbw_GBps=row.busbw_GBps, slow_group=None)
