"""The exit code and the last line of a run, from its rows and findings."""

from collections import Counter

from ccbench.errors import Exit
from ccbench.results.records import Finding, Outcome, Run
from ccbench.text import counted, ranks_named, some


def coverage(run: Run) -> str:
    """Such as `64 ranks on 8 hosts, 64 of 512 devices`."""
    text = counted(run.nranks or 0, "rank") + (f" on {counted(len(run.hosts), 'host')}" if run.hosts else "")
    present = sum(host.devices or 0 for host in run.hosts)
    used = len({(rank.host, rank.uuid or rank.pci or rank.rank) for rank in run.ranks})
    return f"{text}, {used} of {counted(present, 'device')}" if present else text


def sum_up(run: Run, statuses: Counter[str], worst: Finding | None, failure: Finding | None) -> Outcome:
    rows = statuses.total()
    tally = ", ".join(f"{count} {status}" for status, count in statuses.most_common()) or "none"
    amount = f"{rows} of {run.rows_planned} rows" if rows < (run.rows_planned or 0) else counted(rows, "row")
    found = Exit(worst.exit_code if worst else 0)
    if statuses["wrong"] or found == Exit.WRONG_DATA:
        code, word = Exit.WRONG_DATA, "WRONG DATA"
    elif (failure and failure.exit_code == Exit.BROKE) or found == Exit.BROKE:
        code, word = Exit.BROKE, "BROKE"
    elif found or statuses["slow"] or statuses["failed"] or statuses["missing"]:
        code, word = Exit.VERDICT, "FAIL"
    elif rows == statuses["unsupported"]:
        code, word = Exit.USAGE, "NOTHING MEASURED"
    else:
        code, word = Exit.OK, "UNCHECKED" if statuses["unchecked"] else "OK"
    hosts, ranks = (failure.hosts, failure.ranks) if failure else ((), ())
    named = f"; culprit: {ranks_named(ranks)}" if ranks else ""
    named += f" on {some(hosts)}" if hosts else ""
    text = f"{word}: {amount} ({tally}); {coverage(run)}{named}; exit {int(code)}"
    return Outcome(exit_code=int(code), text=text, complete=not failure, hosts=hosts, ranks=ranks)
