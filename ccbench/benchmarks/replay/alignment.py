"""Lines up the members' calls in NCCL logs that begin at different calls, as `tail` or a rotated file leaves them.

A line's opCount counts its communicator's launches on that rank. It is the same on all members unless some of them made
sends or recvs there, and it stays at 0 where NCCL uses no proxy. Without it, only the calls themselves can be matched.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ccbench.benchmarks.replay.traces.flight_recorder import CALLS_A_NUMBER
from ccbench.benchmarks.replay.traces.rank_trace import Array

MOST_SHIFTS = 4096  # this many offsets are tried to line up two ranks' calls


class Alignment(NamedTuple):
    places: list[Array]  # for each member, a number for each of its calls; the same call has the same number on all
    is_guess: bool  # calls that differ at one place may not be the same call


def by_op_count(op_counts: Sequence[Array], keys: Sequence[Array]) -> Alignment | None:
    """Lines the calls up by opCount. `keys` are equal for calls of the same collective and size.

    Returns None unless each member's opCounts rise in steps of 0 (within a batch) or 1.
    """
    if not all(own[-1] > 0 and np.isin(np.diff(own), (0, 1)).all() for own in op_counts):
        return None
    if all(own[0] == own[-1] for own in op_counts):
        return None
    places = []
    for own in op_counts:
        within_launch = np.arange(len(own)) - np.searchsorted(own, own)
        first_launch = own == own[0]  # the cut may have taken this batch's first calls, so they are counted back
        within_launch[first_launch] += max((other == own[0]).sum() for other in op_counts) - first_launch.sum()
        places.append(own * CALLS_A_NUMBER + within_launch)
    longest = max(range(len(keys)), key=lambda member: len(keys[member]))
    others = zip(places, keys, strict=True)
    return Alignment(places, any(_may_be_offset(places[longest], keys[longest], *other) for other in others))


def _may_be_offset(places: Array, keys: Array, other_places: Array, other_keys: Array) -> bool:
    """Whether two members may only seem to differ, because sends before the cut set their opCounts apart.

    If so, each one's calls up to the first difference are also found elsewhere in the other's log. For example, both
    repeat A B C, and at opCounts 7 and 8 one has A B and the other B C.
    """
    _, own, other = np.intersect1d(places, other_places, return_indices=True)
    if not len(differences := np.flatnonzero(keys[own] != other_keys[other])):
        return False
    stop = differences[0] + 1
    return keys[own[:stop]].tobytes() in other_keys.tobytes() and other_keys[other[:stop]].tobytes() in keys.tobytes()


def by_content(keys: Sequence[Array]) -> Alignment:
    longest = max(keys, key=len)
    return Alignment([_best_shift(longest, own) + np.arange(len(own)) for own in keys], is_guess=True)


def _best_shift(longest: Array, own: Array) -> int:
    """The offset in `longest` at which most calls agree. In a tie, it is the one at which fewest differ."""
    if np.array_equal(longest[: len(own)], own):
        return 0
    shifts = np.arange(1 - len(own), len(longest))
    overlaps = np.minimum(len(longest), shifts + len(own)) - np.maximum(0, shifts)
    best_shift, best_score = 0, (-1, 0)
    for at in np.lexsort((-shifts, -overlaps))[:MOST_SHIFTS].tolist():  # tails tend to end together
        shift, overlap = int(shifts[at]), int(overlaps[at])
        if (overlap, 0) <= best_score:
            break
        agreeing = np.count_nonzero(longest[max(0, shift) :][:overlap] == own[max(0, -shift) :][:overlap])
        differing = overlap - int(agreeing)
        if (score := (int(agreeing), -differing)) > best_score:
            best_shift, best_score = shift, score
    return best_shift
