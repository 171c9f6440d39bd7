"""Splits the job's time in each call into transfer and waiting, and finds the rank that the others wait for.

A rank's duration includes its wait for the last member, so a call's shortest duration is its transfer. That needs no
common clock. Calls that run at once share the links, so each has an equal part of the time that they overlap.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ccbench.benchmarks.replay.job_times import JobTimes, KindTimes
from ccbench.benchmarks.replay.matching import MatchedCalls
from ccbench.benchmarks.replay.steps import Steps
from ccbench.benchmarks.replay.topics import INTERMITTENT_RANK, LATE_CALLS, STRAGGLER
from ccbench.benchmarks.replay.traces.rank_trace import ROOTED, UNKNOWN, Array
from ccbench.benchmarks.replay.workload import TESTS, longest_path_us
from ccbench.core.errors import Exit, Finding
from ccbench.core.text import figure, ranks_named, some

LEAST_LEAD = 0.15  # of a step's time, for which the others must wait
_STEADY = 0.8  # the share of steps in which they must wait for half of that
_FEWEST_STEPS = 3
_ONE_WAY = [TESTS.index(name) for name in (*ROOTED, "send_recv", "all_to_allv")]


@dataclass(frozen=True)
class _Split:
    """By call, then by record. NaN where a member has no duration."""

    alone_us: Array  # the transfer from its start to its end
    transfer_us: Array  # its part of that, where calls overlap
    busy_us: Array  # likewise a record's part of its duration
    waited_us: Array


def job_times(matched: MatchedCalls, steps: Steps) -> tuple[JobTimes, list[Finding]]:
    step = steps.step
    if matched.job.from_start and step.max() >= 1:
        step = np.maximum(UNKNOWN, step - 1)  # the job's first step connects the groups
    period_us = _period_us(matched, step)
    split = _split(matched)
    if np.isnan(split.transfer_us).all():
        late = _late_calls(matched, step, period_us) if period_us else ()
        return JobTimes(matched.job.library, period_us=period_us), list(late)
    workload, whole = steps.workload, bool((matched.witnesses == _sizes(matched)).all())
    in_step = np.array([kind.calls_a_step > 0 for kind in workload.kinds])[steps.kind]
    counts = ~np.isnan(split.transfer_us) & ((step != UNKNOWN) | ~in_step)
    waited_us = np.bincount(matched.call, split.waited_us) / matched.holders
    columns = (_by_kind(matched, steps, counts, us) for us in (split.transfer_us, split.alone_us, waited_us))
    kinds = [
        None if np.isnan(transfer[0]) else KindTimes(transfer[0], alone[0], waited[1] if whole else None)
        for transfer, alone, waited in zip(*columns, strict=True)
    ]
    timed = {kind.examples[0].kind: own for kind, own in zip(workload.kinds, kinds, strict=True) if own}
    step_us = alone_us = waited_step_us = None
    if all(kind.examples[0].kind in timed for kind in workload.kinds if kind.calls_a_step):
        step_us = longest_path_us(workload.step, {key: own.transfer_us for key, own in timed.items()})
        alone_us = longest_path_us(workload.step, {key: own.alone_us for key, own in timed.items()})
    if period_us and step_us and 2 * period_us < step_us:
        period_us = None  # every host ran ahead of its GPU, so that was only the time to queue a step
    transfer, busy, waited = (
        _by_rank_and_step(matched, step, us) for us in (split.transfer_us[matched.call], split.busy_us, split.waited_us)
    )
    each_step_us = transfer.max(axis=0)
    findings: list[Finding] = []
    # A rank that waits in calls without durations would look as if it were computing.
    if whole and step_us and each_step_us.any():
        waited_step_us = float(waited.mean())
        duration_us = matched.records["duration_us"]
        awaited = _by_rank_and_step(matched, step, matched.most(duration_us)[matched.call] - duration_us)
        findings += _stragglers(matched, busy, awaited, max(period_us or 0, float(np.median(busy.max(axis=0)))))
    usual = float(np.median(each_step_us) / each_step_us.mean()) if each_step_us.any() else 1.0
    streams = {(operation.test, operation.groups) for operation in workload.step}
    times = JobTimes(
        library=matched.job.library,
        kinds=tuple(kinds),
        period_us=period_us,
        transfer_us=step_us,
        alone_us=alone_us,
        waited_us=waited_step_us,
        usual=usual,
        has_all_ranks=whole,
        may_overlap=len(streams) > 1 and bool(np.isnan(matched.records["start_us"]).all()),
    )
    return times, findings


def _sizes(matched: MatchedCalls) -> Array:
    return np.asarray(np.array([len(channel.members) for channel in matched.channels])[matched.channel])


def _split(matched: MatchedCalls) -> _Split:
    start_us, duration_us = matched.records["start_us"], matched.records["duration_us"]
    alone_us = np.where(matched.holders == matched.witnesses, matched.least(duration_us), np.nan)
    if np.isnan(start_us).all():
        return _Split(alone_us, alone_us, duration_us, duration_us - alone_us[matched.call])
    end_us = start_us + duration_us
    if matched.job.library == "gloo":
        # A sender returns once its data is queued, so only the clocks tell when a one-way transfer began.
        by_clocks = np.clip(matched.most(end_us) - matched.most(start_us), alone_us, matched.most(duration_us))
        alone_us = np.where(np.isin(matched.signature["test"], _ONE_WAY), by_clocks, alone_us)
    moving_us = np.minimum(alone_us[matched.call], duration_us)
    own_us, busy_us = (_shares(matched.rank, end_us - us, end_us) for us in (moving_us, duration_us))
    share = (np.bincount(matched.call, own_us) + 1e-9) / (np.bincount(matched.call, moving_us) + 1e-9)
    return _Split(alone_us, alone_us * share, busy_us, busy_us - own_us)


def _shares(rank: Array, start_us: Array, end_us: Array) -> Array:
    """Each interval's length, with the time in which several of a rank's overlap divided among them."""
    shares = np.full(len(rank), np.nan)
    known = np.flatnonzero(~np.isnan(start_us))
    for own in np.split(known, np.flatnonzero(np.diff(rank[known])) + 1) if len(known) else ():
        points, places = np.unique(np.concatenate([start_us[own], end_us[own]]), return_inverse=True)
        running = np.cumsum(np.bincount(places, np.repeat([1, -1], len(own))))[:-1]
        so_far = np.concatenate([[0], np.cumsum(np.diff(points) / np.maximum(1, running))])
        shares[own] = so_far[places[len(own) :]] - so_far[places[: len(own)]]
    return shares


def _by_kind(matched: MatchedCalls, steps: Steps, counts: Array, values: Array) -> list[tuple[float, float]]:
    """For each kind, the mean of its slowest group, which is what a replay times, and the mean of all its calls."""
    kinds, channels = len(steps.workload.kinds), len(matched.channels)
    kind, values = steps.kind[counts], values[counts]
    keys, places = np.unique(kind * channels + matched.channel[counts], return_inverse=True)
    slowest = np.full(kinds, np.nan)
    np.fmax.at(slowest, keys // channels, np.bincount(places, values) / np.bincount(places))
    mean = np.bincount(kind, values, kinds) / np.maximum(1, np.bincount(kind, minlength=kinds))
    return list(zip(slowest.tolist(), mean.tolist(), strict=True))


def _by_rank_and_step(matched: MatchedCalls, step: Array, values: Array) -> Array:
    """Sums, with a line for each rank that made calls. Only calls that all members recorded count."""
    ranks, line = np.unique(matched.rank, return_inverse=True)
    complete = (matched.holders == matched.witnesses) & (step != UNKNOWN) & ~np.isnan(matched.least(values))
    kept, steps = complete[matched.call], step.max() + 1
    sums = np.bincount(line[kept] * steps + step[matched.call[kept]], values[kept], len(ranks) * steps)
    return sums.reshape(len(ranks), steps)


def _period_us(matched: MatchedCalls, step: Array) -> float | None:
    """From one step's first call to the next one's. A host may run ahead of its GPU, so the slowest rank tells."""
    records, kept = matched.records, step[matched.call] != UNKNOWN
    began_us = np.where(np.isnan(records["start_us"]), records["issued_us"], records["start_us"])
    ranks, line = np.unique(matched.rank, return_inverse=True)
    first_us = np.full((len(ranks), step.max() + 1), np.nan)
    np.fmin.at(first_us, (line[kept], step[matched.call[kept]]), began_us[kept])
    gaps_us = (own[own > 0] for own in np.diff(first_us))
    return max((float(np.median(own)) for own in gaps_us if len(own)), default=None)


def _lead(by_rank_and_step: Array) -> Array:
    """By how much each rank's figure is below the usual one: the median, or the larger of the middle two."""
    return np.asarray(np.sort(by_rank_and_step, axis=0)[len(by_rank_and_step) // 2] - by_rank_and_step)


def _named(matched: MatchedCalls, lines: Array) -> tuple[tuple[int, ...], tuple[str, ...], str]:
    ranks = tuple(np.unique(matched.rank)[lines].tolist())
    hosts = matched.job.hosts_of(ranks)
    return ranks, hosts, ranks_named(ranks) + (f" on {some(hosts)}" if hosts else "")


def _stragglers(matched: MatchedCalls, busy_us: Array, awaited_us: Array, step_us: float) -> Iterator[Finding]:
    """A straggler enters its calls after other members, and spends less time in calls than the usual rank.

    Both are needed. A rank behind a slow link comes late to its next group too, but has spent that time in a call.
    """
    lead_us = np.minimum(_lead(busy_us), awaited_us)
    least_us, steps = LEAST_LEAD * step_us, lead_us.shape[1]
    marked = (lead_us >= least_us / 2).sum(axis=1)
    steady = (np.median(lead_us, axis=1) >= least_us) & (marked >= _STEADY * steps) & (steps >= _FEWEST_STEPS)
    at_times = (lead_us.mean(axis=1) >= least_us) & (lead_us.max(axis=1) >= 2 * least_us)
    if steady.any():
        ranks, hosts, who = _named(matched, steady)
        by_us = lead_us[steady].mean(axis=1).max()
        text = (
            f"a straggler: the others wait for {who}, about {figure(by_us / 1e3, 3)} ms in each step of "
            f"{figure(step_us / 1e3, 3)} ms. That time goes outside communication: look at its compute, input and CPU"
        )
        yield Finding(topic=STRAGGLER, text=text, ranks=ranks, hosts=hosts, exit_code=Exit.VERDICT)
    elif 0 < at_times.sum() <= len(at_times) / 2:
        ranks, _, who = _named(matched, at_times)
        text = (
            f"the others waited for {who} in {marked[at_times].max()} of {steps} steps, for up to "
            f"{figure(lead_us[at_times].max() / 1e3, 3)} ms; to tell a straggler from a stall, record more steps"
        )
        yield Finding(topic=INTERMITTENT_RANK, text=text, ranks=ranks, exit_code=Exit.INCONCLUSIVE)


def _late_calls(matched: MatchedCalls, step: Array, period_us: float) -> Iterator[Finding]:
    """Without durations, all that shows is who makes a collective last, and that may be a clock's error."""
    issued_us, ranks = matched.records["issued_us"], np.unique(matched.rank)
    collective = ~np.isin(matched.signature["test"], _ONE_WAY) & (step != UNKNOWN)
    kept = collective[matched.call]
    latest_us = np.zeros((len(ranks), step.max() + 1))
    places = np.searchsorted(ranks, matched.rank[kept]), step[matched.call[kept]]
    np.maximum.at(latest_us, places, (issued_us - matched.least(issued_us)[matched.call])[kept])
    lead_us = _lead(-latest_us)
    late = (lead_us >= 2 * LEAST_LEAD * period_us).mean(axis=1) >= _STEADY
    if late.any() and lead_us.shape[1] >= _FEWEST_STEPS:
        named, _, who = _named(matched, late)
        text = (
            f"by the hosts' clocks, the calls of {who} come up to {figure(np.median(lead_us[late]) / 1e3, 3)} ms late "
            f"in each step of {figure(period_us / 1e3, 3)} ms. Only durations tell a straggler from a slow link or a "
            "wrong clock: record with the profiler, or with TORCH_NCCL_ENABLE_TIMING=1"
        )
        yield Finding(topic=LATE_CALLS, text=text, ranks=named, exit_code=Exit.INCONCLUSIVE)
