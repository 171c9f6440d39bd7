"""The awkward count that a row also checks, and whether wrong data follows the count.

Libraries divide a buffer among threads and channels, and their bugs lie in the remainders, which no power of two has.
So a row of 1024 elements also checks an odd count between 640 and 896.

If a row finds wrong data, it repeats its awkward counts in turn with a round one. A count that is wrong each time,
while the round one never is, shows a bug of the library, because hardware cannot tell the two apart.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

# The names of the two phases, as the progress shows them.
AWKWARD = "checking an awkward count"
CONFIRMING_COUNTS = "checking whether wrong data follows the count"
REPEATS = 3
_ROUND_TO = 1024  # elements


def awkward_count(count: int) -> int:
    """An odd count, from 5/8 to 7/8 of `count`; 0 if there is none. The seed makes the remainders vary by size."""
    if count < 4:
        return count // 2
    return random.Random(count).randint(5 * count // 8, 7 * count // 8 - 1) | 1


def round_count(count: int) -> int:
    """`count`, rounded down to a multiple of 1024 or, below that, to a power of two: 2048 for 3001, 64 for 100."""
    power_of_two: int = 2 ** max(0, count.bit_length() - 1)
    return count - count % min(_ROUND_TO, power_of_two)


@dataclass
class CountsTried:
    """What one rank found at each count that it tried."""

    round_count: int
    own_count: int  # the count that the row timed
    own_was_wrong: bool = False  # in any of the row's checks
    times_wrong: dict[int, int] = field(default_factory=dict)  # by count: in how many of the REPEATS


def count_that_is_always_wrong(ranks: Sequence[CountsTried | None]) -> int | None:
    """The largest such count. None if the round count was wrong too, or if the wrong data comes and goes."""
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
