"""The terminal's view of `ccbench accept`."""

import shlex

from ccbench.analysis.accept import singled_out
from ccbench.config.suite import Suite
from ccbench.errors import Exit
from ccbench.render import verdicts
from ccbench.render.header import header
from ccbench.results.records import CheckRow, Finding, Outcome, Record, Run
from ccbench.text import counted, printable


class SuiteView:
    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._width = min(40, max(len(check.name) for check in suite.checks))
        self._verdicts: list[CheckRow] = []
        self._said: set[str] = set()

    def __call__(self, record: Record) -> None:
        if isinstance(record, Run):
            print(header(record))
            print(printable(f"# suite {self._suite.name}: {counted(len(self._suite.checks), 'check')}"))
        elif isinstance(record, CheckRow):
            self._verdicts.append(record)
            print(verdicts.lines(record, self._width))
        elif isinstance(record, Finding) and record.topic == "note" and record.text not in self._said:
            self._said.add(record.text)
            print(printable(f"# {record.text}"))
        elif isinstance(record, Outcome):
            if hosts := singled_out(self._verdicts):
                print(printable(f"singled out: --exclude={shlex.quote(','.join(hosts))}"))
            word = "PASS" if record.exit_code == Exit.OK else record.text.partition(":")[0]
            passed = sum(row.status == "ok" for row in self._verdicts)
            print(
                printable(f"{word}: {passed} of {len(self._verdicts)} checks passed; {record.text.partition('; ')[2]}")
            )
