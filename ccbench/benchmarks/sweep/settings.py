"""Settings of `ccbench run`."""

import math
import re
from dataclasses import dataclass

from ccbench.collectives.definitions import ALIASES, COLLECTIVES, STANDARD_TESTS
from ccbench.core import units
from ccbench.core.dtypes import DTYPE_ALIASES, DTYPES, OPS
from ccbench.settings.load import load_setting
from ccbench.settings.resolve import setting

ALL_HOSTS = "all"
MOST_STEPS = 64


def _names(known: tuple[str, ...], every: tuple[str, ...], aliases: dict[str, str], text: str) -> tuple[str, ...]:
    """Parses a list of `known` names, in which the word `all` stands for `every`."""
    names = units.listed(units.choice([*known, "all"], aliases))(text)
    return tuple(dict.fromkeys(name for word in names for name in (every if word == "all" else [word])))


def _tests(text: str) -> tuple[str, ...]:
    return _names((*COLLECTIVES, "scale_validation"), STANDARD_TESTS, ALIASES, ",".join(text.split()))


def _dtypes(text: str) -> tuple[str, ...]:
    return _names(tuple(DTYPES), tuple(DTYPES), DTYPE_ALIASES, text)


def _ops(text: str) -> tuple[str, ...]:
    return _names(OPS, OPS, {"product": "prod", "mean": "avg"}, text)


def _pairs(text: str) -> tuple[tuple[int, int], ...]:
    ranks = units.listed(units.rank, unique=False)(text)
    if len(ranks) % 2:
        raise ValueError("has an odd number of ranks; write from,to,from,to")
    return tuple(dict.fromkeys(zip(ranks[::2], ranks[1::2], strict=True)))


def _rank_range(text: str) -> range:
    """Such as `0-63`, or a single rank."""
    first = last = text
    if found := re.fullmatch(r"(\d+) *- *(\d+)", text):
        first, last = found.groups()
    if units.rank(first) > units.rank(last):
        raise ValueError(f"runs backwards; write {last}-{first}")
    return range(int(first), int(last) + 1)


def _group(text: str) -> tuple[int, ...]:
    """The ranks in ascending order, each once even where ranges overlap."""
    ranks: list[int] = []
    for span in sorted(units.listed(_rank_range)(text), key=lambda span: span.start):
        first_new = max(span.start, ranks[-1] + 1) if ranks else span.start
        ranks += range(first_new, span.stop)
    return tuple(ranks)


def _host_count(text: str) -> int | str:
    if text.lower() == ALL_HOSTS:
        return ALL_HOSTS
    try:
        return units.rank_count(text)
    except ValueError:
        raise ValueError("is neither a number of hosts nor all; write a list such as 2,4,8,all") from None


def _scale(text: str) -> tuple[int | str, ...]:
    steps = units.listed(_host_count)(text)
    if len(steps) > MOST_STEPS:
        raise ValueError(f"has {len(steps)} steps and the limit is {MOST_STEPS}; double the hosts from step to step")
    return tuple(sorted(steps, key=lambda step: step if isinstance(step, int) else math.inf))


def _split(text: str) -> str:
    if not re.fullmatch(r"node|rail|switch|(mod|div):[1-9]\d{0,8}|(and|or):\d{1,10}", text.lower()):
        raise ValueError("is unknown; write node, rail, switch, mod:N, div:N, and:MASK or or:MASK")
    return text.lower()


def _unless_zero(text: str) -> str:
    return "" if text == "0" else text


def _power_of_two(text: str) -> str:
    return str(2 ** units.whole(1, 62)(text))


