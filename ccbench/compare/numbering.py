"""Rows are matched by the numbers of their ranks and nodes, so a host must have the same ones in every run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ccbench.results.records import Measurement, Row
from ccbench.results.stored import StoredRun

_Numbering = dict[tuple[str, int], int]  # such as {("gpu07", 1): 9}: the second rank of gpu07 is rank 9


def numbered_as(reference: StoredRun, runs: Sequence[StoredRun]) -> list[StoredRun]:
    """The runs, with each host's ranks numbered as in the reference run.

    A host that the reference lacks gets the numbers that are left, and so is compared with the host that replaced it.
    """
    wanted = _numberings(reference)
    return [_renumbered(stored, wanted) for stored in runs] if wanted else list(runs)


def _numberings(stored: StoredRun) -> dict[type, _Numbering]:
    hosts: dict[type, dict[int, str]] = defaultdict(dict)
    for row in stored.measurements:
        if numbered_hosts := row.numbered_hosts:
            hosts[type(row)].update(numbered_hosts)
    numberings: dict[type, _Numbering] = defaultdict(dict)
    for kind, own in hosts.items():
        taken = Counter[str]()
        for number, host in sorted(own.items()):
            numberings[kind][host, taken[host]] = number
            taken[host] += 1
    return numberings


def _renumbered(stored: StoredRun, wanted: dict[type, _Numbering]) -> StoredRun:
    numbers = {}
    for kind, own in _numberings(stored).items():
        new = {number: wanted[kind][place] for place, number in own.items() if place in wanted.get(kind, ())}
        left = iter(sorted(set(own.values()) - set(new.values())))
        if any(number != other for number, other in new.items()):
            numbers[kind] = new | {number: next(left) for number in own.values() if number not in new}

    def moved(row: Row) -> Row:
        if type(row) in numbers and isinstance(row, Measurement) and row.numbered_hosts:
            return row.renumbered(numbers[type(row)])
        return row

    return replace(stored, rows=tuple(map(moved, stored.rows))) if numbers else stored
