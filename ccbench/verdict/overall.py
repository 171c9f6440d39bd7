"""One verdict for several runs: that of the runs that still count."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ccbench.core.text import joined, some
from ccbench.verdict.assessment import Assessment, combined, held_to_each_other
from ccbench.verdict.runs import JudgedRun, still_counting

AssessedRun = JudgedRun[Assessment]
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
        """Each with what it says of the hosts that it still counts for."""
        runs = still_counting(self.runs)
        own = [run.item.for_hosts(run.counts_for) if len(run.counts_for) < len(run.hosts) else run.item for run in runs]
        return dict(zip(runs, held_to_each_other(own), strict=True))

    @cached_property
    def current(self) -> list[AssessedRun]:
        """Those that count, less any that passed before a run broke: its good figures would pass for tonight's."""
        broken = [run for run in self.counting if not run.is_whole]
        return [run for run in self.counting if not any(_broke_since(run, later) for later in broken)]

    @cached_property
    def verdict(self) -> Assessment:
        # A plain run that a suite has judged as its evidence is not left unjudged.
        evidence = {name for run in self.counting for row in run.run.verdicts for name in row.evidence.split(",")}
        parts = {
            r: own for r, own in self.counting.items() if own.word != "MEASURED" or r.run.run.run_id not in evidence
        }
        parts = parts or self.counting
        whole = combined(list(parts.values()))
        if any(own.word == "FAIL" for own in parts.values()):  # one run that broke does not hide another's failure
            whole = replace(whole, symptoms=[replace(s, code=None) if s.exit_code else s for s in whole.symptoms])
        alike = [run for run, own in parts.items() if own.word == whole.word]
        text = parts[deciding := alike[-1]].text
        if len(parts) > 1 and whole.word == "MEASURED":
            text = f"{len(parts)} runs; no suite judged them"
            if passed := len(parts) - len(alike):
                unjudged = some((run.run.name for run in alike), 3)
                text = f"{passed} of {len(parts)} runs passed, and no suite judged {unjudged}; --run-id picks runs"
        elif len(parts) > 1:
            text = f"{len(alike)} of {len(parts)} runs: {text}"
        later = (run for run in self.runs[self.runs.index(deciding) + 1 :] if not run.item.faults)
        kept = next((_why_kept(deciding, run) for run in later), "") if whole.faults else ""
        text = joined(text, self._last_change(deciding), kept, by="; ")
        return replace(whole, headline=text, all_clear=text)

    def _last_change(self, run: AssessedRun) -> str:
        """Such as `failed at 19:28, passed at 19:29 UTC`; empty if the runs that it replaces all fared as it did."""
        replaced = defaultdict(list)
        for earlier in reversed(self.runs):
            replaced[earlier.replaced_by].append(earlier)
        chain = [run, *replaced[run]]
        at = next((at for at, earlier in enumerate(chain) if earlier.item.word != run.item.word), None)
        if at is None:
            return ""
        before, after = chain[at], chain[at - 1]
        times = before.run.started, after.run.started
        bad = sum(bool(one.item.faults) for one in chain)
        tally = f"{bad} of these {len(chain)} runs did not pass" if len(chain) > 2 and bad else ""
        one_day = times[0][:10] == times[1][:10] == run.run.started[:10]
        end = 19 if times[0][:16] == times[1][:16] else 16
        first, second = (f"at {time[11:end]}" if one_day else f"on {time[:10]} at {time[11:end]}" for time in times)
        return joined(f"{_VERBS[before.item.word]} {first}, {_VERBS[after.item.word]} {second} UTC", tally, by="; ")


def _broke_since(run: AssessedRun, later: AssessedRun) -> bool:
    if run.item.faults or later.run.clock <= run.run.clock:
        return False
    return not set(later.hosts).isdisjoint(run.hosts) if later.hosts else later.run.source == run.run.source


def _why_kept(bad: AssessedRun, later: AssessedRun) -> str:
    if bad.is_wrong:
        return "later runs do not clear wrong data; choose runs with --run-id"
    if not bad.run.clock or not later.run.clock:
        return "no other run replaces it, since the files do not say which came later"
    if not bad.hosts or not later.hosts:
        return "a later run does not replace it, since the files do not name the hosts"
    other = "asked less of them" if set(bad.blamed or bad.counts_for) <= set(later.hosts) else "was on other hosts"
    return f"a later run does not replace it, since it {other}"
