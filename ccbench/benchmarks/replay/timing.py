"""Splits the job's time in each call into transfer and waiting.

A rank's duration includes its wait for the last member, so a call's shortest duration is its transfer. That needs no
common clock. For example, an all_reduce that takes 40, 40 and 10 ms on three ranks has 10 ms of transfer, and the first
two ranks waited 30 ms for the third.

Calls that run at once share the links, so each gets an equal part of the time in which they overlap.
"""

from dataclasses import dataclass

import numpy as np

from ccbench.benchmarks.replay.job_times import JobSign, JobTimes, KindTimes
from ccbench.benchmarks.replay.matching import ONE_WAY, MatchedCalls
from ccbench.benchmarks.replay.steps import Steps
from ccbench.benchmarks.replay.stragglers import late_calls, waits_for_ranks
from ccbench.benchmarks.replay.traces.rank_trace import UNKNOWN, Array
from ccbench.benchmarks.replay.workload import longest_path_us


@dataclass(frozen=True)
class _Split:
    """The job's time in calls. It is NaN where a member has no duration."""

    alone_us: Array  # by call: the transfer from its start to its end
    transfer_us: Array  # by call: the same, but with overlapping time divided among the calls
    busy_us: Array  # by record: its duration, with overlapping time divided in the same way
    waited_us: Array  # by record: the part of `busy_us` that is no transfer


def job_times(matched: MatchedCalls, steps: Steps) -> tuple[JobTimes, list[JobSign]]:
    step = steps.step
    if matched.job.from_start and step.max() >= 1:
        step = np.maximum(UNKNOWN, step - 1)  # the job's first step connects the groups
    period_us = _period_us(matched, step)
    split = _split(matched)
    if np.isnan(split.transfer_us).all():
        late = late_calls(matched, step, period_us) if period_us else ()
        return JobTimes(matched.job.library, period_us=period_us), list(late)
    workload = steps.workload
    has_all_ranks = bool((matched.witnesses == _sizes(matched)).all())
    in_step = np.array([kind.calls_a_step > 0 for kind in workload.kinds])[steps.kind]
    # A kind that belongs to the step is timed only inside the steps, and so not during the start-up.
    is_counted = ~np.isnan(split.transfer_us) & ((step != UNKNOWN) | ~in_step)
    waited_us = np.bincount(matched.call, split.waited_us) / matched.holders
    transfers_us, _ = _by_kind(matched, steps, is_counted, split.transfer_us)
    alones_us, _ = _by_kind(matched, steps, is_counted, split.alone_us)
    _, waits_us = _by_kind(matched, steps, is_counted, waited_us)
    kinds = [
        None if np.isnan(transfer) else KindTimes(transfer, alone, waited if has_all_ranks else None)
        for transfer, alone, waited in zip(transfers_us, alones_us, waits_us, strict=True)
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
    signs: list[JobSign] = []
    # Stragglers are looked for only if every call has durations: a rank that waits in an untimed one seems to compute.
    if has_all_ranks and step_us and each_step_us.any():
        waited_step_us = float(waited.mean())
        duration_us = matched.records["duration_us"]
        awaited = _by_rank_and_step(matched, step, matched.most(duration_us)[matched.call] - duration_us)
        signs += waits_for_ranks(matched, busy, awaited, max(period_us or 0, float(np.median(busy.max(axis=0)))))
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
        has_all_ranks=has_all_ranks,
        may_overlap=len(streams) > 1 and bool(np.isnan(matched.records["start_us"]).all()),
    )
    return times, signs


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
        alone_us = np.where(np.isin(matched.signature["test"], ONE_WAY), by_clocks, alone_us)
    moving_us = np.minimum(alone_us[matched.call], duration_us)
    own_us, busy_us = (_shares(matched.rank, end_us - us, end_us) for us in (moving_us, duration_us))
    share = (np.bincount(matched.call, own_us) + 1e-9) / (np.bincount(matched.call, moving_us) + 1e-9)
    return _Split(alone_us, alone_us * share, busy_us, busy_us - own_us)


def _shares(rank: Array, start_us: Array, end_us: Array) -> Array:
    """Each interval's length, with the time in which a rank's intervals overlap divided equally among them.

    The intervals 0-4 and 2-6 get 3 each: 2 alone, and half of the 2 that they share.
    """
    shares = np.full(len(rank), np.nan)
    known = np.flatnonzero(~np.isnan(start_us))
    if not len(known):
        return shares
    for own in np.split(known, np.flatnonzero(np.diff(rank[known])) + 1):  # one rank's records
        points, places = np.unique(np.concatenate([start_us[own], end_us[own]]), return_inverse=True)
        running = np.cumsum(np.bincount(places, np.repeat([1, -1], len(own))))[:-1]
        so_far = np.concatenate([[0], np.cumsum(np.diff(points) / np.maximum(1, running))])
        shares[own] = so_far[places[len(own) :]] - so_far[places[: len(own)]]
    return shares


def _by_kind(matched: MatchedCalls, steps: Steps, is_counted: Array, values: Array) -> tuple[list[float], list[float]]:
    """Two lists by kind: the mean in its slowest group, which is what a replay times, and the mean of all its calls."""
    kinds, channels = len(steps.workload.kinds), len(matched.channels)
    kind, values = steps.kind[is_counted], values[is_counted]
    keys, places = np.unique(kind * channels + matched.channel[is_counted], return_inverse=True)
    slowest = np.full(kinds, np.nan)
    np.fmax.at(slowest, keys // channels, np.bincount(places, values) / np.bincount(places))
    mean = np.bincount(kind, values, kinds) / np.maximum(1, np.bincount(kind, minlength=kinds))
    return list(slowest.tolist()), list(mean.tolist())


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
