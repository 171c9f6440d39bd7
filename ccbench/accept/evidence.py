"""Finds the rows that count for a check: of all matching rows in the runs, those that no later run replaces."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ccbench.accept.stages import other_env
from ccbench.accept.suite import Check, Suite
from ccbench.benchmarks.matched_rows import MatchedRows, Selection, StageRows
from ccbench.results.records import Measurement
from ccbench.verdict.runs import JudgedRun, Soak, still_counting


class StageMatch(NamedTuple):
    """The rows that one stage of a run has for one of a check's measurements."""

    stage: StageRows
    matched: MatchedRows


Match = JudgedRun[StageMatch]
"""Such rows, with what is needed to tell whether a later run replaces them."""


@dataclass
class Evidence:
    """All that the stored runs have for one check."""

    wanted: list[tuple[str, str]] = field(default_factory=list)  # its measurements, such as (all_reduce float sum, 8M)
    counting: list[Match] = field(default_factory=list)
    too_small: list[Match] = field(default_factory=list)  # left out for too few ranks, since another run has enough
    near_misses: list[str] = field(default_factory=list)  # what the runs have instead, such as `dtype half`
    offered: list[StageMatch] = field(default_factory=list)  # every match, whether it counts or not

    @cached_property
    def stages(self) -> list[StageRows]:
        return list(dict.fromkeys(match.item.stage for match in self.counting))

    @cached_property
    def rows(self) -> list[Measurement]:
        return rows_of(self.counting)

    @cached_property
    def replaced_hosts(self) -> dict[StageRows, set[str]]:
        """For each stage, those of its hosts for which only other runs count."""
        counts_for: dict[StageRows, set[str]] = defaultdict(set)
        for match in self.counting:
            counts_for[match.item.stage].update(match.counts_for)
        all_hosts = set[str]().union(*counts_for.values())
        return {stage: all_hosts.intersection(stage.stored.hosts) - hosts for stage, hosts in counts_for.items()}


def rows_of(matches: Sequence[Match]) -> list[Measurement]:
    """Each row once, though it may match twice: two sizes can round to the same one."""
    return list({id(row): row for match in matches for row in match.item.matched.rows}.values())


def gather(suite: Suite, check: Check, runs: Sequence[Sequence[StageRows]]) -> Evidence:
    """`runs` has the stages of each run, oldest first."""
    evidence = Evidence()
    by_measurement: dict[tuple[str, str], list[Match]] = defaultdict(list)
    # What a check wants can depend on the run, as default sizes do on the device. Runs with a match decide it.
    wanted_of_matching: list[tuple[str, str]] = []
    wanted_of_first: Sequence[tuple[str, str]] = ()
    for stages in runs:
        nearest: dict[Hashable, int] = {}  # for each measurement and its hosts, the distance of the stages that count
        for distance, stage, selection in _selections(check, stages):
            evidence.near_misses += selection.near_misses
            wanted_of_first = wanted_of_first or selection.wanted
            if selection.matches:
                wanted_of_matching += selection.wanted
            for matched in selection.matches:
                match = _match(stage, _on_backend(matched, suite.backend))
                evidence.offered.append(match.item)
                if nearest.setdefault((matched.measurement, tuple(match.hosts)), distance) == distance:
                    by_measurement[matched.measurement].append(match)
    evidence.wanted = list(dict.fromkeys(wanted_of_matching or wanted_of_first))

    min_ranks = max(check.min_ranks or 0, suite.min_ranks or 0)
    for matches in by_measurement.values():
        if len(matches) > 1:
            _note_verdicts(check, matches)
        counting = still_counting(matches)
        small = [match for match in counting if _has_fewer_ranks(match.item.matched, min_ranks)]
        if len(small) < len(counting):
            evidence.too_small += small
            evidence.counting += [match for match in counting if match not in small]
        else:  # with no larger run, the small ones are judged, and fail for their ranks
            evidence.counting += counting
    return evidence


def _has_fewer_ranks(matched: MatchedRows, min_ranks: int) -> bool:
    return not matched.is_one_host and (matched.job_ranks or 0) < min_ranks


def _note_verdicts(check: Check, matches: Sequence[Match]) -> None:
    """Whether a later scan replaces an earlier one depends on what each found, so each is first judged alone."""
    for match in matches:
        if match.item.matched.is_whole_run:
            found = check.benchmark.assessed(match.run, match.item.matched.rows, check.criteria)
            match.asked, match.blamed, match.ranks = found.asked, found.blamed, found.ranks
            match.levels, match.has_faults = found.levels, bool(found.faults)


def _selections(check: Check, stages: Sequence[StageRows]) -> Iterator[tuple[int, StageRows, Selection]]:
    """What each stage of one run has for the check, with its distance: how far their variables differ.

    If the run has a check of the same name, only that stage is used. Otherwise all are, the nearest first.
    """

    def distance(stage: StageRows) -> int:
        return len(stage.tuning.items() ^ check.env.items())

    same_name = [stage for stage in stages if stage.name == check.name]
    for stage in same_name or sorted(stages, key=distance):
        selection = check.benchmark.selected(check.plan, stage)
        if selection.matches and (instead := other_env(stage, check.env)):
            selection = Selection(selection.wanted, near_misses=[instead])
        yield distance(stage), stage, selection


def _on_backend(matched: MatchedRows, backend: str | None) -> MatchedRows:
    """Where several backends raced, keeps the rows of the one that the suite names."""
    kept = [row for row in matched.rows if not row.impl or row.backend == backend]
    return replace(matched, rows=kept) if 0 < len(kept) < len(matched.rows) else matched


def _match(stage: StageRows, matched: MatchedRows) -> Match:
    named_hosts = dict.fromkeys(host for row in matched.rows for host in row.host_names)
    return JudgedRun(
        StageMatch(stage, matched),
        stage.stored,
        hosts=list(named_hosts or stage.stored.hosts),
        # A run that checked no data asks less than one that did.
        asked={"checked": all(row.status != "unchecked" for row in matched.rows)},
        ranks=matched.ranks or 0,
        soak=Soak.of(matched.rows),
        is_whole=not stage.lacks and not matched.shortfall,
        is_wrong=any(row.is_wrong for row in matched.rows) or stage.has_wrong_compute,
    )
