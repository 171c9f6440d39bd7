"""What to try on NCCL, whether its log shows that it obeyed, and its example tuner's CSV."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby, pairwise

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.tune.variants import Variant

BACKENDS = ("nccl", "rccl", "nccl-direct")
ALGORITHM, PROTOCOL, FEWEST_CHANNELS, MOST_CHANNELS = VARIABLES = (
    "NCCL_ALGO",
    "NCCL_PROTO",
    "NCCL_MIN_NCHANNELS",
    "NCCL_MAX_NCHANNELS",
)
COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")  # that have an algorithm
OWN_CHOICE = Variant(tuple((name, "") for name in VARIABLES))
_PROTOCOLS = ("LL", "LL128", "Simple")
_CHANNELS = (4, 8, 16, 32)
_BESIDES_RING = {"Tree": COLLECTIVES[:1], "NVLS": COLLECTIVES[:3]}
_BETWEEN_HOSTS = {"NVLSTree": COLLECTIVES[:1], "CollnetDirect": COLLECTIVES[:3], "PAT": COLLECTIVES[1:3]}
_EVERY_SIZE = 2**63 - 1


def _bare(name: str) -> str:
    """NCCL spells NVLSTree in its variable and NVLS_TREE in its log."""
    return name.strip().replace("_", "").lower()


def default_variants(tests: Collection[str], version: tuple[int, ...], nhosts: int) -> list[Variant]:
    """Each variant sets or unsets all four variables. The first unsets them all, which leaves everything to NCCL."""
    choices: list[dict[str, str]] = [{}]
    if set(tests) & set(COLLECTIVES):
        choices += [{PROTOCOL: protocol} for protocol in _PROTOCOLS]
    algorithms = {"Ring": COLLECTIVES, **_BESIDES_RING, **(_BETWEEN_HOSTS if nhosts > 1 else {})}
    for name, collectives in algorithms.items():
        if own := [test for test in tests if test in collectives]:
            # From 2.24 a collective that lacks the algorithm fails, in the user's job too. So name the collectives.
            named = name != "Ring" and version >= (2, 24)
            value = ";".join(f"{_bare(test)}:{name}" for test in own) if named else name
            choices.append({ALGORITHM: value})
            if name in ("Ring", "Tree") and "all_reduce" in tests:  # else all protocols were just tried on the ring
                choices += [{ALGORITHM: value, PROTOCOL: protocol} for protocol in _PROTOCOLS]
    choices += [{FEWEST_CHANNELS: str(count), MOST_CHANNELS: str(count)} for count in _CHANNELS]
    return [Variant(tuple((name, choice.get(name, "")) for name in VARIABLES)) for choice in choices]


def _allows(value: str, test: str, chosen: str) -> bool:
    """Whether a variable's value allows what NCCL chose. The last entry that concerns the collective decides.

    `ring;allreduce:^tree,nvls` allows all_reduce anything but tree and nvls, and other collectives only ring.
    """
    allowed = True
    for entry in filter(None, value.split(";")):
        collective, _, names = entry.rpartition(":")
        if _bare(collective) in ("", _bare(test)):
            listed = _bare(chosen) in map(_bare, names.strip().removeprefix("^").split(","))
            allowed = listed != names.strip().startswith("^")
    return allowed


def disobedience(variables: Mapping[str, str], ran: SweepRow) -> str:
    """What in a call's logged choice contradicts the variables. A small call may have fewer channels."""
    for name, chosen in ((ALGORITHM, ran.algorithm), (PROTOCOL, ran.protocol)):
        if not _allows(variables.get(name, ""), ran.test, chosen):
            return f"NCCL ignored {name}: it ran {ran.description} with {chosen}"
    if (most := variables.get(MOST_CHANNELS, "")).isdecimal() and (ran.channels or 0) > int(most) > 0:
        return f"NCCL ignored {MOST_CHANNELS}: it ran {ran.description} on {ran.channels} channels"
    return ""


def tuner_lines(winners: Sequence[SweepRow], survey: Sequence[SweepRow]) -> Iterator[str]:
    """The example tuner gives one channel to a call that no line matches, and to a line that leaves them open.

    So every size of every collective gets a line with its channels. Outside the tuned sizes it repeats what the
    `survey` saw NCCL choose. Raises ValueError where the log has not told enough.
    """
    yield "# collective,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks"
    for test in COLLECTIVES:
        tuned = {row.size_bytes or 0: row for row in winners if row.test == test}
        seen = {row.size_bytes or 0: row for row in survey if row.test == test}
        rows = {size: row for size, row in seen.items() if not tuned or not min(tuned) <= size <= max(tuned)} | tuned
        if not seen or not all(row.channels and row.algorithm != "SYMMETRIC" for row in rows.values()):
            raise ValueError(f"NCCL's log gives no algorithm and channels for {test}, as it does from 2.24")
        sizes = sorted(rows)
        # A choice reaches to the geometric mean with the next size: one made at 1K and another at 4K meet at 2K.
        ends = [*(math.isqrt(size * larger) for size, larger in pairwise(sizes)), _EVERY_SIZE]
        choices = (f"{rows[size].algorithm},{rows[size].protocol},{rows[size].channels}".lower() for size in sizes)
        start = 0
        for choice, same in groupby(zip(choices, ends, strict=True), lambda pair: pair[0]):
            end = max(end for _, end in same)
            yield f"{_bare(test)},{start},{end},{choice},-1,-1"
            start = end + 1
        # The tuner skips a line whose algorithm a communicator lacks.
        yield f"{_bare(test)},0,{_EVERY_SIZE},ring,simple,{max(row.channels or 1 for row in rows.values())},-1,-1"
