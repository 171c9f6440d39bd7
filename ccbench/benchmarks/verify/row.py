"""A row of `ccbench verify`: all cases of one implementation, test, dtype and op."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from ccbench.core.text import joined
from ccbench.results.records import Measurement

# The values of the column `follows`.
INPUT = "input"  # the case fails each time, and its hosts are not the cause
RANKS = "ranks"  # the same case passes on other ranks
CHANCE = "chance"  # it fails only sometimes
UNKNOWN = "unknown"
REFUSED = "refused on"  # starts the reason of a row that raises an error in every case on groups of some size


@dataclass(frozen=True, slots=True, kw_only=True)
class VerifyRow(Measurement):
    """Where its cases failed in several ways, each further way has a row of its own, with only those cases."""

    KIND: ClassVar[str] = "verify"
    POINT: ClassVar[str] = ""
    impl: str
    test: str
    dtype: str = ""
    op: str = ""
    cases: int = 0  # including those that shrinking ran
    wrong: int | None = None  # cases. Those that raised an error, crashed or hung are in `crashed`
    repeatable: bool | None = None  # the same input gave the same bits
    size_dependent: bool | None = None  # the same elements gave other bits in a message of another size
    max_rel_error: float | None = None  # with ordinary values; of a sum, relative to the sum of its terms' sizes
    crashed: int | None = None
    failure: str = ""  # one of `FAILURES`
    follows: str = ""
    shrunk: bool = False  # among the rows with this failure, it has the smallest case and the next two columns
    in_common: str = ""  # what the failures share, such as "only avg"
    repeats: str = ""  # how often the case failed again, where it was not each time
    command: str = ""  # which reproduces it
    unspecified: str = ""  # what the library did where no standard says what is right, joined by semicolons
    largest_bytes: int | None = None  # of its cases
    backend: str = ""
    device: str = ""
    nranks: int | None = None  # of the job
    hosts: str = ""  # of the job, comma-separated
    case_hosts: str = ""  # of the group in its command
    shared_device: bool = False

    @property
    def identity(self) -> tuple[Hashable, ...]:
        return self.impl, self.test, self.dtype, self.op

    @property
    def point(self) -> None:
        return None

    @property
    def title(self) -> str:
        return joined(self.impl, self.test, self.dtype, self.op, by=" ")

    @property
    def raw_figure(self) -> None:
        return None

    @property
    def host_names(self) -> list[str]:
        return self.hosts.split(",") if self.hosts else []

    def cells(self) -> dict[str, object]:
        return {
            **{name: getattr(self, name) for name in ("impl", "test", "dtype", "op", "cases", "wrong")},
            "repeatable": yes_or_no(self.repeatable),
            "size dependent": yes_or_no(self.size_dependent),
            "max rel. error": "" if self.max_rel_error is None else f"{self.max_rel_error:.2g}",
        }


def yes_or_no(answer: bool | None) -> str:
    if answer is None:
        return ""
    return "yes" if answer else "no"
