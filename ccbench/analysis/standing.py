"""What stored runs amount to, in a word and a sentence: the top of a report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from ccbench.errors import Exit
from ccbench.results.stored import StoredRun

WORDS = ("MEASURED", "PASS", "INCOMPLETE", "FAIL", "WRONG DATA")
"""Where several hold, the last. Only a suite can give a PASS."""


@dataclass(frozen=True)
class Standing:
    word: str
    text: str

    @property
    def is_good(self) -> bool:
        return self.word in ("PASS", "MEASURED")


def standing_of(stored: StoredRun) -> Standing:
    checks = stored.verdicts
    statuses = Counter(map(attrgetter("status"), stored.rows)) - Counter(row.status for row in checks)
    failed = [row for row in checks if row.status != "ok"]
    faults = [finding.text for finding in stored.findings if finding.exit_code]
    code, said = (stored.outcome.exit_code, stored.outcome.text) if stored.outcome else (Exit.OK, "")
    if statuses["wrong"] or code == Exit.WRONG_DATA or any(row.status == "wrong" for row in failed):
        return Standing("WRONG DATA", said or f"wrong data in {statuses['wrong'] or 'some'} rows")
    if failed:
        return Standing("FAIL", f"{len(failed)} of {len(checks)} checks failed")
    if not stored.complete:
        return Standing("INCOMPLETE", f"the run is incomplete: {stored.lacks}")
    if faults or code or (not checks and statuses["slow"] + statuses["failed"] + statuses["missing"]):
        return Standing("FAIL", next(iter(faults), said or "some rows are slow, failed or missing"))
    if checks:
        return Standing("PASS", f"all {len(checks)} checks passed" if len(checks) > 1 else "its one check passed")
    others = ", ".join(f"{count} {status}" for status, count in statuses.items() if status != "ok")
    return Standing("MEASURED", f"{len(stored.rows)} rows ({others or 'all ok'}); no suite judged them")


def overall(standings: Sequence[Standing]) -> Standing:
    """A run that failed is not outweighed by any that passed."""
    worst = max(reversed(standings), key=lambda standing: WORDS.index(standing.word))
    if len(standings) == 1:
        return worst
    count = sum(standing.word == worst.word for standing in standings)
    if worst.word == "MEASURED":
        return Standing(worst.word, f"{count} runs; no suite judged them")
    return Standing(worst.word, f"{count} of {len(standings)} runs: {worst.text}")
