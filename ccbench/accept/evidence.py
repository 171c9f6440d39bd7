"""The rows that count for a check: of all that the runs offer it, those that no later run replaces."""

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
    stage: StageRows
    matched_rows: MatchedRows


@dataclass
class Evidence:
    wanted: list[tuple[str, str]] = field(default_factory=list)
    counting: list[JudgedRun[StageMatch]] = field(default_factory=list)
    too_small: list[JudgedRun[StageMatch]] = field(
        default_factory=list
    )  # beside a run with enough ranks, for another check
    near_misses: list[str] = field(default_factory=list)
    stage_match: list[StageMatch] = field(default_factory=list)  # whether it counts or not

    @cached_property
    def stages(self) -> list[StageRows]:
        return list(dict.fromkeys(judged_run.item.stage for judged_run in self.counting))

    @cached_property
    def rows(self) -> list[Measurement]:
        return rows_of(self.counting)

    @cached_property
    def replaced_hosts(self) -> dict[StageRows, set[str]]:
        """For each stage, those of its hosts for which only other runs count."""
        own: dict[StageRows, set[str]] = defaultdict(set)
        for judged_run in self.counting:
            own[judged_run.item.stage].update(judged_run.counts_for)
        every = set[str]().union(*own.values())
        return {stage: every.intersection(stage.stored.hosts) - hosts for stage, hosts in own.items()}


def rows_of(judged_runs: Sequence[JudgedRun[StageMatch]]) -> list[Measurement]:
    """Two sizes may round to one row."""
    return list({id(row): row for judged_run in judged_runs for row in judged_run.item.matched_rows.rows}.values())


def gather(suite: Suite, check: Check, runs: Sequence[Sequence[StageRows]]) -> Evidence:
    """`runs` has the stages of each, in the order of time."""
    evidence, judged_runs = Evidence(), defaultdict[tuple[str, str], list[JudgedRun[StageMatch]]](list)
    wanted: dict[bool, dict[tuple[str, str], None]] = {True: {}, False: {}}  # by runs that offer some, and by others
    for stages in runs:
        nearest: dict[Hashable, int] = {}  # for each measurement and its hosts, the distance of the stages that count
        for distance, stage, selection in _selections(check, stages):
            evidence.near_misses += selection.near_misses
            wanted[bool(selection.matches)] |= dict.fromkeys(
                selection.wanted if selection.matches or not wanted[False] else ()
            )
            for judged_run in (
                _judged_run(stage, _on_backend(matched_rows, suite.backend)) for matched_rows in selection.matches
            ):
                if (
                    nearest.setdefault((judged_run.item.matched_rows.measurement, tuple(judged_run.hosts)), distance)
                    == distance
                ):
                    judged_runs[judged_run.item.matched_rows.measurement].append(judged_run)
                evidence.stage_match.append(judged_run.item)
    evidence.wanted = list(wanted[True] or wanted[False])
    enough = max(check.min_ranks or 0, suite.min_ranks or 0)
    for own in judged_runs.values():
        for judged_run in (
            judged_run for judged_run in own if judged_run.item.matched_rows.is_whole_run and len(own) > 1
        ):
            found = check.benchmark.assessed(judged_run.run, judged_run.item.matched_rows.rows, check.criteria)
            judged_run.asked, judged_run.blamed, judged_run.ranks = found.asked, found.blamed, found.ranks
            judged_run.levels, judged_run.has_faults = found.levels, bool(found.faults)
        counting = still_counting(own)
        small = [
            c for c in counting if not c.item.matched_rows.is_one_host and (c.item.matched_rows.job_ranks or 0) < enough
        ]
        evidence.too_small += small if len(small) < len(counting) else []
        evidence.counting += [judged_run for judged_run in counting if judged_run not in small] or counting
    return evidence


def _selections(check: Check, stages: Sequence[StageRows]) -> Iterator[tuple[int, StageRows, Selection]]:
    """Of an `accept` run that has a check of this name, only that one. Else the nearest in its variables first."""

    def distance(stage: StageRows) -> int:
        return len(stage.tuning.items() ^ check.env.items())

    for stage in [stage for stage in stages if stage.name == check.name] or sorted(stages, key=distance):
        selection = check.benchmark.selected(check.plan, stage)
        if selection.matches and (instead := other_env(stage, check.env)):
            selection = Selection(selection.wanted, near_misses=[instead])
        yield distance(stage), stage, selection


def _on_backend(matched_rows: MatchedRows, backend: str | None) -> MatchedRows:
    """Of a race between several backends, the rows of the one that the suite names."""
    own = [row for row in matched_rows.rows if not row.impl or row.backend == backend]
    return replace(matched_rows, rows=own) if 0 < len(own) < len(matched_rows.rows) else matched_rows


def _judged_run(stage: StageRows, matched_rows: MatchedRows) -> JudgedRun[StageMatch]:
    named = dict.fromkeys(host for row in matched_rows.rows for host in row.host_names)
    return JudgedRun(
        StageMatch(stage, matched_rows),
        stage.stored,
        list(named or stage.stored.hosts),
        # A run that checked no data asks less than one that did.
        {"checked": all(row.status != "unchecked" for row in matched_rows.rows)},
        matched_rows.ranks or 0,
        soak=Soak.of(matched_rows.rows),
        is_whole=not stage.lacks and not matched_rows.shortfall,
        is_wrong=any(row.is_wrong for row in matched_rows.rows) or stage.has_wrong_compute,
    )
