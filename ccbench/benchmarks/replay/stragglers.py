"""Finds the ranks that the others wait for. Each table here has a line for each rank and a column for each step.

A straggler enters its calls after the other members, and spends less time in calls than its equals do. Both must hold:
a rank behind a slow link comes late to its next group too, but it has spent that time in a call.

For example, a step has 10 ms of transfer. Rank 2 computes for 50 ms and the others for 20 ms:

    rank       0    1    2    3
    busy      40   40   10   40    ms inside calls: transfer and waiting
    awaited    0    0   30    0    ms for which the earliest member waited for this rank
    lead       0    0   30    0    the lesser of `awaited`, and how much less busy it is than its equals

Rank 2's lead is half of the step of 60 ms, which is above LEAST_LEAD, so it is a straggler.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ccbench.benchmarks.replay.job_times import RECORD_DURATIONS, JobSign
from ccbench.benchmarks.replay.matching import ONE_WAY, MatchedCalls
from ccbench.benchmarks.replay.topics import (
    CHECKPOINT,
    HEAVY_STAGE,
    INTERMITTENT_RANK,
    LATE_CALLS,
    MOVING_STRAGGLER,
    STRAGGLER,
)
from ccbench.benchmarks.replay.traces.rank_trace import UNKNOWN, Array
from ccbench.core.statement import Statement
from ccbench.core.text import figure, ranks_named, some
from ccbench.verdict.cuts import components

LEAST_LEAD = 0.15  # the others must wait for a rank for this share of a step's time
_STEADY = 0.8  # and in this share of the steps, they must wait for at least half as long
_FEWEST_STEPS = 3


def _ms(time_us: float) -> str:
    return f"{figure(time_us / 1e3, 3)} ms"


def _named(matched: MatchedCalls, lines: Array) -> tuple[tuple[int, ...], tuple[str, ...], str]:
    """The ranks of these lines, their hosts, and both in words."""
    ranks = tuple(np.unique(matched.rank)[lines].tolist())
    hosts = matched.job.hosts_of(ranks)
    return ranks, hosts, ranks_named(ranks) + (f" on {some(hosts)}" if hosts else "")


def _stages(matched: MatchedCalls) -> Array:
    """A label for each rank. Ranks with the same work have the same label: all ranks, or those of one pipeline stage.

    Sends and recvs join the ranks of a pipeline. Groups that have at most one rank of each pipeline join a stage.
    """
    ranks = np.unique(matched.rank).tolist()
    pairs = {(min(c.members), max(c.members)) for c in matched.channels if c.is_pair}
    pipelines = components(pairs)
    is_one_ring = len(pipelines) == 1 and min(Counter(rank for pair in pairs for rank in pair).values()) > 1
    if not pairs or is_one_ring:
        return np.zeros(len(ranks), int)
    pipeline_of = {rank: min(own) for own in pipelines for rank in own}
    groups = (channel.members for channel in matched.channels if not channel.is_pair)
    across = (group for group in groups if len({pipeline_of.get(rank, rank) for rank in group}) == len(group))
    stages = components((group[0], rank) for group in across for rank in group[1:])
    stage_of = {rank: min(own) for own in stages for rank in own}
    return np.array([stage_of.get(rank, rank) for rank in ranks])


def _lead_us(busy_us: Array, awaited_us: Array, stages: Array, skip_busiest: bool = False) -> Array:
    """How long each rank is waited for in each step, against the busiest rank of its stage.

    With `skip_busiest` it is against the second busiest, if the stage has three ranks or more. Then one idle rank
    cannot make all the others look like stragglers.
    """
    lead_us = np.zeros_like(busy_us)
    for stage in np.unique(stages):
        in_stage = stages == stage
        place = -2 if skip_busiest and in_stage.sum() > 2 else -1
        lead_us[in_stage] = np.sort(busy_us[in_stage], axis=0)[place] - busy_us[in_stage]
    return np.asarray(np.minimum(lead_us, awaited_us))


def _is_steady(lead_us: Array, least_us: float) -> Array:
    """For each rank, whether it is waited for in nearly every step."""
    mostly = (lead_us >= least_us / 2).mean(axis=1) >= _STEADY
    return np.asarray((np.median(lead_us, axis=1) >= least_us) & mostly & (lead_us.shape[1] >= _FEWEST_STEPS))


def waits_for_ranks(matched: MatchedCalls, busy_us: Array, awaited_us: Array, step_us: float) -> Iterator[JobSign]:
    """At most one sign: the first explanation that fits."""
    stages, least_us = _stages(matched), LEAST_LEAD * step_us

    def how_long(lead_us: Array) -> str:
        return f"about {_ms(lead_us.mean(axis=1).max())} in each step of {_ms(step_us)}"

    confirmed_us = _lead_us(busy_us, awaited_us, stages, skip_busiest=True)
    if (steady := _is_steady(confirmed_us, least_us)).any():
        ranks, hosts, who = _named(matched, steady)
        seen = f"{who} {'is a straggler' if len(ranks) == 1 else 'are stragglers'}"
        advice = "look at its compute, data loading and CPU, not at the network"
        said = Statement(seen, f"the others wait {how_long(confirmed_us[steady])}", advice)
        yield JobSign.of(STRAGGLER, said, ranks, hosts)
        return
    unconfirmed_us = _lead_us(busy_us, awaited_us, stages)
    if (steady := _is_steady(unconfirmed_us, least_us)).any():
        ranks, _, who = _named(matched, steady)
        advice = "check whether that one rank has less work; if not, these are slow"
        said = Statement(f"one rank waits for {who}", f"it waits {how_long(unconfirmed_us[steady])}", advice)
        yield JobSign.of(STRAGGLER, said, ranks, is_sure=False)
        return
    if sign := _in_some_steps(matched, confirmed_us, least_us):
        yield sign
        return
    across_stages_us = _lead_us(busy_us, awaited_us, np.zeros_like(stages))
    if (heavy := _is_steady(across_stages_us, least_us)).any():
        yield _heavy_stage(matched, heavy, stages, f"the others wait {how_long(across_stages_us[heavy])}")


def _heavy_stage(matched: MatchedCalls, heavy: Array, stages: Array, evidence: str) -> JobSign:
    """A slow GPU looks like a stage with more work. Only equally slow copies of it, on several hosts, rule that out."""
    ranks, hosts, who = _named(matched, heavy)
    has_copies = len(np.unique(stages[heavy])) < heavy.sum()
    is_one_host_of_several = len(hosts) == 1 and len(matched.job.hosts_of(sorted(matched.present))) != 1
    if has_copies and not is_one_host_of_several:
        said = Statement(f"the pipeline stage of {who} has more work", evidence, "split the model more evenly")
        return JobSign.of(HEAVY_STAGE, said, ranks)
    seen = f"the pipeline stage of {who} has more work, or a slow device"
    said = Statement(seen, evidence, "to tell which, give that stage to another host")
    return JobSign.of(HEAVY_STAGE, said, ranks, is_sure=False)


def _in_some_steps(matched: MatchedCalls, lead_us: Array, least_us: float) -> JobSign | None:
    """The others wait in some steps only, or each time for another rank."""
    longest_us, steps = lead_us.max(axis=0), lead_us.shape[1]
    is_long = longest_us >= 2 * least_us
    in_most_steps = (longest_us >= least_us).mean() >= _STEADY and steps >= _FEWEST_STEPS
    costs_much = is_long.any() and longest_us[is_long].sum() >= least_us * steps / 2
    if not (in_most_steps or costs_much):
        return None
    waited_in = longest_us >= (least_us if in_most_steps else np.median(longest_us[is_long]) / 2)  # by step
    is_last = (lead_us >= longest_us / 2) & waited_in  # by rank and step
    always_last = is_last.sum(axis=1) >= _STEADY * waited_in.sum()  # by rank
    longest = _ms(longest_us.max())
    evidence = f"in {waited_in.sum()} of {steps} steps, for up to {longest}"
    if not always_last.any():
        _, _, who = _named(matched, is_last.any(axis=1))
        advice = "look at what all hosts do in turn: data loading, garbage collection"
        said = Statement("the others wait for a different rank from step to step", f"{who}, {evidence}", advice)
        return JobSign.of(MOVING_STRAGGLER, said, is_sure=False)
    ranks, _, who = _named(matched, always_last)
    if ranks[0] == 0 and (period := _period(np.flatnonzero(waited_in), steps)):
        seen = f"the others wait for {who} at regular steps, as for a checkpoint"
        return JobSign.of(CHECKPOINT, Statement(seen, f"every {period} steps, for up to {longest}"), ranks)
    said = Statement(f"the others wait for {who} at times", evidence, "record more steps, to see whether it recurs")
    return JobSign.of(INTERMITTENT_RANK, said, ranks, is_sure=False)


def _period(marked: Array, steps: int) -> int:
    """The distance between the marked steps, if it is the same all through the recording; else 0."""
    gaps = np.unique(np.diff(marked))
    if len(gaps) != 1 or gaps[0] < 2:
        return 0
    before_first, after_last = marked[0], steps - 1 - marked[-1]
    return int(gaps[0]) if max(before_first, after_last) < gaps[0] else 0


def late_calls(matched: MatchedCalls, step: Array, period_us: float) -> Iterator[JobSign]:
    """Without durations, the files only show who makes a collective last, and that may be a clock's error."""
    issued_us, ranks = matched.records["issued_us"], np.unique(matched.rank)
    collective = ~np.isin(matched.signature["test"], ONE_WAY) & (step != UNKNOWN)
    kept = collective[matched.call]
    latest_us = np.zeros((len(ranks), step.max() + 1))
    places = np.searchsorted(ranks, matched.rank[kept]), step[matched.call[kept]]
    np.maximum.at(latest_us, places, (issued_us - matched.least(issued_us)[matched.call])[kept])
    # It is measured from the second earliest rank, since one clock may be ahead.
    lead_us = latest_us - np.sort(latest_us, axis=0)[min(1, len(ranks) - 2)]
    late = (lead_us >= 2 * LEAST_LEAD * period_us).mean(axis=1) >= _STEADY
    if late.any() and lead_us.shape[1] >= _FEWEST_STEPS:
        late_ranks, _, who = _named(matched, late)
        said = Statement(
            f"calls come late from {who}: a straggler, a slow link or a wrong clock",
            f"by the hosts' clocks, up to {_ms(float(np.median(lead_us[late])))} in each step of {_ms(period_us)}",
            RECORD_DURATIONS,
        )
        yield JobSign.of(LATE_CALLS, said, late_ranks, is_sure=False)
