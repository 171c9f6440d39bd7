"""Slurm's hostlists, such as gpu[01-04,07]."""

import re

MOST_NAMES = 2**18
_HOSTLIST = re.compile(r"([^\[\]]|\[\d+(-\d+)?(, ?\d+(-\d+)?)*\])*")
_ITEM = re.compile(r"(?:[^,\s\[]|\[[^\]]*\])+")  # a comma inside brackets does not end it


class TooManyHostsError(ValueError):
    """A slip in a range can stand for billions of names."""


def expand_hostlist(text: str, most: int = MOST_NAMES) -> list[str]:
    """`elm[01-02,7],oak` is elm01, elm02, elm7 and oak. Raises ValueError for a bad list, or one of over `most`."""
    if not _HOSTLIST.fullmatch(text):
        raise ValueError(f"{text[:60]!r} is not a list such as gpu[01-04,07]")
    names: list[str] = []
    for item in _ITEM.findall(text):
        beginnings = [""]
        for place, part in enumerate(re.split(r"[\[\]]", item)):
            is_in_brackets = place % 2 == 1
            room = (most - len(names)) // len(beginnings)
            endings = _numbers(part, room) if is_in_brackets else [part]
            beginnings = [beginning + ending for beginning in beginnings for ending in endings]
        names += beginnings
        if len(names) > most:
            raise TooManyHostsError("the list is too long")
    return names


def _numbers(ranges: str, most: int) -> list[str]:
    """`08-10,3` is 08, 09, 10 and 3: a range keeps the width of its first number."""
    numbers: list[str] = []
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges):
        start, stop = int(first), int(last or first) + 1
        if stop <= start:
            raise ValueError(f"the range {first}-{last} runs backwards")
        if len(numbers) + stop - start > most:
            raise TooManyHostsError(f"the range {first}-{last or first} is too long")
        numbers += (str(number).zfill(len(first)) for number in range(start, stop))
    return numbers