@dataclass(frozen=True)
class SweepSettings:
    test: tuple[str, ...] = setting(
        ("all_reduce",),
        _tests,
        f"Collectives to run: {', '.join(STANDARD_TESTS)}, or all.",
        positional=True,
        hccl={"HCCL_TEST": str, "HCCL_DEMO_TEST": str},
    )
    dtype: tuple[str, ...] = setting(
        ("float",),
        _dtypes,
        f"Data types: {', '.join(DTYPES)}, or all.",
        short="-d",
        metavar="LIST",
        hccl={"HCCL_DATA_TYPE": str},
    )
    op: tuple[str, ...] = setting(
        ("sum",),
        _ops,
        f"Reduction operators: {', '.join(OPS)}, or all.",
        short="-o",
        metavar="LIST",
        hccl={"HCCL_REDUCTION_OP": str},
    )
    size: tuple[int, ...] | None = setting(
        None,
        units.listed(units.positive_size),
        "Measure these sizes instead of a range. A size is the larger of a rank's input and output.",
        metavar="LIST",
        hccl={"HCCL_DEMO_TEST_SIZE": str},
        family="sizes",
    )
    min_size: int | None = setting(
        None,
        units.positive_size,
        "Smallest size of the range.",
        short="-b",
        metavar="SIZE",
        shown_default="8",
        hccl={"HCCL_SIZE_RANGE_MIN": _unless_zero},
        family="sizes",
    )
    max_size: int | None = setting(
        None,
        units.positive_size,
        "Largest size of the range.",
        short="-e",
        metavar="SIZE",
        shown_default="1G, or 16M on CPU",
        hccl={"HCCL_SIZE_RANGE_MAX": _unless_zero},
        family="sizes",
    )
    factor: float | None = setting(
        None,
        units.number(above=1),
        "Multiply the size by this from row to row.",
        short="-f",
        metavar="X",
        shown_default="2",
        hccl={"HCCL_SIZE_RANGE_INC": _power_of_two},
        family="growth",
    )
    step: int | None = setting(
        None, units.positive_size, "Add this to the size from row to row.", short="-i", metavar="SIZE", family="growth"
    )
    iters: int | None = setting(
        None,
        units.whole(1),
        "Timed operations for each row.",
        short="-n",
        metavar="N",
        shown_default="adaptive",
        hccl={"HCCL_DEMO_TEST_LOOP": str},
    )
    warmup: int | None = setting(
        None, units.whole(0), "Untimed operations before each row.", short="-w", metavar="N", shown_default="adaptive"
    )
    root: int = setting(
        0,
        units.rank,
        "Root of broadcast, reduce, gather and scatter.",
        metavar="RANK",
        own_variable="CCBENCH_ROOT_RANK",
        hccl={"HCCL_DEMO_TEST_ROOT": str},
    )
    check: bool = setting(True, units.boolean, "Check the data.", hccl={"HCCL_DEMO_CHECK_CORRECTNESS": str})
    measure: str = setting(
        "bw",
        units.choice(["bw", "latency"], {"bandwidth": "bw"}),
        "bw times operations back to back; latency times each one alone, after a barrier.",
        metavar="bw|latency",
        hccl={"HCCL_DEMO_MEASURE": str},
    )
    placement: str | None = setting(
        None,
        units.choice(["in", "out", "both"]),
        "Run in place (one buffer is input and output), out of place, or both.",
        metavar="in|out|both",
        shown_default="out where the backend has it",
    )
    ranks_time: str = setting(
        "max",
        units.choice(["max", "mean", "min", "rank0"]),
        "Which time is reported: the slowest rank's, the mean, the fastest rank's or rank 0's.",
        metavar="max|mean|min|rank0",
    )
    graph: int = setting(
        0, units.whole(0, 10**6), "Capture each block in a CUDA graph and replay it N times.", metavar="N"
    )
    register: str | None = setting(
        None,
        units.choice(["local", "symmetric"]),
        "Register the buffers with NCCL, or make them symmetric windows. Needs --backend nccl-direct.",
        metavar="local|symmetric",
    )
    same_buffers: bool = setting(
        False,
        units.boolean,
        "Reuse one set of buffers, which may stay in the cache, instead of rotating through many.",
        hccl={"HCCL_DEMO_SAME_BUFFERS": str},
    )
    pairs: tuple[tuple[int, int], ...] | None = setting(
        None,
        _pairs,
        "Who sends to whom in send_recv: from,to,from,to.",
        metavar="LIST",
        shown_default="a ring",
        hccl={"HCCL_RANKS_LIST": str},
    )
    group: tuple[int, ...] | None = setting(
        None,
        _group,
        "The ranks that take part, such as 0-63,128.",
        metavar="LIST",
        shown_default="all",
        hccl={"HCCL_DEMO_CUSTOM_COMM": str},
    )
    split: str | None = setting(
        None,
        _split,
        "Run groups of ranks at once, with a row for each: node, rail, switch, mod:N, div:N, and:MASK or or:MASK.",
        metavar="RULE",
    )
    topology: str | None = setting(
        None,
        str,
        "Which hosts share a leaf switch, for --split switch; in any format that `ccbench fabric` reads.",
        metavar="FILE",
        shown_default="Slurm's variables",
        per_rank=True,
    )
    scale: tuple[int | str, ...] | None = setting(
        None, _scale, "Repeat the sweep on a growing number of hosts, such as 2,4,8,all.", metavar="LIST"
    )
    duration: float | None = setting(
        None, units.seconds, "Soak: repeat the sweep for this long, such as 8h.", metavar="TIME"
    )
    load: str | None = load_setting()
    data_csv: str | None = setting(
        None,
        str,
        "Write each rank's input and output into this folder, with hccl_demo's data pattern.",
        metavar="DIR",
        hccl={"HCCL_DEMO_DATA_CSV": str},
        per_rank=True,
    )


@dataclass(frozen=True)
class ExplainSettings:
    explain: bool = setting(
        False, units.boolean, "Add each row's algorithm, protocol and channels, from NCCL's log of an untimed pass."
    )
