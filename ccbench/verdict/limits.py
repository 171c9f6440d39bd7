"""Holds rows to the limits of a suite's check: every size, group and pass of a soak, and never an average."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ccbench.core import units
from ccbench.core.text import clock_time, joined, some
from ccbench.results.records import Measurement
from ccbench.verdict.advice import EXCLUDE
from ccbench.verdict.assessment import Criteria, Margin, Symptom
from ccbench.verdict.blame import Blame, Pattern, blame_hosts
from ccbench.verdict.stated_limit import stated_limit

LIMIT = "limit"  # the topic of a missed limit
# A row whose median meets a limit still fails if at least this many of its samples, and this share of them, miss it.
_SURE_SAMPLES, _SURE_SHARE = 3, 0.25


class ShareOfExpected(float):
    """A limit that is a share of the rate that each row is expected to reach: 0.85 for `min_busbw: 85%`."""

    def expected(self, row: Any) -> float | None:
        raise NotImplementedError


@dataclass(frozen=True)
class Limit:
    """A key of a suite's check. It is a lower bound if it starts with min, else an upper one."""

    column: str = ""  # the row's column that it limits, for messages
    read: Callable[[Any], float | None] | None = None  # that figure; None if the benchmark applies the limit itself
    unit: str = ""
    parse: Callable[[str], float] = units.number(above=0)  # noqa: RUF009
    signed: bool = False  # zero and negative figures are valid too
    in_figure_unit: bool = False  # each row has its own unit, as a probe's does, so `unit` is not used
    slowed: Callable[[float, float], float] | None = None  # (figure, n): the figure if the samples took n times as long
    needs: Mapping[str, str] = field(default_factory=dict)  # settings without which no row has the figure
    applies_to: Callable[[Any], bool] = lambda row: True
    more_samples: str = "`duration: 1m`"  # what to add to the check when a few slow samples leave it undecided
    problem: Callable[[Any], str] = lambda plan: ""  # why the limit cannot be used with this plan; empty if it can

    def value_of(self, row: Measurement) -> float | None:
        """None for a figure that was never measured."""
        value = self.read(row) if self.read else None
        return value if value is not None and math.isfinite(value) and (self.signed or value > 0) else None


def held_to_limits(
    rows: Sequence[Measurement], criteria: Criteria, known: Mapping[str, Limit], by_host: bool
) -> tuple[list[Margin], list[Symptom]]:
    """`by_host` says that the check measures hosts or devices one by one, so that even a lone host can be blamed."""
    all_margins: list[Margin] = []
    symptoms: list[Symptom] = []
    for key, value in criteria.limits.items():
        limit = known[key]
        if not limit.read:
            continue
        margins = []
        for row in rows:
            if not row.figure or not limit.applies_to(row):
                continue
            found = _margin(key, value, limit, row.without_host or row)
            if isinstance(found, Symptom):
                symptoms.append(found)
            elif found.margin_pct < 0 and row.is_held_back_by_host and not row.without_host:
                symptoms.append(
                    _undecided(
                        row,
                        f"{row.description} misses {key}",
                        "the host's calls bound it, and the library's own time is not known",
                        "limit larger sizes",
                    )
                )
            else:
                margins.append(found)
        all_margins += margins
        symptoms += of_margins(key, limit, margins, by_host, criteria.written)
    return all_margins, symptoms


def _undecided(row: Measurement, seen: str, evidence: str, advice: str) -> Symptom:
    hosts = tuple(row.host_names)
    return Symptom("inconclusive", "inconclusive", seen, suspects=hosts, evidence=evidence, advice=advice)


def _margin(key: str, given: float, limit: Limit, row: Measurement) -> Margin | Symptom:
    """How far the row is from the limit, or why that cannot be said."""
    required = given
    if isinstance(given, ShareOfExpected):
        required = given * (given.expected(row) or 0)
        if not required:
            return _undecided(
                row,
                f"the expected rate of {row.title} is unknown",
                "a share needs a run across hosts, on NICs of a known rate",
                f"give {key} in {limit.unit}",
            )
    if (value := limit.value_of(row)) is not None:
        return Margin(key, value, required, row.figure_unit if limit.in_figure_unit else limit.unit, row)
    seen = f"no {limit.column} for {row.description}"
    if limit.needs:
        needed = ", ".join(f"`{name}: {text}`" for name, text in limit.needs.items())
        return _undecided(row, seen, "", f"give {key} a check of its own, with {needed}")
    return Symptom("missing", "missing", seen, suspects=tuple(row.host_names))


