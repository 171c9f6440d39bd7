"""Faults for `ccbench overlap`; see faults.py."""

import time
from dataclasses import replace

from tests.support import faults


def _rewrite_pipelines(rewrite):
    from ccbench.benchmarks.overlap.patterns import AllGatherGemm, GemmReduceScatter

    for pattern in (AllGatherGemm, GemmReduceScatter):
        pattern.pipelined = lambda self, chunks, real=pattern.pipelined: rewrite(real(self, chunks))


def _late(step, seconds):
    def call():
        time.sleep(seconds)
        return step.call()

    return replace(step, call=call)


def skip_wait(rank, lane, which, lag_s="0"):
    """One of the lane's steps that wait for another does not. That other starts late, so the race is lost."""

    def rewrite(steps):
        index = [i for i, step in enumerate(steps) if step.lane == lane and step.after is not None][int(which)]
        awaited = steps[index].after
        steps[awaited], steps[index] = _late(steps[awaited], float(lag_s)), replace(steps[index], after=None)
        return steps

    if faults.is_rank(rank):
        _rewrite_pipelines(rewrite)


def lag(rank, lane, seconds):
    """No fault in the data: every step of that lane starts late."""
    if faults.is_rank(rank):
        _rewrite_pipelines(lambda steps: [_late(s, float(seconds)) if s.lane == lane else s for s in steps])


def drop_last_gemm(rank):
    def rewrite(steps):
        index = max(i for i, step in enumerate(steps) if step.ends == "compute")
        steps[index] = replace(steps[index], call=lambda: None)
        return steps

    if faults.is_rank(rank):
        _rewrite_pipelines(rewrite)


def spoil(rank, operation, only_call=None):
    """Moves one element of what the operation delivers, in each call or in only one of the timed ones."""
    from ccbench.core.communicator import complete

    timed = []

    def wrap(name, launch, *arguments):
        if name != operation or not faults.is_rank(rank):
            return launch
        received = arguments[1][0][1] if name == "exchange" else arguments[1]

        def spoilt():
            complete(launch)
            timed.extend([name] * (faults.phase() == "timing"))
            if only_call is None or len(timed) == int(only_call):
                received.view(-1)[0] += 8

        return spoilt

    faults.wrap_launches(wrap)


def punish_chunks_but(chunks, seconds):
    """With two ranks, any other number of chunks is slow."""

    def rewrite(steps):
        if sum(step.lane == "comm" for step in steps) != int(chunks):
            steps[0] = _late(steps[0], float(seconds))
        return steps

    _rewrite_pipelines(rewrite)
