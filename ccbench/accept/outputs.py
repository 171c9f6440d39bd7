"""The settings of `ccbench accept`, and its view."""

import shlex
from dataclasses import dataclass

from ccbench.accept.suite import Suite
from ccbench.core.errors import Exit, Finding, Topic
from ccbench.core.text import counted, printable
from ccbench.hardware.path import PATH
from ccbench.measure.observers import CPU_TOPICS
from ccbench.results.outcome import EXIT_WORDS, closing_words
from ccbench.results.records import CheckRow, HostVerdict, Outcome, Record, Run
from ccbench.settings.resolve import setting
from ccbench.views.terminal import header
from ccbench.views.verdicts import check_lines


@dataclass(frozen=True)
class AcceptSettings:
    junit: str | None = setting(None, str, "Write the verdicts as JUnit XML.", metavar="FILE", per_rank=True)
    exclude_file: str | None = setting(
        None,
        str,
        "Write the hosts that were blamed, one a line. A run that broke never leaves it empty.",
        metavar="FILE",
        per_rank=True,
    )


class SuiteView:
    def __init__(self, suite: Suite, run: Run | None = None) -> None:
        self._suite, self._run = suite, run or Run(run_id="", command="")
        self._width = min(40, max(len(check.name) for check in suite.checks))
        self._verdicts: list[CheckRow] = []
        self._blamed: dict[str, None] = {}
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
            and record.topic in (Topic.NOTE, Topic.PROGRESS, Topic.LOAD, Topic.WITHOUT_BLAMED, PATH, *CPU_TOPICS)
            and record.text not in self._said
        ):
            self._said.add(record.text)
            print(printable(f"# {record.text}"))
        elif isinstance(record, HostVerdict) and record.status == "blamed":
            self._blamed[record.host] = None
        elif isinstance(record, Outcome):
            if self._blamed:
                print(printable(f"blamed: --exclude={shlex.quote(','.join(self._blamed))}"))
            word = EXIT_WORDS[Exit(record.exit_code)] if record.exit_code else "PASS"
            first = [row for row in self._verdicts if not row.rerun_of]
            passed = sum(row.status == "ok" for row in first)
            word += ": no verdict" if record.interrupted else ""
            print(printable(f"{word}: {passed} of {len(first)} checks passed; {closing_words(self._run, record)}"))
