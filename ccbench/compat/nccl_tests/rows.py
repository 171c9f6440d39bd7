"""From what nccl-tests printed to our rows. Most logs do not name their collective: infer only what they prove."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.collectives.definitions import ALIASES, COLLECTIVES
from ccbench.compat.imported import ImportedRun, Supplied, element_bytes, ranks_with_factor
from ccbench.results.records import Status

_TESTS = [name for name in COLLECTIVES if name != "barrier"]
_ERROR_LIMITS = {"half": 1e-2, "bfloat16": 1e-2, "float": 1e-5, "double": 1e-12}  # for each rank, in old logs
_FEW_DIGITS_GBps = 0.1  # below this, two decimals leave one digit


class Figures(NamedTuple):
    """One placement of one printed row."""

    size: int
    elements: int
    dtype: str
    op: str
    root: int
    placement: str
    time_us: float | None  # None where the column holds the CPU's time
    algbw: float
    busbw: float
    wrong: float | None  # a count or, in old logs, the largest error
    p99_us: float | None = None


@dataclass
class Printed:
    """All that one run of the tool printed."""

    table: ImportedRun
    named: str = ""  # the program's name, if the tool printed it
    commands: set[str] = field(default_factory=set)  # tests that were mentioned above it
    groups: dict[int, int] = field(default_factory=dict)  # of each rank, under NCCL_TESTS_SPLIT
    figures: list[Figures] = field(default_factory=list)
    counts_wrong: bool = True  # False for old logs, which print the largest error instead
    failures: int | None = None  # the footer's count


def test_of_program(program: str) -> str:
    return ALIASES.get(program.lower().split("_perf")[0].replace("_", ""), "")


def finish(printed: Printed, supplied: Supplied) -> ImportedRun:
    """Works out the test and the number of ranks, and makes the rows."""
    table, figures = printed.table, [f for f in printed.figures if f.size]
    listed = _listed_ranks(printed)
    if not figures:
        table.nranks = listed
        return table
    fitting = _fitting(figures, listed)
    test = _test(printed, figures, fitting, supplied)
    possible = [fitting[test]] if test in fitting else list(fitting.values())
    is_proven = possible and all(len(counts) == 1 and counts == possible[0] for counts in possible)
    proven = possible[0][0] if is_proven else None
    if listed and possible and not any(listed in counts for counts in possible):
        table.warn(f"the log lists {listed} ranks, which its figures contradict")
        listed = None
    table.settle_nranks(proven or listed, supplied, possible[0] if len(possible) == 1 else None)
    verdicts = _verdicts(printed, figures)
    hosts = ",".join(dict.fromkeys(rank.host for rank in table.ranks))
    # Under a split, the one figure is a mean over groups: it stands neither for all ranks nor for any one group.
    group = "split" if len(set(printed.groups.values())) > 1 else "all"
    table.rows = [_row(f, table, test, group, hosts, *verdict) for f, verdict in zip(figures, verdicts, strict=True)]
    return table


def _listed_ranks(printed: Printed) -> int | None:
    table = printed.table
    if (jobs := sum(rank.rank == 0 for rank in table.ranks)) > 1 and len({r.pid for r in table.ranks}) > 1:
        table.warn(f"rank 0 is listed {jobs} times: separate jobs ran, as when nccl-tests is built without MPI")
    if len(sizes := Counter(printed.groups.values())) > 1:
        return next(iter(sizes.values()))
    return max((rank.rank + 1 for rank in table.ranks), default=None)


def _shares(figures: list[Figures]) -> int:
    """Into how many shares the size is divided: the rank count, or 1."""
    largest = max(figures, key=lambda f: f.size)
    share = largest.elements * (element_bytes(largest.dtype) or 0)
    return largest.size // share if share and largest.size % share == 0 else 1


def _fitting(figures: list[Figures], listed: int | None) -> dict[str, range]:
    """The tests that the arithmetic allows, each with the rank counts at which it does.

    A size of 8 times the count's bytes means a test that divides its buffer, on 8 ranks. Otherwise busBW / algBW
    tells: 1.75 can only be all_reduce on 8 ranks, while 1.0 fits broadcast and reduce on any number.
    """
    tests = [test for test in _TESTS if COLLECTIVES[test].rooted == (figures[0].root >= 0)]
    if (shares := _shares(figures)) > 1:
        return {test: range(shares, shares + 1) for test in tests if COLLECTIVES[test].divides}
    # The row with the most digits gives the tightest bounds on the ratio. The slack is the rounding of the print.
    best = max(figures, key=lambda f: (f.algbw if f.algbw < 1e4 else 0, f.size))
    slack = 0.0051 if max(best.algbw, best.busbw) < 1000 else 0.51
    least, most = (best.busbw - slack) / (best.algbw + slack), (best.busbw + slack) / max(best.algbw - slack, 1e-9)
    fitting = {}
    for test in tests:
        counts = ranks_with_factor(test, least, most)
        if COLLECTIVES[test].divides:  # the size is a single share, so such a test can only have had one rank
            counts = counts[:1] if 1 in counts else range(0)
        if counts:
            fitting[test] = counts
    return {test: counts for test, counts in fitting.items() if listed and listed in counts} or fitting


def _likely(test: str, figures: list[Figures]) -> bool:
    """Whether the test prints its operator and checks its placements as this table does."""
    collective, best = COLLECTIVES[test], max(figures, key=lambda f: f.algbw)
    if test != "send_recv" and collective.reduces != (best.op not in ("", "none")):
        return False
    if test == "hypercube" and best.algbw != best.busbw:
        return False
    checked = {f.placement for f in figures if f.wrong is not None}
    if "in" in checked:
        return collective.has_in_place
    return not (checked and collective.has_in_place and any(f.placement == "in" for f in figures))


def _test(printed: Printed, figures: list[Figures], fitting: dict[str, range], supplied: Supplied) -> str:
    """The test's name: from the log if it proves one, else from --test. It warns and returns "" if neither does."""
    likely = [test for test in fitting if _likely(test, figures)]
    echoed = [test for test in likely if printed.commands == {test}]
    if printed.named or len(likely) == 1 or (echoed and not supplied.test):
        test = test_of_program(printed.named) or printed.named or (echoed or likely)[0]
        if supplied.test not in (None, test):
            printed.table.warn(f"the log shows {test}, so --test {supplied.test} does not apply")
        return test
    if supplied.test in (likely or fitting or _TESTS):
        return str(supplied.test)
    problem = f"the table cannot be {supplied.test}" if supplied.test else "the log does not name its test"
    printed.table.warn(f"{problem}; give --test {' or '.join(likely)}".rstrip())
    return ""


