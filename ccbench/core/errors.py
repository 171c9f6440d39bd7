"""Exit codes, and the errors that end a command with one line."""

import difflib
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import TypeVar

T = TypeVar("T")


class Exit(IntEnum):
    """Ordered so that, where several hold, the largest is the one to report."""

    OK = 0
    VERDICT = 1
    USAGE = 2
    BROKE = 3
    WRONG_DATA = 4


class UsageError(Exception):
    """Bad input. The message is one line: the value, where it came from, and the mend."""


class FlagError(UsageError):
    """Bad input on the command line, which every rank of a job is sure to share."""


class DeviceError(UsageError):
    """A device that the run needs is not there. No hosts means the one that raises it."""

    def __init__(self, message: str, hosts: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.hosts = tuple(hosts)


class TooFewRanksError(UsageError):
    """The benchmark has nothing to measure on so few ranks. In a suite that fails the check, and is no bad input."""


class BrokenError(Exception):
    """The run cannot go on, for a cause that the message explains without a traceback."""


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one may be a misspelling of."""
    return next(iter(difflib.get_close_matches(name, list(known), n=1)), None)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The mend for an unknown name: the nearest known one, else all of them."""
    names = list(known)
    return f"did you mean {meant}?" if (meant := nearest(name, names)) else f"choose from {', '.join(names)}"


def parsed(flag: str, text: str, parse: Callable[[str], T]) -> T:
    """For a flag that is no declared setting. The parser raises ValueError with the mend."""
    try:
        return parse(text.strip())
    except ValueError as error:
        raise FlagError(f"{flag} {text[:60]!r} {error}") from None
