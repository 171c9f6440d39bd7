"""The verdict on several runs: which still stand, which a later one replaces, and what they amount to.

A run is replaced only by a later, whole run on the same hosts that was asked all that it was. So a cluster that
failed a suite and passes it after a repair has passed, and one that then passes `smoke`, or a laxer limit, has not.
Nothing replaces a run with wrong data.
"""

import json
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ccbench.core.text import joined, some
from ccbench.results.outcome import Standing, overall
from ccbench.results.stored import INCIDENTAL, WITHOUT_BLAMED, StoredRun, series_key

_MOST_CANDIDATES = 50  # later runs on the same hosts that each run is held against
_VERBS = {
    "PASS": "passed",
    "FAIL": "failed",
    "INCOMPLETE": "broke",
    "INCONCLUSIVE": "was inconclusive",
    "MEASURED": "showed no fault",
    "WRONG DATA": "had wrong data",
}


@dataclass(frozen=True, eq=False)
class JudgedRun:
    stored: StoredRun
    standing: Standing
    replaces: list["JudgedRun"] = field(default_factory=list)  # the latest first

    @cached_property
    def checks(self) -> frozenset[Hashable]:
        """With their limits. Empty for a run that had no suite."""
        if written := self.stored.written_checks:
            return frozenset(_as_text(check) for check in written)
        first = (row for row in self.stored.verdicts if not row.check.endswith(WITHOUT_BLAMED))
        return frozenset((row.check, row.limit, row.required) for row in first)

    @cached_property
    def asked(self) -> frozenset[Hashable]:
        """All that it was to measure, and to meet."""
        stored, run = self.stored, self.stored.run
        settings = stored.suite if self.checks else run.settings
        given = {(key, _as_text(value)) for key, value in settings.items() if key not in (*INCIDENTAL, "checks")}
        # A log or a CSV has no settings, so its rows must tell.
        rows = set() if settings else {(series_key(row), row.point) for row in stored.measurements}
        return frozenset({(run.command, run.backend, run.device), *self.checks, *given, *rows})

    def answers_for(self, earlier: "JudgedRun") -> bool:
        enough_ranks = (self.stored.run.nranks or 0) >= (earlier.stored.run.nranks or 0)
        return enough_ranks and bool(self.checks) == bool(earlier.checks) and self.asked >= earlier.asked

    def has_checks_of(self, earlier: "JudgedRun") -> bool:
        """On fewer hosts a suite needs another min_ranks, so that alone may differ."""
        return self.asked >= earlier.asked - {("min_ranks", _as_text(earlier.stored.suite.get("min_ranks")))}


def _as_text(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def still_standing(runs: Sequence[StoredRun], standings: Sequence[Standing]) -> list[JudgedRun]:
    """From runs in the order of time, those that no later one replaces; in the same order."""
    standing: list[JudgedRun] = []
    on_hosts: dict[Hashable, list[JudgedRun]] = defaultdict(list)
    in_file: dict[Hashable, JudgedRun] = {}
    for run in map(JudgedRun, reversed(runs), reversed(standings)):
        stored, successor = run.stored, None
        file_key = stored.source, stored.run.command, run.checks
        if stored.hosts:
            later = reversed(on_hosts[stored.place][-_MOST_CANDIDATES:])
            successor = next((other for other in later if other.answers_for(run)), None)
        elif not stored.complete and not stored.measurements and stored.outcome and not stored.outcome.hosts:
            successor = in_file.get(file_key)  # it broke before it knew its hosts, and was started again
        if successor and run.standing.word != "WRONG DATA":
            successor.replaces.append(run)
            continue
        standing.append(run)
        if stored.complete:
            on_hosts[stored.place].append(run)
            in_file[file_key] = run
    return standing[::-1]


def verdict_of(standing: Sequence[JudgedRun]) -> Standing:
    """PASS only if a suite judged every run that stands."""
    evidence = {run_id for run in standing for row in run.stored.verdicts for run_id in row.evidence.split(",")}
    counted = [run for run in standing if run.standing.word != "MEASURED" or run.stored.run.run_id not in evidence]
    counted = counted or list(standing)
    verdict = overall([run.standing for run in counted])
    unjudged = [run.stored.name for run in counted if run.standing.word == "MEASURED"]
    if verdict.word == "PASS" and unjudged:
        passed = f"{len(counted) - len(unjudged)} of {len(counted)} runs passed"
        return Standing("MEASURED", f"{passed}, and no suite judged {some(unjudged, 3)}; --run-id picks runs")
    deciding = next(run for run in reversed(counted) if run.standing.word == verdict.word)
    later = (run for run in standing[standing.index(deciding) + 1 :] if run.standing.is_good)
    kept = "" if verdict.is_good else next((_why_kept(deciding, run) for run in later if run in counted), "")
    return Standing(verdict.word, joined(verdict.text, last_change(deciding), kept, by="; "))


def _why_kept(bad: JudgedRun, later: JudgedRun) -> str:
    if bad.standing.word == "WRONG DATA":
        return "no later run outweighs wrong data"
    if not bad.stored.hosts or not later.stored.hosts:
        return "a later run does not replace it, since the files do not name the hosts"
    other = "was on other hosts" if later.stored.place != bad.stored.place else "had other checks, settings or ranks"
    return f"a later run does not replace it, since it {other}"


def last_change(run: JudgedRun) -> str:
    """Such as `failed at 19:28, passed at 19:29 UTC`; empty if the runs that it replaces all fared as it did."""
    chain = [run, *run.replaces]
    at = next((at for at, earlier in enumerate(chain) if earlier.standing.word != run.standing.word), None)
    if at is None:
        return ""
    before, after = chain[at], chain[at - 1]
    verbs = _VERBS[before.standing.word], _VERBS[after.standing.word]
    times = before.stored.run.started, after.stored.run.started
    bad = sum(not one.standing.is_good for one in chain)
    tally = f"{bad} of these {len(chain)} runs did not pass" if len(chain) > 2 and bad else ""
    if not all(times):
        return joined(f"{verbs[0]}, then {verbs[1]}", tally, by="; ")
    one_day = times[0][:10] == times[1][:10] == run.stored.run.started[:10]
    end = 19 if times[0][:16] == times[1][:16] else 16
    first, second = (f"at {time[11:end]}" if one_day else f"on {time[:10]} at {time[11:end]}" for time in times)
    return joined(f"{verbs[0]} {first}, {verbs[1]} {second} UTC", tally, by="; ")
