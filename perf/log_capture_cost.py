"""What the capture of NCCL's log costs a sweep's figures and its wall time: runs with and without it, by turns.

python -m perf.log_capture_cost RUNS ARGUMENTS...    such as: 8 all_gather --backend nccl-direct -f 16
"""

import sys

from perf.interleave import TimedCommand, interleave, read_csv, show

_WITHOUT = """
from ccbench.job import library_log, paths
library_log.LibraryLog.capture = library_log.LogRelay.pass_on = lambda *arguments: None
paths.Paths.update, paths.Paths.columns = (lambda *arguments: []), (lambda *arguments: {})
"""
_MAIN = "from ccbench.cli.main import main; main()"


def main(runs, *arguments):
    commands = [
        TimedCommand(name, [sys.executable, "-c", patch + _MAIN, *arguments, "--csv", "-"], read_csv)
        for name, patch in (("without", _WITHOUT), ("with", ""))
    ]
    interleave(commands, int(runs))
    show(*commands)


if __name__ == "__main__":
    main(*sys.argv[1:])
