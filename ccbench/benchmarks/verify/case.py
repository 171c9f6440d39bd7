"""A case says which calls the ranks make, and with what data. `--case` takes it as text."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from ccbench.collectives.definitions import ALIASES, COLLECTIVES, STANDARD_TESTS, Collective
from ccbench.core import units
from ccbench.core.dtypes import DTYPE_ALIASES, DTYPES, OPS
from ccbench.core.errors import suggestion
from ccbench.core.text import joined

VALUES = {
    "whole": "small whole numbers",
    "normal": "ordinary values",
    "wide": "values from the whole range",
    "special": "infinities, NaN and other extremes",
    "tiny": "subnormals and zeros",
    "sparse": "values that are mostly zero",
    "equal": "the same values on every rank",
    "constant": "one value throughout a buffer",
}
MODES = {
    "serial": "calls back to back",
    "mixed": "calls of different counts back to back",
    "overlapped": "several calls in flight",
    "grouped": "calls in one group",
    "reused": "buffers used again with new data",
    "graph": "a graph replayed with new data",
    "repeated": "the same data twice, and then less and less of it",
}
WITH_SPLITS = ("all_to_allv", "send_recv")
CONTROL = ""
"""As a case's `impl`: the job's own backend. A case that passes there shows that the hosts can carry it."""
MOST_CALLS = 4096
_PRIMES = (61, 127, 251, 509, 761, 1021, 1531, 2039, 3067)
_MOST_VALUES = 2**14  # of all ranks together, so that the reference stays cheap in a large group


class OperationKey(NamedTuple):
    """What a row of the results stands for. A test without a dtype or an op has "" there."""

    impl: str
    test: str
    dtype: str
    op: str


@dataclass(slots=True)
class Call:
    count: int
    root: int
    shift: int  # elements by which its input is rotated, so that no two calls have the same data


@dataclass(frozen=True)  # with slots, it takes ten times as long to pickle
class Case:
    """Each default is the plainest choice, which shrinking aims for and the text leaves out."""

    test: str
    dtype: str = ""
    op: str = ""
    count: int = 0  # as in nccl-tests: a rank's share for the collectives that divide a buffer
    ranks: tuple[int, ...] = (0,)  # the job's numbers for the group's members, in the group's order
    placement: str = "out"
    root: int = 0  # a place in `ranks`, as `late` is
    input_offset: int = 0  # elements past an aligned address. In place, it moves the one buffer
    output_offset: int = 0
    skewed: bool = False  # only every other rank has the offsets
    uneven: bool = False  # all_to_allv's splits, or send_recv's pairs, are drawn from the seed
    values: str = "whole"
    mode: str = "serial"
    calls: int = 1
    late: int | None = None  # the rank that enters after the others
    seed: int = 0
    impl: str = ""  # not part of the text: a command gives it as --impl or --backend

    @property
    def collective(self) -> Collective:
        return COLLECTIVES[self.test]

    @property
    def operation(self) -> OperationKey:
        return OperationKey(self.impl, self.test, self.dtype, self.op)

    @property
    def nranks(self) -> int:
        return len(self.ranks)

    @property
    def element_bytes(self) -> int:
        return DTYPES[self.dtype].size_bytes if self.dtype else 1

    @property
    def shares(self) -> int:
        """How many times the count the larger of a rank's buffers holds."""
        return self.nranks if self.collective.divides else 1

    @property
    def size_bytes(self) -> int:
        return self.count * self.shares * self.element_bytes

    @property
    def total_bytes(self) -> int:
        """An upper bound for the sizes of all its calls together."""
        return self.size_bytes * (3 if self.mode == "repeated" else self.calls)

    @property
    def period(self) -> int:
        """Inputs repeat after so many elements. It is a prime, so that no library's chunk is a multiple of it."""
        primes = [prime for prime in _PRIMES if prime * self.nranks <= _MOST_VALUES][-4:] or [_PRIMES[0]]
        return primes[self.seed % len(primes)]

    @property
    def reuses_buffers(self) -> bool:
        return self.mode in ("reused", "graph")

    def each_call(self) -> list[Call]:
        if self.mode == "repeated":
            return [Call(count, self.root, 0) for count in (self.count, self.count, *self._quartered_counts())]
        calls = [Call(self.count, self.root, shift) for shift in range(self.calls)]
        if self.mode == "mixed":
            draw = random.Random(self.seed).random
            for place in range(1, self.calls):
                calls[place] = Call(round(self.count * draw() ** 2), (self.root + place) % self.nranks, place)
        return calls

    def _quartered_counts(self) -> list[int]:
        """The smaller counts of the mode `repeated`: 4096 gives 1024, 256, 64 and 16.

        A library changes its algorithm at some size, and may then add the same elements in another order.
        """
        quarters = [self.count >> bits for bits in range(2, self.count.bit_length() - 4, 2)]
        if self.shares == 1:
            return [count // 4 * 4 for count in quarters]
        # Where the buffer is divided, shrink by whole periods, so that every share still starts with the same values.
        rest = (self.count - 1) % self.period + 1
        alike = (rest + max(0, count - rest) // (4 * self.period) * 4 * self.period for count in quarters)
        return [count for count in dict.fromkeys(alike) if count < self.count]

    def on(self, ranks: tuple[int, ...]) -> "Case":
        """The same case on another group."""
        late = None if self.late is None else min(self.late, len(ranks) - 1)
        return replace(self, ranks=ranks, root=min(self.root, len(ranks) - 1), late=late)

    def __str__(self) -> str:
        always = ("count", "ranks", "placement") if self.dtype else ("ranks",)
        shown = [key for key in _PARSERS if key in always or getattr(self, key) != PLAIN[key]]
        return joined(self.test, *(f"{key}={_shown(getattr(self, key))}" for key in shown), by=" ")


PLAIN: dict[str, Any] = {field.name: field.default for field in fields(Case)}


def _shown(value: object) -> str:
    """A value as --case takes it: `on` for True, and `0-3` or `3-0` for ranks in a row."""
    if not isinstance(value, tuple):
        return "on" if value is True else str(value)
    step = 1 if value[-1] > value[0] else -1
    is_run = len(value) > 2 and value == tuple(range(value[0], value[-1] + step, step))
    return f"{value[0]}-{value[-1]}" if is_run else ",".join(map(str, value))


def _ranks(text: str) -> tuple[int, ...]:
    ranks: list[int] = []
    for part in text.split(","):
        span = re.fullmatch(r"(\d+)-(\d+)", part)
        first, last = map(units.rank, span.groups() if span else (part, part))
        ranks += range(first, last + 1) if first <= last else range(first, last - 1, -1)
    if len(set(ranks)) < len(ranks):
        raise ValueError("names a rank twice; name each once")
    return tuple(ranks)


parse_test = units.choice(STANDARD_TESTS, {alias: name for alias, name in ALIASES.items() if name in STANDARD_TESTS})
parse_dtype = units.choice(DTYPES, DTYPE_ALIASES)
parse_op = units.choice(OPS, {"product": "prod", "mean": "avg"})
_PARSERS: dict[str, Callable[[str], Any]] = {
    "dtype": parse_dtype,
    "op": parse_op,
    "count": units.whole(0, 2**40),
    "ranks": _ranks,
    "placement": units.choice(("out", "in")),
    "root": units.rank,
    "input_offset": units.whole(0, 4096),
    "output_offset": units.whole(0, 4096),
    "skewed": units.boolean,
    "uneven": units.boolean,
    "values": units.choice(VALUES),
    "mode": units.choice(MODES),
    "calls": units.whole(1, MOST_CALLS),
    "late": units.rank,
    "seed": units.whole(0, 2**32 - 1),
}


def parse_cases(text: str) -> tuple[Case, ...]:
    """Such as `all_reduce count=5 ranks=0,1; broadcast count=3`. Raises ValueError with the fix."""
    if not (cases := tuple(_parse_case(part.split()) for part in text.split(";") if part.strip())):
        raise ValueError("holds no case; write one such as 'all_reduce dtype=float op=sum count=5 ranks=0,1'")
    return cases


def _parse_case(words: list[str]) -> Case:
    given: dict[str, Any] = {}
    for word in [f"test={words[0]}", *words[1:]]:
        key, _, text = word.partition("=")
        parse = _PARSERS.get(key) if given else parse_test
        if parse is None:
            raise ValueError(f"has the unknown key {key[:40]!r}; {suggestion(key, _PARSERS)}")
        try:
            given[key] = parse(text)
        except ValueError as error:
            raise ValueError(f"has {word[:40]}, which {error}") from None
    collective, moves_data = COLLECTIVES[given["test"]], given["test"] != "barrier"
    applies = {"op": collective.reduces, "root": collective.rooted, "uneven": collective.name in WITH_SPLITS}
    for key in given.keys() - {"test", "ranks", "calls", "late"}:
        if not applies.get(key, moves_data):
            raise ValueError(f"has {key}, which {collective.name} does not take; leave it out")
    case = Case(**{"dtype": "float" if moves_data else "", "op": "sum" if collective.reduces else "", **given})
    if max(case.root, case.late or 0) >= case.nranks:
        raise ValueError(f"has a root or a late rank outside its group; count them from 0 to {case.nranks - 1}")
    return case
