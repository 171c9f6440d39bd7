"""What every importer shares: a log's line, a run as it is being read, and our conventions."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.core.dtypes import DTYPE_ALIASES, DTYPES
from ccbench.core.units import MOST_RANKS
from ccbench.results.records import RankInfo, Status
from ccbench.results.stored import Unreadable

_DTYPES = DTYPE_ALIASES | {"char": "int8", "unsigned_char": "uint8", "signed_char": "int8", "long": "int64"}
_MOST_CHARS = 4000  # no table is wider, and patterns stay quick
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")


def plain_text(line: str) -> str:
    """Without colours, and with plain spaces."""
    line = line[:_MOST_CHARS].rstrip()
    return line if line.isprintable() else re.sub(r"\s", " ", _COLOUR.sub("", line)).rstrip()


class LogLine(NamedTuple):
    number: int
    text: str  # as logged, without colours
    body: str  # without what launchers put in front


@dataclass(frozen=True)
class Supplied:
    """What the user says of a log that does not say it."""

    test: str | None = None
    nranks: int | None = None


@dataclass
class ImportedRun:
    """One run of a reference tool. Importers fill it in as they read."""

    tool: str
    line: int
    device: str = ""
    nranks: int | None = None
    started: str = ""
    rows: list[SweepRow] = field(default_factory=list)
    ranks: list[RankInfo] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    tuning: dict[str, str] = field(default_factory=dict)
    lacks: str = ""
    notes: list[str] = field(default_factory=list)
    unreadable: Unreadable = field(default_factory=Unreadable)
    skipped: bool = False  # a test that has no counterpart of ours

    def warn(self, text: str) -> None:
        self.notes.append(f"line {self.line}: {text}")

    def row(self, test: str, **columns: Any) -> SweepRow:
        return SweepRow(test=test, backend=self.tool, device=self.device, nranks=self.nranks, **columns)

    def derived_row(self, test: str, size_bytes: int | None, dtype: str, status: Status, **columns: Any) -> SweepRow:
        """For a tool that prints neither a placement, nor a count of elements, nor how many were wrong."""
        shares, width = self.nranks if COLLECTIVES[test].divides else 1, element_bytes(dtype)
        count = size_bytes // width // shares if size_bytes and width and shares else None
        columns |= {"size_bytes": size_bytes, "dtype": dtype, "count": count, "wrong": 0 if status == "ok" else None}
        return self.row(test, placement="out", status=status, **columns)

    def settle_nranks(self, known: int | None, supplied: Supplied, possible: Collection[int] | None = None) -> None:
        """What the log shows goes before what the user says."""
        if supplied.nranks and known not in (None, supplied.nranks):
            self.warn(f"the log shows {known} ranks, so --nranks {supplied.nranks} does not apply")
        if known is None and supplied.nranks and possible is not None and supplied.nranks not in possible:
            self.warn(f"the figures do not fit --nranks {supplied.nranks}, so the rank count stays empty")
            return
        self.nranks = known or supplied.nranks
        if self.nranks is None:
            self.warn("the log does not say how many ranks ran; give --nranks")


def dtype_name(written: str) -> str:
    return _DTYPES.get(written.lower(), written.lower())


def element_bytes(dtype: str) -> int | None:
    return DTYPES[dtype].size_bytes if dtype in DTYPES else None


def bus_GBps(test: str, algbw_GBps: float | None, nranks: int | None) -> float | None:
    if algbw_GBps is None or nranks is None or nranks < 2:
        return None
    return algbw_GBps * COLLECTIVES[test].bus_factor(nranks)


def ranks_with_factor(test: str, least: float, most: float) -> range:
    """The rank counts at which busBW / algBW lies between the bounds. No factor falls as ranks are added."""
    counts, factor = range(1, MOST_RANKS + 1), COLLECTIVES[test].bus_factor
    return counts[bisect_left(counts, least, key=factor) : bisect_right(counts, most, key=factor)]
