"""Reads --inventory and --repaired. The readers raise ValueError with the cause, worded to follow the file's name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path

from ccbench.core.errors import UsageError
from ccbench.core.hostlist import TooManyHostsError, expand_hostlist
from ccbench.core.inputs import text_lines, why_unreadable
from ccbench.core.text import printable

MOST_HOSTS = 200_000
HOST_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
_MOST_LINE_CHARS = 4_000_000
_HEADING_WORD = re.compile(r"hosts?|nodes?|names?|(host|node)_?(names?|list)", re.IGNORECASE)
_HOSTFILE_OPTION = re.compile(r"\s(max[_-])?slots\s*=\s*\d+")
_DATE = re.compile(
    # A day such as 2026-03-01, which is not the end of a host's name; then perhaps a time, and a zone.
    r"(?<![\w.\[-])(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)"
    r"(?:[T\t ,;]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?)?"
    r" ?(?:Z|UTC|(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?"
    # It does not match before PM, a zone's name such as CET, or another number. To ignore those would shift the time.
    r"(?![\t ,;]+(\d\d?:\d\d|([AP]M|UTC[-+]\d+|(?-i:[A-Z]{1,3}[SDEM]T))\b))"
    r"(?= *($|[,;\t])| (?! *[-+]?\d))",
    re.IGNORECASE,
)
_DATE_EXAMPLE = "write a host and then its date, such as `gpu07 2026-03-01` or `gpu07 2026-03-01T14:30+01:00`"


def read_inventory(name: str) -> list[str]:
    """Names or Slurm hostlists, any number on a line."""
    hosts: dict[str, None] = {}
    for number, line in _lines(name):
        words = re.split(r"[\s,;]+", line)
        if _HEADING_WORD.fullmatch(words[0]):
            if hosts:  # a title above it would be taken for a host
                raise ValueError(f"line {number} is a heading; remove the lines above it, or begin them with #")
            if any(words[1:]):
                raise ValueError(f"line {number} heads several columns; keep only that of the hosts")
            continue
        hosts |= dict.fromkeys(_hosts(number, _HOSTFILE_OPTION.sub("", line), MOST_HOSTS - len(hosts)))
    if not hosts:
        raise ValueError("names no host; write a name or a Slurm hostlist on each line")
    return list(hosts)


def read_repairs(name: str, now_s: float) -> dict[str, list[float]]:
    """On each line some hosts, the date of their repair, and any comment. A date with no time means 00:00 UTC."""
    repairs: dict[str, list[float]] = defaultdict(list)
    count = 0
    for number, line in _lines(name):
        date = _DATE.search(line)
        if not date and not repairs and _HEADING_WORD.fullmatch(re.split(r"[\s,;]", line)[0]):
            continue
        if not date or not line[: date.start()].strip(" \t,;"):
            raise ValueError(f"line {number}, {_quoted(line)}, is not understood; {_DATE_EXAMPLE}")
        try:
            repaired_s = _seconds(date)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"line {number}: {date[0].strip()} is not a date ({error}); {_DATE_EXAMPLE}") from None
        if repaired_s > now_s:  # it would set aside the runs to come
            raise ValueError(
                f"line {number}: {date[0].strip()} is in the future; times are UTC unless they have a zone"
            )
        for host in _hosts(number, line[: date.start()], MOST_HOSTS - count):
            repairs[host].append(repaired_s)
            count += 1
    return dict(repairs)


def _seconds(date: re.Match[str]) -> float:
    year, month, day, hour, minute, second, zone_hours, zone_minutes = (
        int(date[part] or 0)
        for part in ("year", "month", "day", "hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    offset = timedelta(hours=zone_hours, minutes=zone_minutes) * (-1 if date["sign"] == "-" else 1)
    return datetime(year, month, day, hour, minute, second, tzinfo=timezone(offset)).timestamp()


def _lines(name: str) -> Iterator[tuple[int, str]]:
    """Each line with its number. Comments, empty rows and a spreadsheet's quotes are left out."""
    try:
        for number, line in enumerate(text_lines(Path(name)), 1):
            if "\0" in line or len(line) > _MOST_LINE_CHARS:
                raise ValueError("is not a list of hosts in UTF-8; save it as UTF-8 text")
            if text := line.partition("#")[0].replace('"', "").replace("\u00a0", " ").strip().strip(",; \t"):
                yield number, text
    except (OSError, EOFError, UsageError) as error:
        raise ValueError(f"cannot be read: {why_unreadable(Path(name), error)}") from None


def _hosts(number: int, text: str, room: int) -> list[str]:
    text = text.replace(";", ",")
    try:
        hosts = expand_hostlist(text, room)
    except TooManyHostsError:
        problem = f"line {number}, {_quoted(text)}, makes it more than {MOST_HOSTS:,} hosts"
        raise ValueError(f"{problem}; check its ranges") from None
    except ValueError as error:
        raise ValueError(printable(f"line {number}: {error}")) from None
    for host in hosts:
        if not HOST_NAME.fullmatch(host):
            raise ValueError(
                f"line {number}: {_quoted(host)} is not a host name; write names such as gpu07 or gpu[01-64]"
            )
    return hosts


def _quoted(text: str) -> str:
    return repr(printable(text[:60]))
