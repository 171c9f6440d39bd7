"""Compares each part with the same part on the other hosts. Only a difference for the worse fails a host.

A part is compared with its *namesakes*: the parts of the same name and, unless it is a port, the same model. So node2's
mlx5_4 is held to every host's mlx5_4, and a storage NIC that is slower on all hosts fails none. Where the namesakes
decide nothing, as on a lone host, all parts of the same model stand in for them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

from ccbench.benchmarks.doctor.row import NO_WORSE, DoctorRow
from ccbench.benchmarks.doctor.settings import CHECKS
from ccbench.verdict.equals import may_be_built_so
from ccbench.verdict.host_names import natural_order

_NAME_THE_PORTS = "if it is meant so, name the job's ports in NCCL_IB_HCA"
_OF_PORTS = ("port_state", "port_rate", "link_layer")
_OTHERS_CAN = ", though most hosts can read it; find out why"


class _Alike:
    """The rows of one check for parts that should be alike."""

    def __init__(self) -> None:
        self.rows: list[DoctorRow] = []

    @cached_property
    def values(self) -> Counter[str]:
        """How often each value occurs, among the rows that were read and are not wrong in themselves."""
        return Counter(row.value for row in self.rows if row.value and row.status != "failed")

    @cached_property
    def hosts_with(self) -> Counter[str]:
        return Counter(value for _, value in {(row.host, row.value) for row in self.rows})

    @cached_property
    def majority(self) -> str | None:
        return next((value for value, count in self.values.items() if 2 * count > self.values.total()), None)


def compared(rows: Sequence[DoctorRow]) -> list[DoctorRow]:
    renumbered = _numbered_otherwise(rows)
    judged = iter(_compared([row for row in rows if row not in renumbered]))
    return [renumbered.get(row) or next(judged) for row in rows]


def _numbered_otherwise(rows: Sequence[DoctorRow]) -> dict[DoctorRow, DoctorRow]:
    """Finds ports that differ from their namesakes only because their host numbers its ports in another order.

    Such a host has as many ports of each kind as most hosts. Each of those rows is mapped to itself with a remark.
    """
    of_ports, by_name = [row for row in rows if row.check in _OF_PORTS], defaultdict[Hashable, _Alike](_Alike)
    for row in of_ports:
        by_name[_name(row)].rows.append(row)
    usual_hosts, renumbered = _with_the_usual_ports(of_ports), {}
    for row in of_ports:
        usual = by_name[_name(row)].majority
        if row.host in usual_hosts and row.status == "ok" and usual and usual != row.value:
            renumbered[row] = replace(row, expected=usual, reason=f"its ports are only numbered otherwise, {NO_WORSE}")
    return renumbered


def _compared(rows: Sequence[DoctorRow]) -> list[DoctorRow]:
    by_name: dict[Hashable, _Alike] = defaultdict(_Alike)
    by_model: dict[Hashable, _Alike] = defaultdict(_Alike)
    for row in rows:
        by_name[_name(row)].rows.append(row)
        by_model[row.check, row.model or row.part].rows.append(row)
    nhosts = len({row.host for row in rows})
    connected = {row.host for row in rows if row.check == "port_state" and row.value == "ACTIVE"}
    judged = []
    for row in rows:
        named, of_model = by_name[_name(row)], by_model[row.check, row.model or row.part]
        if row.status == "unchecked" and 2 * named.values.total() > len(named.rows):
            row = replace(row, status="inconclusive", reason=row.reason.removesuffix(_OTHERS_CAN) + _OTHERS_CAN)
        elif row.status != "failed" and row.value and row.check == "port_state" and row.value != "ACTIVE":
            row = _down(row, named, is_alone=nhosts == 1, is_cut_off=bool(connected) and row.host not in connected)
        elif row.status != "failed" and row.value and row.check in CHECKS and CHECKS[row.check].among_hosts:
            row = _judged(row, named, of_model, nhosts)
        judged.append(row)
    return judged


def _with_the_usual_ports(rows: Sequence[DoctorRow]) -> set[str]:
    """The hosts that have as many ports of each state, rate and link layer as most hosts, whatever their names."""
    ports = defaultdict(list)
    for row in rows:
        ports[row.host].append((row.check, row.value))
    kinds = {host: tuple(sorted(own)) for host, own in ports.items()}
    hosts_with = Counter(kinds.values())
    return {host for host, kind in kinds.items() if 2 * hosts_with[kind] > len(kinds)}


def _name(row: DoctorRow) -> Hashable:
    """A port must do as well as its namesakes, also where its NIC was replaced by another model."""
    return row.check, row.part, "" if row.check in _OF_PORTS else row.model


def _judged(row: DoctorRow, named: _Alike, of_model: _Alike, nhosts: int) -> DoctorRow:
    rule = CHECKS[row.check].among_hosts
    has_no_namesake = named.values.total() == 1
    is_tied = rule in ("same", "version") and not named.majority
    alike = of_model if has_no_namesake or is_tied else named
    if len(alike.values) == 1:
        return replace(row, expected=row.expected or (row.value if alike.values.total() > 1 else ""))
    judged = {"same": _same, "version": _version, "rate": _rate, "count": _count}[rule](row, alike)
    if judged.status == "failed":
        same_model = [other for other in named.rows if other.model == row.model]
        if 1 < len(same_model) < len(named.rows) and {other.value for other in same_model} == {row.value}:
            return _undecided(judged, "all hosts with this model have that, and may be of another kind")
    # A part with no namesake was held to others of its model. That fails no host in two cases: most hosts have such a
    # part, as with a slower NIC for storage; or it is an extra part, without which the host is like the others.
    if (
        has_no_namesake
        and judged.status != "ok"
        and (2 * alike.hosts_with[row.value] > nhosts or _is_extra(row, alike))
    ):
        fix = _NAME_THE_PORTS if row.check == "port_rate" else f"if it is meant so, ignore {row.check}"
        return replace(judged, status="inconclusive", reason=f"it is unlike others of its model; {fix}")
    return judged


def _is_extra(row: DoctorRow, of_model: _Alike) -> bool:
    """Whether the row's host has more parts of this model than any other host."""
    parts = Counter(other.host for other in of_model.rows)
    return parts[row.host] > max((count for host, count in parts.items() if host != row.host), default=parts[row.host])