def _verdicts(printed: Printed, figures: list[Figures]) -> list[tuple[Status, int | None, str]]:
    other_ranks = max((printed.table.nranks or 2) - 1, 1)

    def verdict(f: Figures) -> tuple[Status, int | None, str]:
        if f.wrong is None:
            return "unchecked", None, ""
        if printed.counts_wrong:
            return ("wrong", int(min(f.wrong, 2**62)), "") if f.wrong else ("ok", 0, "")
        # The error is printed to one digit, so the tool's own footer goes first.
        if f.wrong == float("inf") or (printed.failures != 0 and f.wrong > _ERROR_LIMITS.get(f.dtype, 0) * other_ranks):
            return "wrong", None, f"the largest error is {f.wrong:g}"
        return "ok", 0, ""

    verdicts = [verdict(f) for f in figures]
    if printed.failures and all(status != "wrong" for status, _, _ in verdicts):
        return [("wrong", None, f"the footer counts {printed.failures} failures and does not say where")] * len(figures)
    return verdicts


def _row(
    f: Figures, table: ImportedRun, test: str, group: str, hosts: str, status: Status, wrong: int | None, reason: str
) -> SweepRow:
    collective, n = COLLECTIVES.get(test), table.nranks
    time_us = f.time_us
    if time_us is None and f.algbw >= 1:  # under -C, algBW gives the time where it has enough digits
        time_us = f.size / f.algbw / 1e3
    algbw, busbw = f.algbw or None, f.busbw or None
    if time_us:
        exact = f.size / time_us / 1e3 * (collective.alg_factor(n) if collective and n else 1)
        # Until 2020, algBW of the tests that divide their buffer counted only what a rank received.
        if f.algbw < _FEW_DIGITS_GBps or (collective and collective.divides and f.algbw == f.busbw):
            algbw = exact or None
        if collective and n and f.busbw < _FEW_DIGITS_GBps:
            busbw = exact * collective.bus_factor(n)
    return table.row(
        test,
        group=group,
        hosts=hosts,
        dtype=f.dtype,
        op=f.op if f.op != "none" and (collective is None or collective.reduces) else "",
        root=f.root if f.root >= 0 else None,
        placement=f.placement,
        measure="bw",
        size_bytes=f.size,
        count=f.elements,
        iters=table.settings.get("iters"),
        time_us=time_us or None,
        p99_us=f.p99_us,
        algbw_GBps=algbw,
        busbw_GBps=None if n == 1 else busbw,
        wrong=wrong,
        graph=table.settings.get("graph", 0),
        shared_device=table.settings.get("share_device", False),
        status=status,
        reason=reason,
    )
