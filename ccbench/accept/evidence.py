"""The rows that count for a check: of all that the runs offer it, those that no later run replaces."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ccbench.accept.stages import other_env
from ccbench.accept.suite import Check, Suite
from ccbench.benchmarks.offers import Offer, Selection, StageRows
from ccbench.results.records import Measurement
from ccbench.verdict.runs import Claim, Soak, still_counting


class Offered(NamedTuple):
    stage: StageRows
    offer: Offer


@dataclass
class Evidence:
    wanted: list[tuple[str, str]] = field(default_factory=list)
    counting: list[Claim[Offered]] = field(default_factory=list)
    too_small: list[Claim[Offered]] = field(default_factory=list)  # beside a run with enough ranks, for another check
    near_misses: list[str] = field(default_factory=list)
    offered: list[Offered] = field(default_factory=list)  # whether it counts or not

    @cached_property
    def stages(self) -> list[StageRows]:
        return list(dict.fromkeys(claim.item.stage for claim in self.counting))

    @cached_property
    def rows(self) -> list[Measurement]:
        return rows_of(self.counting)

    @cached_property
    def replaced_hosts(self) -> dict[StageRows, set[str]]:
        """For each stage, those of its hosts for which only other runs count."""
        own: dict[StageRows, set[str]] = defaultdict(set)
        for claim in self.counting:
            own[claim.item.stage].update(claim.counts_for)
        every = set[str]().union(*own.values())
        return {stage: every.intersection(stage.stored.hosts) - hosts for stage, hosts in own.items()}


def rows_of(claims: Sequence[Claim[Offered]]) -> list[Measurement]:
    """Two sizes may round to one row."""
    return list({id(row): row for claim in claims for row in claim.item.offer.rows}.values())


def gather(suite: Suite, check: Check, runs: Sequence[Sequence[StageRows]]) -> Evidence:
    """`runs` has the stages of each, in the order of time."""
    evidence, claims = Evidence(), defaultdict[tuple[str, str], list[Claim[Offered]]](list)
    wanted: dict[bool, dict[tuple[str, str], None]] = {True: {}, False: {}}  # by runs that offer some, and by others
    for stages in runs:
        nearest: dict[Hashable, int] = {}  # for each measurement and its hosts, the distance of the stages that count
        for distance, stage, selection in _selections(check, stages):
            evidence.near_misses += selection.near_misses
            wanted[bool(selection.offers)] |= dict.fromkeys(
                selection.wanted if selection.offers or not wanted[False] else ()
            )
            for claim in (_claim(stage, _on_backend(offer, suite.backend)) for offer in selection.offers):
                if nearest.setdefault((claim.item.offer.measurement, tuple(claim.hosts)), distance) == distance:
                    claims[claim.item.offer.measurement].append(claim)
                evidence.offered.append(claim.item)
    evidence.wanted = list(wanted[True] or wanted[False])
    enough = max(check.min_ranks or 0, suite.min_ranks or 0)
    for own in claims.values():
        for claim in (claim for claim in own if claim.item.offer.is_whole_run and len(own) > 1):
            found = check.benchmark.assessed(claim.run, claim.item.offer.rows, check.criteria)
            claim.asked, claim.blamed, claim.ranks = found.asked, found.blamed, found.ranks
            claim.levels, claim.has_faults = found.levels, bool(found.faults)
        counting = still_counting(own)
        small = [c for c in counting if not c.item.offer.is_one_host and (c.item.offer.job_ranks or 0) < enough]
        evidence.too_small += small if len(small) < len(counting) else []
        evidence.counting += [claim for claim in counting if claim not in small] or counting
    return evidence


def _selections(check: Check, stages: Sequence[StageRows]) -> Iterator[tuple[int, StageRows, Selection]]:
    """Of an `accept` run that has a check of this name, only that one. Else the nearest in its variables first."""

    def distance(stage: StageRows) -> int:
        return len(stage.tuning.items() ^ check.env.items())

    for stage in [stage for stage in stages if stage.name == check.name] or sorted(stages, key=distance):
        selection = check.benchmark.selected(check.plan, stage)
        if selection.offers and (instead := other_env(stage, check.env)):
            selection = Selection(selection.wanted, near_misses=[instead])
        yield distance(stage), stage, selection


def _on_backend(offer: Offer, backend: str | None) -> Offer:
    """Of a race between several backends, the rows of the one that the suite names."""
    own = [row for row in offer.rows if not row.impl or row.backend == backend]
    return replace(offer, rows=own) if 0 < len(own) < len(offer.rows) else offer


def _claim(stage: StageRows, offer: Offer) -> Claim[Offered]:
    named = dict.fromkeys(host for row in offer.rows for host in row.host_names)
    return Claim(
        Offered(stage, offer),
        stage.stored,
        list(named or stage.stored.hosts),
        # A run that checked no data asks less than one that did.
        {"checked": all(row.status != "unchecked" for row in offer.rows)},
        offer.ranks or 0,
        soak=Soak.of(offer.rows),
        is_whole=not stage.lacks and not offer.shortfall,
        is_wrong=any(row.is_wrong for row in offer.rows) or stage.has_wrong_compute,
    )
