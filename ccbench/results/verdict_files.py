"""The kinds of file that hold a verdict: how we know our own, and what they say where there is no verdict."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

from ccbench.core import __version__
from ccbench.core.errors import Exit
from ccbench.core.text import clock_time, printable, utc_now
from ccbench.results.csv_format import csv_line
from ccbench.results.files import write_whole
from ccbench.results.junit import JUNIT
from ccbench.results.outputs import FileKind, head
from ccbench.results.records import VERDICT_WORDS

UNKNOWN_HOST = "unknown"
"""Stands in the exclude file of a command that did not finish and knows no culprit. An empty file says all is well."""
_HOST_LINE = re.compile(r"""[^\s,;:=/#{}\[\]<>()"'\0\ufffd]{0,255}""")


def _lists_hosts(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return all(_HOST_LINE.fullmatch(line.strip()) for line in iter(lambda: file.readline(1000), ""))


def write_hosts(name: str, hosts: Sequence[str], finished: bool) -> None:
    listed = hosts or ([] if finished else [UNKNOWN_HOST])
    write_whole(name, "".join(f"{printable(host)}\n" for host in dict.fromkeys(listed)))


EXCLUDE_FILE = FileKind(
    "is not a list of hosts",
    _lists_hosts,
    reads_as_success=lambda path: not head(path).strip(),
    without_verdict=lambda name: f"{UNKNOWN_HOST}\n",
)

_PAGE_TITLE = re.compile(
    r'\s*<!DOCTYPE html>\n<html lang="en">\n<head>\n(?:<meta .*\n)+'
    r"<title>ccbench (?:report|compare|fleet): ([A-Z ]+)</title>"
)
_PAGE_END = re.compile(rb"<footer>Made by ccbench [^<]*(?:<sup>9</sup>[^<]*)?</footer>\s*</body>\s*</html>\s*$")
_PAGE_WITHOUT_VERDICT = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<title>ccbench report: NO VERDICT</title>
</head>
<body style="font-family: sans-serif">
<h1>NO VERDICT</h1>
<p>There is no verdict: the latest command that was to write this page is still running, or was refused or killed.</p>
<footer>Made by ccbench {version} on {made}.</footer>
</body>
</html>
"""


def _page_word(path: Path) -> str:
    return title[1] if (title := _PAGE_TITLE.match(head(path))) else ""


def _is_our_page(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 1000))
        return bool(_page_word(path) and _PAGE_END.search(file.read()))


PAGE = FileKind(
    "is not a page that ccbench wrote",
    _is_our_page,
    may_be_stdout=True,
    reads_as_success=lambda path: _page_word(path) in ("PASS", "MEASURED", "OK"),
    without_verdict=lambda name: _PAGE_WITHOUT_VERDICT.format(version=__version__, made=clock_time(utc_now())),
)


def metrics_without_results(file_name: str, verdict: str) -> str:
    """For a run that has only just begun, or that was refused. A missing file would fire no alert."""
    from ccbench.results.gauges import Gauges  # late, since few commands write metrics

    gauges = Gauges(file_name)
    gauges.set_verdict(verdict, VERDICT_LABELS)
    gauges.set("run_start_timestamp_seconds", int(time.time()))
    return gauges.text()


VERDICT_LABELS = ("running", *(word.lower().replace(" ", "_") for word in VERDICT_WORDS))
_NO_ALERT = re.compile(r'^ccbench_verdict\{.*verdict="(pass|measured|running)"\} 1', re.MULTILINE)
METRICS = FileKind(
    "does not hold ccbench's metrics",
    lambda path: head(path).startswith("# HELP ccbench_"),
    reads_as_success=lambda path: bool(_NO_ALERT.search(head(path))),
    without_verdict=lambda name: metrics_without_results(name, "incomplete"),
    while_running=lambda name: metrics_without_results(name, "running"),
)


def _first_row(csv: Path) -> str:
    """The line under the header; empty if there is none."""
    return "".join(head(csv).splitlines()[1:2])


COMPARISON_COLUMNS = (
    *("kind", "series", "stage", "conditions", "point", "unit", "base", "new", "ratio"),
    *("base_busbw_GBps", "new_busbw_GBps", "noise_pct", "base_runs", "verdict", "since_run_id", "exit_code"),
)
COMPARISON = FileKind(
    "does not hold a comparison",
    lambda path: head(path).startswith(",".join(COMPARISON_COLUMNS[:9])),
    may_be_stdout=True,
    reads_as_success=lambda path: _first_row(path).endswith(f",{Exit.OK:d}"),
    without_verdict=lambda name: (
        csv_line(COMPARISON_COLUMNS)
        + csv_line({"verdict": "no verdict", "exit_code": int(Exit.BROKE)}.get(column) for column in COMPARISON_COLUMNS)
    ),
)

FLEET_COLUMNS = ("host", "status", "since", "last_run", "reason")


def _lists_only_passes(path: Path) -> bool:
    """Hosts that do not pass are listed first, so the first host tells."""
    status = _first_row(path).split(",")[1:2]
    return status in ([], ["pass"])


FLEET_TABLE = FileKind(
    "does not hold a fleet's hosts",
    lambda path: head(path).startswith(",".join(FLEET_COLUMNS)),
    may_be_stdout=True,
    reads_as_success=_lists_only_passes,
    without_verdict=lambda name: (
        csv_line(FLEET_COLUMNS) + csv_line((UNKNOWN_HOST, "untested", "", "", "no verdict: the command gave none"))
    ),
)

VERDICT_FILES = {"prometheus": METRICS, "html": PAGE, "junit": JUNIT, "exclude_file": EXCLUDE_FILE}
"""By the key of the setting that names them."""
