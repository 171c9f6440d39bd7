"""The variables and the rules file of Open MPI's component `coll tuned`."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

PREFIX = "OMPI_MCA_"
DYNAMIC_RULES = f"{PREFIX}coll_tuned_use_dynamic_rules"  # without it, the others do nothing
RULES_FILE = f"{PREFIX}coll_tuned_dynamic_rules_filename"
OWN_CHOICE = "ignore"  # algorithm 0
SIZELESS = "all_to_allv"  # its ranks' sizes differ, so Open MPI looks its rule up with size 0
ONE_RULE = f"Open MPI uses one rule for {SIZELESS}, whatever its size"
_FANOUT = 4  # that a forced algorithm has by default


class TunedCollective(NamedTuple):
    name: str
    number: int  # in a rules file

    @property
    def variable(self) -> str:
        return f"{PREFIX}coll_tuned_{self.name}_algorithm"


COLLECTIVES = {
    "all_gather": TunedCollective("allgather", 0),
    "all_reduce": TunedCollective("allreduce", 2),
    "all_to_all": TunedCollective("alltoall", 3),
    "all_to_allv": TunedCollective("alltoallv", 4),
    "barrier": TunedCollective("barrier", 6),
    "broadcast": TunedCollective("bcast", 7),
    "gather": TunedCollective("gather", 9),
    "reduce": TunedCollective("reduce", 11),
    "reduce_scatter": TunedCollective("reduce_scatter_block", 13),
    "scatter": TunedCollective("scatter", 15),
}


def is_of_algorithm(name: str) -> bool:
    """An algorithm, or its segment size or fan-out. Each new communicator reads these, so MPI need not start again."""
    return bool(re.fullmatch(rf"{PREFIX}coll_tuned_\w+_algorithm(_\w+)?", name))


def with_dynamic_rules(variables: Mapping[str, str]) -> dict[str, str]:
    needed = any(value and is_of_algorithm(name) for name, value in variables.items())
    return {**({DYNAMIC_RULES: "1"} if needed else {}), **variables}


def rules_lines(algorithms: Mapping[str, Sequence[tuple[int, int]]], nranks: int) -> Iterator[str]:
    """`algorithms` has each test's (size, number of the algorithm), by ascending size.

    The rules apply to communicators of `nranks` ranks. Others keep algorithm 0, which is Open MPI's own choice.
    """
    yield f"{len(algorithms)} # collectives"
    for test in sorted(algorithms, key=lambda test: COLLECTIVES[test].number):
        sizes, numbers = zip(*algorithms[test], strict=True)
        starts = [0, *(math.isqrt(size * larger) + 1 for size, larger in pairwise(sizes))]
        rules = [next(same) for _, same in groupby(zip(starts, numbers, strict=True), lambda rule: rule[1])]
        yield f"{COLLECTIVES[test].number} # {COLLECTIVES[test].name}"
        yield "3 # sizes of communicator"
        for ranks, own in ((1, [(0, 0)]), (nranks, rules), (nranks + 1, [(0, 0)])):
            yield f"{ranks} # ranks and more"
            yield f"{len(own)} # rules: from bytes, algorithm, fan-out, segment size"
            yield from (f"{start} {number} {_FANOUT} 0" for start, number in own)