def of_margins(
    key: str, limit: Limit, margins: Sequence[Margin], by_host: bool, written: Mapping[str, Any] | None = None
) -> Iterator[Symptom]:
    """One symptom for all rows that miss the limit, and one for each row of which only some samples do.

    `written` is the check as the suite has it, so that the figures can be given in the suite's unit.
    """
    missed = [margin for margin in margins if margin.margin_pct < 0]
    blame = _blame(limit, margins, by_host)
    if missed:
        # A miss that noise could explain blames nobody, but its hosts are not cleared either.
        suspects = list(blame.suspects)
        for margin in missed:
            if not margin.stands_out:
                suspects += (host for host in margin.row.host_names if host not in blame.blamed)
        blame = Blame(blame.blamed, tuple(dict.fromkeys(suspects)))
        yield _missed_limit(missed, len(margins), blame, written or {})
    for margin in margins:
        if slow := _margin_of_slow_samples(limit, margin):
            yield _slow_samples(key, limit, slow, blame, written or {})


def _blame(limit: Limit, margins: Sequence[Margin], by_host: bool) -> Blame:
    blame = blame_hosts((margin.row.host_names, _pattern(limit, margin)) for margin in margins)
    hosts = {host for margin in margins for host in margin.row.host_names}
    if len(hosts) == 1 and not by_host:
        return Blame((), blame.blamed)  # with no other host to compare it with, the limit may as well be wrong
    return blame


def _pattern(limit: Limit, margin: Margin) -> Pattern:
    """Whether a row accuses its hosts, clears them, or does neither."""
    if margin.margin_pct < 0:
        return Pattern.ALWAYS if margin.stands_out else Pattern.UNCLEAR
    if slow := _margin_of_slow_samples(limit, margin):
        return Pattern.ALWAYS if _is_sure(margin.row) and slow.stands_out else Pattern.UNCLEAR
    return Pattern.GOOD


def _figures(margin: Margin, written: Mapping[str, Any]) -> str:
    return stated_limit(margin.limit, margin.required, margin.unit, written).beside(margin.measured, margin.margin_pct)


def _missed_limit(missed: Sequence[Margin], judged: int, blame: Blame, written: Mapping[str, Any]) -> Symptom:
    worst = min(missed, key=lambda margin: margin.margin_pct)
    is_soak = any(margin.row.cycle for margin in missed)
    culprits, evidence = worst.row.description, _figures(worst, written)
    if judged > 1:
        culprits = f"{len(missed)} of {judged} {'passes' if is_soak else 'rows'}"
        evidence += f"; the worst is {worst.row.description}"
    times = sorted(clock_time(margin.row.started_at) for margin in missed if margin.row.started_at)
    seen = joined(
        f"{worst.limit} is missed by {culprits}",
        f"on {some(blame.blamed)}" if blame.blamed else "",
        f"at {some(times, 3)}" if is_soak and times else "",
    )
    return Symptom("slow", LIMIT, seen, *blame, evidence=evidence, advice=_advice(blame.blamed, missed))


def _advice(blamed: Sequence[str], missed: Sequence[Margin]) -> str:
    """Empty for the usual advice, a link scan. That is of no use where nothing crossed the network."""
    if blamed:
        return EXCLUDE
    if all(len(margin.row.host_names) == 1 for margin in missed):
        return "run `ccbench doctor`, and check that the limit suits the hosts"
    return ""


def _slow_samples(key: str, limit: Limit, slow: Margin, blame: Blame, written: Mapping[str, Any]) -> Symptom:
    row, group = slow.row, slow.row.slow_group
    assert group
    seen = f"{group.share:.0%} of the samples of {row.description} miss {key}"
    evidence = joined(_figures(slow, written), f"around {clock_time(row.worst_at)}" if row.worst_at else "")
    if not _is_sure(row):
        return _undecided(row, seen, evidence, f"to decide, give the check {limit.more_samples}")
    blamed = tuple(host for host in row.host_names if host in blame.blamed)
    suspects = tuple(host for host in row.host_names if host in blame.suspects)
    return Symptom("slow", LIMIT, seen, blamed, suspects, evidence=evidence, advice=_advice(blamed, [slow]))


def _margin_of_slow_samples(limit: Limit, margin: Margin) -> Margin | None:
    """For a row whose median meets the limit while a group of its samples misses it: that group's margin.

    A row with a median of 400 GB/s, of which 8 samples in 20 took twice as long, has such a group at 200 GB/s.
    """
    if margin.margin_pct < 0 or not limit.slowed or not (group := margin.row.slow_group):
        return None
    slow = margin._replace(measured=limit.slowed(margin.measured, group.slowdown))
    return slow if slow.margin_pct < 0 else None


def _is_sure(row: Measurement) -> bool:
    group = row.slow_group
    return bool(group and group.samples >= _SURE_SAMPLES and group.share >= _SURE_SHARE)