def _down(row: DoctorRow, named: _Alike, is_alone: bool, is_cut_off: bool) -> DoctorRow:
    """Judges a port that is not up. `is_cut_off` means that its host has no port up, while another host has.

    A port that looks unused to its own host comes here as `ok`, and stays so if it is down on every host.
    """
    up = named.values["ACTIVE"]
    if 2 * up >= len(named.rows) or (is_alone and row.status != "ok") or (is_cut_off and len(named.rows) == 1):
        return replace(row, status="failed", expected="ACTIVE", reason="")
    if up and is_cut_off:
        return replace(row, status="failed", reason="none of this host's ports is up; " + CHECKS[row.check].fix)
    if up or row.status != "ok":
        return replace(row, status="inconclusive", reason=f"it is down on most hosts; {_NAME_THE_PORTS}")
    return replace(row, expected="", reason="it is taken as not cabled")


def _undecided(row: DoctorRow, why: str) -> DoctorRow:
    return replace(row, status="inconclusive", reason=f"{why}; if it is meant so, ignore {row.check}")


def _same(row: DoctorRow, alike: _Alike) -> DoctorRow:
    if alike.majority is None:
        reason = "the hosts differ and none is in the majority; make them equal, or run on more"
        return replace(row, status="inconclusive", reason=reason)
    row, worse = replace(row, expected=alike.majority), CHECKS[row.check].worse
    if row.value == alike.majority:
        return row
    return replace(row, status="failed") if worse(row.value, alike.majority) else _undecided(row, "it may be no worse")


def _version(row: DoctorRow, alike: _Alike) -> DoctorRow:
    if alike.majority and natural_order(row.value) > natural_order(alike.majority):
        return replace(row, expected=alike.majority, reason=f"it is newer, {NO_WORSE}")
    judged = _same(row, alike)
    return replace(judged, status="failed", reason="") if alike.majority and row.value != alike.majority else judged


def _more_than(row: DoctorRow, alike: _Alike) -> Counter[str]:
    return Counter({value: count for value, count in alike.values.items() if _amount(value) > _amount(row.value)})


def _rate(row: DoctorRow, alike: _Alike) -> DoctorRow:
    """A part fails if two others are faster, or half of all. One faster part among many may be the odd one itself.

    With ports of 200, 400 and 400 Gb/s the first fails. With 200, 200 and 400 it is undecided.
    """
    if not (more := _more_than(row, alike)):
        return replace(row, expected=row.value)
    row = replace(row, expected=more.most_common(1)[0][0])
    if more.total() > 1 or 2 * more.total() >= alike.values.total():
        return replace(row, status="failed")
    return _undecided(row, "only one has that, so find out which is meant")


def _count(row: DoctorRow, alike: _Alike) -> DoctorRow:
    """A host with fewer GPUs or ports has either lost some or was built so. For hosts with these counts of GPUs:

    7, 8, 8, 8   the first fails: most have more, and nobody builds a host with 7
    7, 8         the first fails: half have more, and 7 beside a power of two looks like a loss
    4, 8, 8, 8   undecided: 4 may be another design
    8, 8, 8, 9   all pass: one host has an extra part
    """
    if not (more := _more_than(row, alike)):
        is_extra = alike.majority and alike.majority != row.value
        return replace(
            row, expected=alike.majority or row.value, reason=f"that is more, {NO_WORSE}" if is_extra else ""
        )
    row = replace(row, expected=more.most_common(1)[0][0])
    own, theirs = round(_amount(row.value)), round(_amount(row.expected))
    is_other_design = may_be_built_so(own, theirs)
    looks_broken = own == 0 or (theirs.bit_count() == 1 and own.bit_count() > 1)
    lead = 2 * more.total() - alike.values.total()  # above 0 if most hosts have more, and 0 if half of them do
    if (lead > 0 and not is_other_design) or (lead == 0 and looks_broken):
        return replace(row, status="failed")
    if lead < 0 and more.total() == 1 and not (looks_broken or is_other_design):
        return replace(row, expected=row.value)
    return _undecided(row, "it may be another kind of host, or have lost some")


def _amount(value: str) -> float:
    """The number in `400 Gb/s` or `Gen5`."""
    return float(number[0]) if (number := re.search(r"[0-9]+(\.[0-9]+)?", value)) else 0.0
