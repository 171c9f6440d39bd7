"""What a run amounts to: its exit code and last line, and the word that a stored one is shown under."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ccbench.core.errors import Exit, Failure
from ccbench.core.text import counted, ranks_named, some
from ccbench.results.records import Outcome, Run
from ccbench.results.stored import StoredRun

EXIT_WORDS = {
    Exit.OK: "OK",
    Exit.VERDICT: "FAIL",
    Exit.USAGE: "NOTHING MEASURED",
    Exit.BROKE: "BROKE",
    Exit.WRONG_DATA: "WRONG DATA",
}
STANDING_WORDS = ("MEASURED", "PASS", "INCOMPLETE", "FAIL", "WRONG DATA")
"""Where several hold, the last. Only a suite can give a PASS."""


def coverage(run: Run) -> str:
    """Such as `64 ranks on 8 hosts, 64 of 512 devices`."""
    text = counted(run.nranks or 0, "rank") + (f" on {counted(len(run.hosts), 'host')}" if run.hosts else "")
    present = sum(host.devices or 0 for host in run.hosts)
    used = len({(rank.host, rank.uuid or rank.pci or rank.rank) for rank in run.ranks})
    return f"{text}, {used} of {counted(present, 'device')}" if present else text


def closing_words(run: Run, outcome: Outcome) -> str:
    """The end of the last line: what the run covered, its culprit and its exit code."""
    culprit = f"; culprit: {ranks_named(outcome.ranks)}" if outcome.ranks else ""
    hosts = f" on {some(outcome.hosts)}" if outcome.hosts else ""
    return f"{coverage(run)}{culprit}{hosts}; exit {outcome.exit_code}"


def sum_up(run: Run, statuses: Counter[str], asked: int, failure: Failure | None) -> Outcome:
    """`statuses` counts the command's own kind of row. `asked` is the worst exit code that any record asks for."""
    rows = statuses.total()
    if statuses["wrong"]:
        code = Exit.WRONG_DATA
    elif asked or statuses["slow"] or statuses["failed"] or statuses["missing"]:
        code = Exit(asked or Exit.VERDICT)
    else:
        code = Exit.USAGE if rows == statuses["unsupported"] else Exit.OK
    word = "UNCHECKED" if code == Exit.OK and statuses["unchecked"] else EXIT_WORDS[code]
    tally = ", ".join(f"{count} {status}" for status, count in statuses.most_common()) or "none"
    amount = f"{rows} of {run.rows_planned} rows" if rows < (run.rows_planned or 0) else counted(rows, "row")
    hosts, ranks = (failure.hosts, failure.ranks) if failure else ((), ())
    outcome = Outcome(exit_code=int(code), text="", complete=not failure, hosts=hosts, ranks=ranks)
    return replace(outcome, text=f"{word}: {amount} ({tally}); {closing_words(run, outcome)}")


@dataclass(frozen=True)
class Standing:
    word: str
    text: str

    @property
    def is_good(self) -> bool:
        return self.word in ("PASS", "MEASURED")


def standing_of(stored: StoredRun) -> Standing:
    checks = stored.verdicts
    statuses = Counter(row.status for row in stored.measurements)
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
    worst = max(reversed(standings), key=lambda standing: STANDING_WORDS.index(standing.word))
    if len(standings) == 1:
        return worst
    count = sum(standing.word == worst.word for standing in standings)
    if worst.word == "MEASURED":
        return Standing(worst.word, f"{count} runs; no suite judged them")
    return Standing(worst.word, f"{count} of {len(standings)} runs: {worst.text}")
