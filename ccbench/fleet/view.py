"""A fleet in the terminal: the hosts to act on, in 80 columns and about a screen, and then the verdict."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ccbench.core.text import counted, printable, some
from ccbench.results.records import FleetHost
from ccbench.verdict.fleet.status import STATUSES, Fleet

WIDTH = 80
_MOST_ENTRIES = {"blamed": 5, "suspect": 3, "untested": 2, "stale": 2}  # each is some hosts and their reason
_MOST_NAMED, _MOST_BLAMED_NAMED = 8, 40  # in one entry
_MOST_OTHERS = 3
_MOST_REASON_LINES = 4
_INDENT = " " * 10


def alike(hosts: Sequence[FleetHost]) -> list[list[FleetHost]]:
    """Hosts that share a status and its reason."""
    groups = defaultdict(list)
    for host in hosts:
        groups[host.status, host.reason].append(host)
    return list(groups.values())


def short_time(iso: str) -> str:
    return iso[:16].replace("T", " ")


def last_line(fleet: Fleet) -> str:
    verdict = fleet.assessment
    return f"{verdict.word}: {verdict.text}; exit {verdict.exit_code:d}"


def fleet_text(fleet: Fleet) -> str:
    lines = [line for status in STATUSES[:-1] for line in _of_status(fleet, status)]
    for symptom in fleet.other_symptoms[:_MOST_OTHERS]:
        lines += _wrapped("also", symptom.text)
    if more := fleet.other_symptoms[_MOST_OTHERS:]:
        lines += _wrapped("also", f"{len(more)} more that doubt no host; --html lists them")
    if any(host.status in ("suspect", "untested", "stale") for host in fleet.hosts):
        lines += _wrapped("next", "--next N prints the groups of N hosts to run")
    return "\n".join([*lines, *textwrap.wrap(last_line(fleet), WIDTH)])


def _of_status(fleet: Fleet, status: str) -> Iterator[str]:
    groups = alike([host for host in fleet.hosts if host.status == status])
    most_named = _MOST_BLAMED_NAMED if status == "blamed" else _MOST_NAMED
    for group in groups[: _MOST_ENTRIES[status]]:
        times = {host.since for host in group}
        since = f", since {short_time(group[0].since)} UTC" if len(times) == 1 and group[0].since else ""
        yield from _wrapped(status, some((host.host for host in group), most_named) + since, None)
        yield from _wrapped("", group[0].reason)
    if rest := [host.host for group in groups[_MOST_ENTRIES[status] :] for host in group]:
        names = some(rest, most_named)
        yield from _wrapped(
            status, f"{counted(len(rest), 'other host')}: {names}; --csv - gives each one's reason", None
        )


def _wrapped(word: str, text: str, most_lines: int | None = _MOST_REASON_LINES) -> list[str]:
    return textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=word.ljust(len(_INDENT)),
        subsequent_indent=_INDENT,
        break_on_hyphens=False,
        max_lines=most_lines,
        placeholder=" ...",
    )
