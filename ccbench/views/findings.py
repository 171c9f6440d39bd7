"""The end of a run on the terminal: remarks, findings, the hosts to exclude and the last line."""

import shlex
from collections.abc import Iterator, Sequence

from ccbench.core.errors import Exit, Finding, Topic
from ccbench.core.statement import Statement
from ccbench.core.text import counted, joined, printable, some
from ccbench.core.width import fits
from ccbench.results.records import Outcome
from ccbench.verdict.advice import statement_of

MOST_FINDINGS = 30
CPU_TOPICS = (Topic.CONTENDED_CPU, Topic.SLOW_CPU)


def statement_lines(said: Statement, indent: str = "") -> list[str]:
    return [indent + printable(line) for line in said.lines]


def cpu_may_matter(outcome: Outcome) -> bool:
    """A busy CPU can only make a time longer. That may explain a slow or unjudged figure, and never a pass."""
    if outcome.exit_code == Exit.OK:
        return not outcome.held_to
    return outcome.exit_code in (Exit.VERDICT, Exit.INCONCLUSIVE)


def finding_lines(findings: Sequence[Finding], outcome: Outcome) -> list[str]:
    """Each once. Remarks come first, as comments, so that what failed the run stands next to the verdict.

    A finding that fails nothing is a remark, unless it has evidence or advice to show.
    """
    remarks, statements = {}, {}
    for finding in findings:
        if finding.topic in CPU_TOPICS and not cpu_may_matter(outcome):
            continue
        if finding.topic == Topic.ABANDONED and _is_quoted(finding, findings):
            continue
        if finding.exit_code or finding.evidence or finding.advice:
            statements[statement_of(finding)] = finding.exit_code
        else:
            remarks[finding.text] = f"# {printable(finding.text)}"
    shown = list(remarks.values())[:MOST_FINDINGS]
    failing_first = sorted(statements, key=lambda said: not statements[said])
    for said in failing_first[:MOST_FINDINGS]:
        shown += statement_lines(said)
    if more := max(0, len(remarks) - MOST_FINDINGS) + max(0, len(statements) - MOST_FINDINGS):
        shown.append(f"and {counted(more, 'more finding')}; --jsonl keeps them all")
    return shown


def _is_quoted(failure: Finding, findings: Sequence[Finding]) -> bool:
    """In a race, the finding about a candidate's failed rows quotes the failure, except where the other ranks were."""
    what_happened = failure.text.partition("; ")[0]
    return any(what_happened in finding.evidence for finding in findings)


def exclude_flag(hosts: Sequence[str]) -> str:
    return f"--exclude={shlex.quote(','.join(hosts))}"


def exclude_lines(blamed: Sequence[str]) -> Iterator[str]:
    """The flag for Slurm. It is never folded, since half of it would exclude too few."""
    if hosts := list(dict.fromkeys(blamed)):
        line = printable(f"blamed: {exclude_flag(hosts)}")
        yield line if fits(line) else printable(f"blamed: {some(hosts)}; --exclude-file writes them all")


def standard_of(held_to: str, exit_code: int) -> str:
    if exit_code in (Exit.BROKE, Exit.USAGE):  # nothing was judged
        return ""
    return "held to right data" if exit_code == Exit.WRONG_DATA else held_to or "held to no speed limit"


def last_lines(verdict: str, counts: str, held_to: str, exit_code: int) -> list[str]:
    """Such as `FAIL: 12 rows (6 ok, 6 slow); 4 ranks on 4 hosts; held to each other; exit 1`.

    Where that is too wide, the counts move up, so that the last line still begins with the verdict.
    """
    standard = standard_of(held_to, exit_code)
    whole = printable(f"{verdict}: " + joined(counts, standard, f"exit {exit_code}", by="; "))
    if fits(whole):
        return [whole]
    without_counts = printable(f"{verdict}: {standard or 'no verdict'}; exit {exit_code}")
    if fits(without_counts):
        return [printable(f"# {counts}"), without_counts]
    return [printable(f"# {counts}; {standard}"), f"{verdict}: held to the limits above; exit {exit_code}"]


def outcome_lines(outcome: Outcome) -> list[str]:
    verdict, _, counts = outcome.text.removesuffix(f"; exit {outcome.exit_code}").partition(": ")
    return last_lines(verdict, counts, outcome.held_to, outcome.exit_code)
