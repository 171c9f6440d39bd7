"""The awkward count that a row also checks, and whether wrong data follows the count.

Libraries divide a buffer among threads and channels, and their bugs lie in the remainders, which no power of two has.
Where a row finds wrong data, it repeats its awkward counts in turn with a round one. A count that is wrong each time
beside a round one that never is shows a bug of the library: hardware cannot tell the two apart.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

AWKWARD = "checking an awkward count"  # the phases
CONFIRMING_COUNTS = "checking whether wrong data follows the count"
REPEATS = 3
_ROUND_TO = 1024  # elements


def awkward_count(count: int) -> int:
    """An odd one, from 5/8 to 7/8 of this; 0 where there is none. Each count has its own, so the remainders vary."""
    return random.Random(count).randint(5 * count // 8, 7 * count // 8 - 1) | 1 if count >= 4 else count // 2


def round_count(count: int) -> int:
    """This one, where it is round; else the next below."""
    return count - count % min(_ROUND_TO, 2 ** max(0, count.bit_length() - 1))


@dataclass
class CountsTried:
    """What one rank found."""

    round_count: int
    own_count: int  # the row's
    own_was_wrong: bool = False  # in any of the row's checks
    times_wrong: dict[int, int] = field(default_factory=dict)  # of REPEATS, by count


def count_that_is_always_wrong(ranks: Sequence[CountsTried | None]) -> int | None:
    """None where anything else was wrong too, or where the wrong data comes and goes."""
    tried = [rank for rank in ranks if rank]
    if not tried:
        return None
    most_wrong = {count: max(rank.times_wrong.get(count, 0) for rank in tried) for count in tried[0].times_wrong}
    wrong = {count for count, times in most_wrong.items() if times}
    if any(rank.own_was_wrong for rank in tried):
        wrong.add(tried[0].own_count)
    if tried[0].round_count in wrong or any(most_wrong.get(count) != REPEATS for count in wrong):
        return None
    return max(wrong, default=None)
