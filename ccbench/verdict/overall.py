"""One verdict for several runs: that of the runs that still count."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ccbench.core.text import joined, some
from ccbench.verdict.assessment import Assessment, combined, held_to_each_other
from ccbench.verdict.runs import JudgedRun, still_counting

AssessedRun = JudgedRun[Assessment]
_DATE, _MINUTE, _SECOND = slice(0, 10), slice(11, 16), slice(11, 19)  # of 2026-01-31T19:28:05
_VERBS = {
    "PASS": "passed",
    "FAIL": "failed",
    "INCOMPLETE": "broke",
    "INCONCLUSIVE": "was inconclusive",
    "MEASURED": "showed no fault",
    "WRONG DATA": "had wrong data",
}


@dataclass(frozen=True)
class Overall:
    runs: Sequence[AssessedRun]  # oldest first

    @cached_property
    def counting(self) -> dict[AssessedRun, Assessment]:
        """The runs that still count, each with its verdict on the hosts that it counts for."""
        runs = still_counting(self.runs)
        own = [run.item.for_hosts(run.counts_for) if run.is_partly_replaced else run.item for run in runs]
        return dict(zip(runs, held_to_each_other(own), strict=True))

    @cached_property
    def current(self) -> list[AssessedRun]:
        """The runs that count, less any pass from before a run broke: its figures would be taken for tonight's."""
        broken = [run for run in self.counting if not run.is_whole]
        return [run for run in self.counting if not any(_broke_since(run, later) for later in broken)]

    @cached_property
    def verdict(self) -> Assessment:
        parts = self._parts()
        whole = combined(list(parts.values()))
        if any(own.word == "FAIL" for own in parts.values()):  # one run that broke does not hide another's failure
            whole = replace(whole, symptoms=[replace(s, code=None) if s.exit_code else s for s in whole.symptoms])
        alike = [run for run, own in parts.items() if own.word == whole.word]
        deciding = alike[-1]  # the latest run that has the overall verdict
        text = parts[deciding].text
        if len(parts) > 1 and whole.word == "MEASURED":
            text = f"{len(parts)} runs; no suite judged them"
            if passed := len(parts) - len(alike):
                unjudged = some((run.run.name for run in alike), 3)
                text = f"{passed} of {len(parts)} runs passed, and no suite judged {unjudged}; --run-id picks runs"
        elif len(parts) > 1:
            text = f"{len(alike)} of {len(parts)} runs: {text}"
        good_since = [run for run in self.runs[self.runs.index(deciding) + 1 :] if not run.item.faults]
        why_kept = _why_kept(deciding, good_since[0]) if whole.faults and good_since else ""
        text = joined(text, self._last_change(deciding), why_kept, by="; ")
        return replace(whole, headline=text, all_clear=text)

    def _parts(self) -> dict[AssessedRun, Assessment]:
        """Leaves out a plain run that a suite has judged with --results. It would turn that PASS into MEASURED."""
        judged_ids = {name for run in self.counting for row in run.run.verdicts for name in row.evidence.split(",")}
        parts = {}
        for run, own in self.counting.items():
            if own.word != "MEASURED" or run.run.run.run_id not in judged_ids:
                parts[run] = own
        return parts or self.counting

    def _last_change(self, run: AssessedRun) -> str:
        """Such as `failed at 19:28, passed at 19:29 UTC`; empty if the runs that it replaces all fared as it did."""
        chain = [run, *(earlier for earlier in reversed(self.runs) if earlier.replaced_by is run)]  # latest first
        at = next((at for at, earlier in enumerate(chain) if earlier.item.word != run.item.word), None)
        if at is None:
            return ""
        before, after = chain[at], chain[at - 1]
        first, second = _as_times(before.run.started, after.run.started, today=run.run.started[_DATE])
        bad = sum(bool(one.item.faults) for one in chain)
        tally = f"{bad} of these {len(chain)} runs did not pass" if len(chain) > 2 and bad else ""
        return joined(f"{_VERBS[before.item.word]} {first}, {_VERBS[after.item.word]} {second} UTC", tally, by="; ")


def _as_times(first: str, second: str, today: str) -> list[str]:
    """Two ISO times in words, with the date only if either is not `today`, and seconds only if they need them."""
    same_minute = first[: _MINUTE.stop] == second[: _MINUTE.stop]
    clock = _SECOND if same_minute else _MINUTE
    if first[_DATE] == second[_DATE] == today:
        return [f"at {time[clock]}" for time in (first, second)]
    return [f"on {time[_DATE]} at {time[clock]}" for time in (first, second)]


def _broke_since(run: AssessedRun, later: AssessedRun) -> bool:
    """Whether `run` had no fault, and the broken run `later` came after it on one of its hosts or in its file."""
    if run.item.faults or later.run.clock <= run.run.clock:
        return False
    return not set(later.hosts).isdisjoint(run.hosts) if later.hosts else later.run.source == run.run.source


def _why_kept(bad: AssessedRun, later: AssessedRun) -> str:
    """Why a run that did not pass still counts, though a later one had no fault."""
    if bad.is_wrong:
        return "later runs do not clear wrong data; choose runs with --run-id"
    if not bad.run.clock or not later.run.clock:
        return "no other run replaces it, since the files do not say which came later"
    if not bad.hosts or not later.hosts:
        return "a later run does not replace it, since the files do not name the hosts"
    has_same_hosts = set(bad.blamed or bad.counts_for) <= set(later.hosts)
    other = "tested less, or had laxer limits" if has_same_hosts else "was on other hosts"
    return f"a later run does not replace it, since it {other}"
