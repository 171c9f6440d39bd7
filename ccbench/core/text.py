"""Figures, names and lists as they stand in a sentence or a table."""

import math
import time
from collections.abc import Collection, Iterable
from datetime import datetime, timezone
from itertools import groupby
from typing import Any

from ccbench.core.masking import masked_output


def figure(value: float | None, digits: int = 4) -> str:
    """At least so many significant digits and never an exponent; a dash for what was not measured."""
    if value is None:
        return "-"
    whole_digits = math.floor(math.log10(abs(value))) + 1 if value else 1
    return f"{value:.{max(0, digits - whole_digits)}f}"


def number(value: float | None) -> str:
    """Four significant digits or two decimals, whichever says more, and never an exponent."""
    if value is None:
        return ""
    return f"{value:.2f}" if abs(value) >= 10 else figure(value)


def ranges(numbers: Iterable[int]) -> str:
    """`0-3,8` for 0, 1, 2, 3, 8."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def some(names: Iterable[str], most: int = 6) -> str:
    """A list for a sentence, cut short."""
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def ranks_named(ranks: Collection[int]) -> str:
    """`rank 3`, or `ranks 0-3,8`."""
    return f"ranks {ranges(ranks)}" if len(ranks) > 1 else f"rank {ranges(ranks)}"


def nccl_version(code: int) -> str:
    """`2.28.9` for 22809. Before 2.9 the code had four digits."""
    major, rest = divmod(code, 10000 if code >= 10000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def joined(*parts: str | None, by: str = ", ") -> str:
    """The parts that are not empty."""
    return by.join(filter(None, parts))


def one_line(error: object, most: int) -> str:
    """A library's error or a line of a log, to be quoted: without its secrets, and cut short."""
    return shortened(" ".join(masked_output(str(error)).split()), most)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def printable(text: str) -> str:
    """Users' text, without the control characters that a terminal would obey."""
    if text.isprintable():
        return text
    spaced = (" " if character.isspace() else character for character in text)
    return "".join(character if character.isprintable() else "?" for character in spaced)


def utc_time(since_epoch_s: float, precision: str = "milliseconds") -> str:
    return datetime.fromtimestamp(since_epoch_s, timezone.utc).isoformat(timespec=precision)


def utc_now() -> str:
    return utc_time(time.time())


def clock_time(iso: str) -> str:
    """`2026-01-31 19:28:05 UTC`, from a time of our records."""
    return f"{iso[:19].replace('T', ' ')} UTC"


def as_utf8(value: Any) -> Any:
    """A name that the system gave in another encoding holds surrogates, which no reader of JSON need accept."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {as_utf8(key): as_utf8(item) for key, item in value.items()}
    return [as_utf8(item) for item in value] if isinstance(value, list | tuple) else value


def first_given(texts: Iterable[str]) -> str:
    """The first that is not empty, such as of the ranks' reasons."""
    return next(filter(None, texts), "")
