"""Holds rows to the limits of a suite's check: every size, group and pass of a soak, and never an average."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ccbench.core import units
from ccbench.core.text import clock_time, figure, joined, some
from ccbench.results.records import Measurement
from ccbench.verdict.assessment import Margin, Symptom
from ccbench.verdict.blame import Blame, Pattern, blame_hosts

LIMIT = "limit"  # the topic of one that was missed
_SURE_SAMPLES, _SURE_SHARE = 3, 0.25  # of a row's samples that miss a limit, for it to fail whatever its median


class ShareOfExpected(float):
    """A limit's value that is a part of what each row is expected to reach, such as 0.85."""

    def expected(self, row: Any) -> float | None:
        raise NotImplementedError


@dataclass(frozen=True)
class Limit:
    """A key of a suite's check. It is a lower bound if it starts with min, else an upper one."""

    column: str = ""  # of the row, for messages
    read: Callable[[Any], float | None] | None = None  # None where the benchmark's `assess` holds the rows to it
    unit: str = ""  # empty for that of the row's figure, where `in_figure_unit`
    parse: Callable[[str], float] = units.number(above=0)  # noqa: RUF009
    signed: bool = False  # a figure of zero or less may be true
    in_figure_unit: bool = False
    slowed: Callable[[float, float], float] | None = None  # the figure, for samples that took so many times as long
    needs: Mapping[str, str] = field(default_factory=dict)  # settings without which no row has the figure
    applies_to: Callable[[Any], bool] = lambda row: True
    more_samples: str = "`duration: 1m`"  # what a check can be given to settle a few slow ones
    problem: Callable[[Any], str] = lambda plan: ""  # why it does not suit a plan

    def value_of(self, row: Measurement) -> float | None:
        """None for a figure that was never measured."""
        value = self.read(row) if self.read else None
        return value if value is not None and math.isfinite(value) and (self.signed or value > 0) else None


def held_to_limits(
    rows: Sequence[Measurement], given: Mapping[str, float], known: Mapping[str, Limit], by_host: bool
) -> tuple[list[Margin], list[Symptom]]:
    """`by_host` says that the check takes hosts or devices one by one, so that even a lone one answers for its rows."""
    margins: list[Margin] = []
    symptoms: list[Symptom] = []
    for key, value in given.items():
        if not (limit := known[key]).read:
            continue
        own = []
        for row in (row for row in rows if row.figure and limit.applies_to(row)):
            found = _margin(key, value, limit, row.without_host or row)
            if isinstance(found, Margin) and found.margin_pct < 0 and row.is_held_back_by_host and not row.without_host:
                unknown = "the host's calls bound it, and the library's own time is not known"
                text = f"{row.description} misses {key}, but {unknown}; limit larger sizes"
                symptoms.append(Symptom("inconclusive", "inconclusive", text, suspects=tuple(row.host_names)))
            elif isinstance(found, Margin):
                own.append(found)
            else:
                symptoms.append(found)
        margins += own
        symptoms += of_margins(key, limit, own, by_host)
    return margins, symptoms


def _margin(key: str, given: float, limit: Limit, row: Measurement) -> Margin | Symptom:
    required = given * (given.expected(row) or 0) if isinstance(given, ShareOfExpected) else given
    hosts = tuple(row.host_names)
    if isinstance(given, ShareOfExpected) and not required:
        text = f"the expected rate of {row.title} is unknown, as within a host; give {key} in {limit.unit}"
        return Symptom("inconclusive", "inconclusive", text, suspects=hosts)
    if (value := limit.value_of(row)) is not None:
        return Margin(key, value, required, row.figure_unit if limit.in_figure_unit else limit.unit, row)
    if limit.needs:
        needed = ", ".join(f"`{name}: {text}`" for name, text in limit.needs.items())
        text = f"no {limit.column} for {row.description}; give {key} a check of its own, with {needed}"
        return Symptom("inconclusive", "inconclusive", text, suspects=hosts)
    return Symptom("missing", "missing", f"no {limit.column} for {row.description}", suspects=hosts)


def of_margins(key: str, limit: Limit, margins: Sequence[Margin], by_host: bool) -> Iterator[Symptom]:
    missed = [margin for margin in margins if margin.margin_pct < 0]
    unsteady = [(margin, slow) for margin in margins if (slow := _of_slow_samples(limit, margin))]
    patterns = dict.fromkeys(map(id, (*missed, *(margin for margin, _ in unsteady))), Pattern.UNCLEAR)
    patterns |= {id(margin): Pattern.ALWAYS for margin in missed if margin.stands_out}
    patterns |= {id(margin): Pattern.ALWAYS for margin, slow in unsteady if _is_sure(margin.row) and slow.stands_out}
    blame = blame_hosts((margin.row.host_names, patterns.get(id(margin), Pattern.GOOD)) for margin in margins)
    if not by_host and len({host for margin in margins for host in margin.row.host_names}) == 1:
        blame = Blame((), blame.blamed)  # with nothing to compare it with, the limit may as well be wrong
    if missed:
        doubted = (host for m in missed if not m.stands_out for host in m.row.host_names if host not in blame.blamed)
        blame = blame._replace(suspects=tuple(dict.fromkeys((*blame.suspects, *doubted))))
        yield missed_limit(key, missed, len(margins), blame)
    for margin, slow in unsteady:
        row, group = margin.row, margin.row.slow_group
        assert group
        when = f" around {clock_time(row.worst_at)}" if row.worst_at else ""
        level = f"{figure(slow.measured)} {slow.unit}"
        text = f"{group.share:.0%} of the samples of {row.description} miss {key}, at {level}{when}"
        blamed = tuple(host for host in row.host_names if host in blame.blamed)
        if _is_sure(row):
            yield Symptom("slow", LIMIT, text, blamed, tuple(host for host in row.host_names if host in blame.suspects))
        else:
            advice = f"to decide, give the check {limit.more_samples}"
            yield Symptom("inconclusive", "inconclusive", f"{text}; {advice}", suspects=tuple(row.host_names))


def missed_limit(key: str, missed: Sequence[Margin], of: int, blame: Blame) -> Symptom:
    is_soak = any(margin.row.cycle for margin in missed)
    times = sorted(clock_time(margin.row.started_at) for margin in missed if margin.row.started_at)
    text = joined(
        f"{key} is missed by {len(missed)} of {of} {'passes' if is_soak else 'rows'}",
        f"on {some(blame.blamed)}" if blame.blamed else "",
        f"at {some(times, 3)}" if is_soak and times else "",
    )
    return Symptom("slow", LIMIT, text, *blame)


def _of_slow_samples(limit: Limit, margin: Margin) -> Margin | None:
    """A row does not pass on its median while a group of its samples misses the limit."""
    if margin.margin_pct < 0 or not limit.slowed or not (group := margin.row.slow_group):
        return None
    slow = margin._replace(measured=limit.slowed(margin.measured, group.slowdown))
    return slow if slow.margin_pct < 0 else None


def _is_sure(row: Measurement) -> bool:
    group = row.slow_group
    return bool(group and group.samples >= _SURE_SAMPLES and group.share >= _SURE_SHARE)
