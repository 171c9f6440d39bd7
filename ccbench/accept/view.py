"""The terminal's view of `ccbench accept`."""

import shlex

from ccbench.accept.judge import singled_out
from ccbench.accept.suite import Suite
from ccbench.core.errors import Exit
from ccbench.core.findings import Finding, Topic
from ccbench.core.text import counted, printable
from ccbench.results.outcome import EXIT_WORDS, closing_words
from ccbench.results.records import CheckRow, Outcome, Record, Run
from ccbench.views.header import header
from ccbench.views.verdicts import check_lines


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
        elif isinstance(record, Finding) and record.topic == Topic.NOTE and record.text not in self._said:
            self._said.add(record.text)
            print(printable(f"# {record.text}"))
        elif isinstance(record, Outcome):
            if hosts := singled_out(self._verdicts):
                print(printable(f"singled out: --exclude={shlex.quote(','.join(hosts))}"))
            word = EXIT_WORDS[Exit(record.exit_code)] if record.exit_code else "PASS"
            passed = sum(row.status == "ok" for row in self._verdicts)
            print(
                printable(
                    f"{word}: {passed} of {len(self._verdicts)} checks passed; {closing_words(self._run, record)}"
                )
            )
