"""Settings of `ccbench verify`, the operations that they select, and its stages."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec

from ccbench.benchmarks.benchmark import Deferred, Plan
from ccbench.benchmarks.verify.case import Case, OperationKey, parse_cases, parse_dtype, parse_op, parse_test
from ccbench.benchmarks.verify.messages import SearchOrder
from ccbench.collectives.definitions import COLLECTIVES, STANDARD_TESTS
from ccbench.core import units
from ccbench.core.dtypes import DTYPES, OPS
from ccbench.core.text import counted
from ccbench.job.stage import Stage
from ccbench.settings.implementations import check_implementation_files, is_file, with_backend_for
from ccbench.settings.resolve import Settings, setting

HANG_S = 10.0  # without progress, after which a case counts as hung. --timeout replaces it
WORKER = f"{__package__}.worker"
SEARCH_KEYS = ("test", "dtype", "op", "group_size", "seed", "max_size", "graphs")
"""The settings that decide which cases are drawn."""


def _all_or(parse: Callable[[str], str], every: Sequence[str]) -> Callable[[str], tuple[str, ...]]:
    def parse_list(text: str) -> tuple[str, ...]:
        names = units.listed(lambda word: "all" if word.lower() == "all" else parse(word))(",".join(text.split()))
        return tuple(every) if "all" in names else names

    return parse_list


def _names(parse: Callable[[str], str], every: Sequence[str], **details: Any) -> Any:
    return setting(tuple(every), _all_or(parse, every), f"{', '.join(every)}.", shown_default="all", **details)


def _max_size(text: str) -> int:
    if (size := units.size_bytes(text)) < 64:
        raise ValueError("leaves too few counts to draw; give 64 bytes or more")
    return size


def _cases(text: str) -> str:
    """Kept as text, which a results file can hold."""
    return "; ".join(map(str, parse_cases(text)))


@dataclass(frozen=True)
class VerifySettings:
    test: tuple[str, ...] = _names(parse_test, STANDARD_TESTS, positional=True)
    dtype: tuple[str, ...] = _names(parse_dtype, list(DTYPES), short="-d", metavar="LIST")
    op: tuple[str, ...] = _names(parse_op, OPS, short="-o", metavar="LIST")
    budget: float = setting(
        60.0,
        units.seconds,
        "How long to search. Each test, dtype and op gets one case even if this runs out.",
        metavar="TIME",
    )
    seed: int = setting(0, units.whole(0, 2**32 - 1), "Another seed draws other cases.", metavar="N")
    cases: int | None = setting(
        None, units.whole(1), "Stop after drawing this many cases.", metavar="N", shown_default="at the end of --budget"
    )
    max_size: int = setting(
        64 * 2**20, _max_size, "The largest buffer that a case may have on a rank.", metavar="SIZE", shown_default="64M"
    )
    group_size: tuple[int, ...] | None = setting(
        None,
        units.listed(units.rank_count),
        "Run cases only on groups of these numbers of ranks.",
        metavar="LIST",
        shown_default="from 1 to all",
    )
    graphs: bool = setting(True, units.boolean, "Also replay graphs with new data, where the device has them.")
    case: str = setting(
        "", _cases, "Run only this case, written as a failure prints it. Join several with semicolons.", metavar="TEXT"
    )
    repeat: int = setting(1, units.whole(1), "Run --case this many times, or until it fails.", metavar="N")


@dataclass(frozen=True)
class VerifyPlan(Plan):
    @classmethod
    def of(cls, settings: Settings) -> "VerifyPlan":
        return cls(with_backend_for(settings))

    def __post_init__(self) -> None:
        settings, options = self.settings, self.options
        if not options.case and options.repeat > 1:
            raise settings.refuse("repeat", "is for --case; add that, or use --budget or --cases for a search")
        for key in (*SEARCH_KEYS, "budget", "cases"):
            if options.case and key in settings.given and settings.given[key].layer == "flag":
                raise settings.refuse(key, "is for a search, and --case draws nothing; keep one")

    @cached_property
    def options(self) -> VerifySettings:
        return self.settings.of(VerifySettings)

    @cached_property
    def cases(self) -> tuple[Case, ...]:
        """The cases that --case gives. Empty in a search."""
        return parse_cases(self.options.case) if self.options.case else ()

    @property
    def budget_s(self) -> float:
        """--cases lifts the default budget, so that such a run does the same on a slow machine."""
        return math.inf if self.options.cases and "budget" not in self.settings.given else self.options.budget

    def given_cases(self, implementations: Sequence[str]) -> list[Case]:
        return [replace(case, impl=name) for name in implementations for case in self.cases]

    def operations(self, implementations: Sequence[str]) -> list[OperationKey]:
        options = self.options
        return [
            OperationKey(name, test, dtype, op)
            for name in implementations
            for test in options.test
            for dtype in ([""] if test == "barrier" else options.dtype)
            for op in (options.op if COLLECTIVES[test].reduces else [""])
        ]

    def vet(self, nranks: int) -> None:
        job = f"the job has {counted(nranks, 'rank')}"
        if max(self.options.group_size or [0]) > nranks:
            raise self.settings.refuse("group_size", f"is too large: {job}; lower it, or start more")
        if (highest := max((max(case.ranks) for case in self.cases), default=0)) >= nranks:
            raise self.settings.refuse("case", f"needs rank {highest}, and {job}; start {highest + 1}")

    @property
    def inputs(self) -> Sequence[str]:
        return list(filter(is_file, self.settings.values.get("impl", ())))

    def check_files(self) -> None:
        check_implementation_files(self.settings)

    def chosen_stage(self, described: str) -> Stage:
        order = msgspec.json.decode(described, type=SearchOrder) if described else SearchOrder()
        hang_s = HANG_S / 2 if order.retries_hang else HANG_S
        return Stage(
            lambda job: Deferred(f"{WORKER}:run_order")(job, self, order),
            module=WORKER,
            fresh_workers=True,
            states_path=False,
            timeout_s=math.inf if "timeout" in self.settings.given else hang_s,
        )

    def preview(self) -> Iterator[str]:
        if self.cases:
            yield from (f"case: {case}" for case in self.cases)
        else:
            until = f"{self.budget_s:g} s" if self.budget_s < math.inf else counted(self.options.cases or 0, "case")
            yield f"plan: {counted(len(self.operations([''])), 'row')} for each implementation, in {until}"
