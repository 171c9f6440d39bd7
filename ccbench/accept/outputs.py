"""The settings of `ccbench accept`, and the files that it leaves for CI and the scheduler."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from ccbench.accept.judge import singled_out
from ccbench.accept.suite import Suite
from ccbench.core.errors import parsed
from ccbench.core.text import joined, printable
from ccbench.job.launchers import own_rank
from ccbench.results.exclude import write_hosts
from ccbench.results.records import CheckRow
from ccbench.results.writers import STDOUT, check_replaceable, check_writable, refuse_input, write_whole
from ccbench.settings.declare import setting
from ccbench.settings.resolve import Settings
from ccbench.views.verdicts import check_figures

UNKNOWN_HOST = "unknown"
"""Stands in the exclude file of a run that broke before it knew its hosts."""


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


def check_outputs(settings: Settings, inputs: Sequence[str]) -> None:
    if own_rank(os.environ):
        return  # only rank 0 writes them, and its host may be the only one with that folder
    taken = [*inputs, *(name for key in ("csv", "jsonl") if (name := settings.values[key]))]
    outputs = settings.of(AcceptSettings)
    if STDOUT in (outputs.junit, outputs.exclude_file):
        raise settings.refuse("junit" if outputs.junit == STDOUT else "exclude_file", "must be a file; name one")
    if outputs.junit:
        check_replaceable("--junit", outputs.junit, "<", taken)
        taken.append(outputs.junit)
    if outputs.exclude_file:
        parsed("--exclude-file", outputs.exclude_file, check_writable)
        refuse_input("--exclude-file", outputs.exclude_file, taken)


def write_outputs(outputs: AcceptSettings, suite: Suite, rows: Sequence[CheckRow], suspects: Sequence[str]) -> None:
    """`suspects` are the hosts of a run that broke. They are listed where it singled out none."""
    if outputs.junit:
        write_whole(outputs.junit, junit(suite.name, rows))
    if outputs.exclude_file:
        write_hosts(
            outputs.exclude_file, [printable(host) for host in singled_out(rows) or suspects], finished=not suspects
        )


def junit(suite: str, rows: Sequence[CheckRow]) -> str:
    name, failures = printable(suite), sum(row.status != "ok" for row in rows)
    counts = {"tests": str(len(rows)), "failures": str(failures), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    cases = ElementTree.SubElement(root, "testsuite", {"name": name, **counts})
    for row in rows:
        case = ElementTree.SubElement(cases, "testcase", name=printable(row.check), classname=name)
        said = printable(joined(check_figures(row), row.where, row.reason, by="; "))
        if row.status == "ok":
            ElementTree.SubElement(case, "system-out").text = said
        else:
            ElementTree.SubElement(case, "failure", type=row.status, message=said).text = said
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
