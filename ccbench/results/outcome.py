"""A run's last line."""

from collections import Counter
from dataclasses import replace

from ccbench.core.errors import Exit, Failure, FailureKind
from ccbench.core.text import counted, ranks_named, some
from ccbench.results.records import Outcome, Run

EXIT_WORDS = {
    Exit.OK: "OK",
    Exit.VERDICT: "FAIL",
    Exit.USAGE: "NOTHING MEASURED",
    Exit.BROKE: "BROKE",
    Exit.WRONG_DATA: "WRONG DATA",
    Exit.INCONCLUSIVE: "INCONCLUSIVE",
}


def coverage(run: Run) -> str:
    """Such as `64 ranks on 8 hosts, 64 of 512 devices`."""
    text = counted(run.nranks or 0, "rank") + (f" on {counted(len(run.hosts), 'host')}" if run.hosts else "")
    present = sum(host.devices or 0 for host in run.hosts)
    used = len({(rank.host, rank.uuid or rank.pci or rank.rank) for rank in run.ranks})
    return f"{text}, {used} of {counted(present, 'device')}" if present else text


def coverage_and_culprit(run: Run, outcome: Outcome) -> str:
    culprit = f"; culprit: {ranks_named(outcome.ranks)}" if outcome.ranks else ""
    hosts = f" on {some(outcome.hosts)}" if outcome.hosts else ""
    return f"{coverage(run)}{culprit}{hosts}"


def sum_up(run: Run, statuses: Counter[str], code: Exit, failure: Failure | None) -> Outcome:
    """`statuses` counts the command's own kind of row."""
    rows = statuses.total()
    word = "UNCHECKED" if code == Exit.OK and statuses["unchecked"] else EXIT_WORDS[code]
    tally = ", ".join(f"{count} {status}" for status, count in statuses.most_common()) or "none"
    amount = f"{rows} of {run.rows_planned} rows" if rows < (run.rows_planned or 0) else counted(rows, "row")
    hosts, ranks = (failure.hosts, failure.ranks) if failure else ((), ())
    interrupted = bool(failure and failure.kind is FailureKind.INTERRUPTED and code == Exit.BROKE)
    word += ": no verdict" if interrupted else ""
    outcome = Outcome(
        exit_code=int(code), text="", complete=not failure, interrupted=interrupted, hosts=hosts, ranks=ranks
    )
    return replace(outcome, text=f"{word}: {amount} ({tally}); {coverage_and_culprit(run, outcome)}; exit {code:d}")
