"""Sums up the communication that a job's files show, but not well enough to replay it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ccbench.benchmarks.replay.job_times import LeftOutKind
from ccbench.benchmarks.replay.traces.files import JobTraces
from ccbench.benchmarks.replay.traces.rank_trace import LeftOutCall, RankTrace
from ccbench.core.statement import Statement
from ccbench.core.text import figure, some

TOO_MUCH = 0.05  # if this share of a rank's communication is left out, the rest cannot stand for the job
_MOST_NAMED = 3


class LeftOut(NamedTuple):
    kinds: tuple[LeftOutKind, ...] = ()
    share: float = 0.0  # on the rank where it is largest
    statement: Statement = Statement("")


def left_out_of(job: JobTraces) -> LeftOut:
    """For each name, it keeps the calls of the rank that spent most time on it, or without times made most."""
    if not (traces := [trace for trace in job.ranks if trace.left_out]):
        return LeftOut()
    is_timed = not any(np.isnan(call.duration_us) for trace in traces for call in trace.left_out)

    def amount(calls: Sequence[LeftOutCall]) -> float:
        return sum(call.duration_us for call in calls) if is_timed else len(calls)

    def share_of(trace: RankTrace) -> float:
        replayed = float(np.nansum(trace.calls["duration_us"])) if is_timed else len(trace.calls)
        return amount(trace.left_out) / (amount(trace.left_out) + replayed or 1)

    by_name: dict[str, dict[int, list[LeftOutCall]]] = defaultdict(lambda: defaultdict(list))
    for trace in traces:
        for call in trace.left_out:
            by_name[call.name][trace.rank].append(call)
    chosen = sorted((max(by_rank.values(), key=amount) for by_rank in by_name.values()), key=amount, reverse=True)
    share = max(map(share_of, traces))
    percent = "under 0.1" if share < 0.001 else f"{100 * share:.3g}"
    statement = Statement(
        f"{percent}% of a rank's {'time in communication' if is_timed else 'calls'} cannot be replayed",
        some(map(_count_and_time, chosen), _MOST_NAMED),
        "; ".join(dict.fromkeys(calls[0].advice for calls in chosen)),
    )
    return LeftOut(tuple(kind for calls in chosen for kind in _kinds(calls)), share, statement)


def _count_and_time(calls: Sequence[LeftOutCall]) -> str:
    """Such as `9 x deep_ep::combine (63.0 ms)`."""
    total_ms = sum(call.duration_us for call in calls) / 1e3
    count = f"{len(calls)} x {calls[0].name}"
    return count if np.isnan(total_ms) else f"{count} ({figure(total_ms, 3)} ms)"


def _kinds(calls: Sequence[LeftOutCall]) -> list[LeftOutKind]:
    durations_us: dict[tuple[str, str, str, int], list[float]] = defaultdict(list)
    for call in calls:
        durations_us[call.name, call.test, call.dtype, call.size_bytes].append(call.duration_us)
    return [
        LeftOutKind(*key, len(own), None if np.isnan(own).any() else float(np.mean(own)))
        for key, own in durations_us.items()
    ]
