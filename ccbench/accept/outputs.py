"""The settings of `ccbench accept`, its view, and the files that it leaves for CI and the scheduler."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from ccbench.accept.judge import singled_out
from ccbench.accept.suite import Suite
from ccbench.core.errors import Exit, Finding, Topic
from ccbench.core.masking import printable
from ccbench.core.text import counted, joined
from ccbench.hardware.path import PATH
from ccbench.job.launchers import own_rank
from ccbench.measure.observers import CPU_TOPICS
from ccbench.results.outcome import EXIT_WORDS, closing_words
from ccbench.results.records import CheckRow, Outcome, Record, Run
from ccbench.results.stored import WITHOUT_BLAMED
from ccbench.results.writers import (
    IS_JUNIT,
    check_outputs,
    lists_hosts,
    withdraw_all_clear,
    write_hosts,
    write_whole,
)
from ccbench.settings.resolve import Settings, setting
from ccbench.views.terminal import header
from ccbench.views.verdicts import check_figures, check_lines

UNKNOWN_HOST = "unknown"
"""Stands in the exclude file of a run that broke and knows no culprit."""


@dataclass(frozen=True)
class AcceptSettings:
    junit: str | None = setting(None, str, "Write the verdicts as JUnit XML.", metavar="FILE", per_rank=True)
    exclude_file: str | None = setting(
        None,
        str,
        "Write the hosts that were singled out, one a line. A run that broke never leaves it empty.",
        metavar="FILE",
        per_rank=True,
    )


def check_verdict_files(settings: Settings, inputs: Sequence[str]) -> None:
    if not own_rank(os.environ):  # only rank 0 writes them, and its host may be the only one with that folder
        check_outputs(settings, {"junit": IS_JUNIT, "exclude_file": lists_hosts}, inputs)


def write_outputs(outputs: AcceptSettings, suite: Suite, rows: Sequence[CheckRow], suspects: Sequence[str]) -> None:
    """`suspects` are the hosts of a run that broke. They are listed where it singled out none."""
    if outputs.exclude_file:
        withdraw_all_clear(outputs.exclude_file)  # should the disk be full
    if outputs.junit:
        write_whole(outputs.junit, junit(suite.name, rows))
    if outputs.exclude_file:
        write_hosts(
            outputs.exclude_file, [printable(host) for host in singled_out(rows) or suspects], finished=not suspects
        )


def junit(suite: str, rows: Sequence[CheckRow]) -> str:
    """An inconclusive check is an error, since CI would show one that was skipped as green."""
    name, errors = printable(suite), sum(row.status == "inconclusive" for row in rows)
    failures = sum(row.status != "ok" for row in rows) - errors
    counts = {"tests": str(len(rows)), "failures": str(failures), "errors": str(errors)}
    root = ElementTree.Element("testsuites", counts)
    cases = ElementTree.SubElement(root, "testsuite", {"name": name, **counts})
    for row in rows:
        case = ElementTree.SubElement(cases, "testcase", name=printable(row.check), classname=name)
        said = printable(joined(check_figures(row), row.where, row.reason, by="; "))
        if row.status == "ok":
            ElementTree.SubElement(case, "system-out").text = said
        else:
            tag = "error" if row.status == "inconclusive" else "failure"
            ElementTree.SubElement(case, tag, type=row.status, message=said).text = said
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


class SuiteView:
    def __init__(self, suite: Suite, run: Run | None = None) -> None:
        self._suite, self._run = suite, run or Run(run_id="", command="")
        self._width = min(40, max(len(check.name) for check in suite.checks))
        self._verdicts: list[CheckRow] = []
        self._said: set[str] = set()

    def __call__(self, record: Record) -> None:
        if isinstance(record, Run):
            self._run = record
            print(header(record))
            print(printable(f"# suite {self._suite.name}: {counted(len(self._suite.checks), 'check')}"))
        elif isinstance(record, CheckRow):
            self._verdicts.append(record)
            print(check_lines(record, self._width))
        elif (
            isinstance(record, Finding)
            and record.topic in (Topic.NOTE, Topic.PROGRESS, Topic.WITHOUT_BLAMED, PATH, *CPU_TOPICS)
            and record.text not in self._said
        ):
            self._said.add(record.text)
            print(printable(f"# {record.text}"))
        elif isinstance(record, Outcome):
            if hosts := singled_out(self._verdicts):
                print(printable(f"singled out: --exclude={shlex.quote(','.join(hosts))}"))
            word = EXIT_WORDS[Exit(record.exit_code)] if record.exit_code else "PASS"
            first = [row for row in self._verdicts if not row.check.endswith(WITHOUT_BLAMED)]
            passed = sum(row.status == "ok" for row in first)
            print(printable(f"{word}: {passed} of {len(first)} checks passed; {closing_words(self._run, record)}"))
