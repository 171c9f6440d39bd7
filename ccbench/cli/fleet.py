"""`ccbench fleet`."""

import time
from collections.abc import Callable, Collection
from contextlib import closing
from functools import partial
from typing import Annotated

import typer

from ccbench.cli.options import NranksOption, TestOption, supplied_for_logs
from ccbench.core import units
from ccbench.core.errors import FlagError, UsageError, parsed
from ccbench.core.text import counted, printable, some
from ccbench.fleet import files
from ccbench.fleet.host_lists import MOST_HOSTS, read_inventory, read_repairs
from ccbench.fleet.next_groups import next_groups
from ccbench.fleet.reading import FilesRead, read_fleet
from ccbench.fleet.view import fleet_lines, verdict_sentence
from ccbench.job.diagnostics import say
from ccbench.measure.engine import collector_paused
from ccbench.results.files import STDOUT, LineFile, write_whole
from ccbench.results.junit import JUNIT
from ccbench.results.outputs import outputs_of_flags, prepare
from ccbench.results.stored import MOST_WARNINGS
from ccbench.results.verdict_files import EXCLUDE_FILE, FLEET_TABLE, METRICS, PAGE, write_hosts
from ccbench.results.writers import JSONL
from ccbench.verdict.fleet.status import Fleet, assess_fleet
from ccbench.views.terminal import show

EXAMPLES = (
    "ccbench fleet results/ --inventory hosts.txt --max-age 7d",
    "ccbench fleet results/ --inventory hosts.txt --next 4",
    "ccbench fleet results/ --repaired repaired.txt --exclude-file bad-hosts",
)


def _file_option(text: str) -> object:
    return typer.Option(metavar="FILE", help=text)


@collector_paused()  # the garbage collector would walk a year of runs again and again
def command(
    names: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Our CSV or JSONL, reference tools' logs, or folders of them."),
    ],
    inventory: Annotated[
        str | None, _file_option("The hosts that should be there, as names or Slurm hostlists.")
    ] = None,
    max_age: Annotated[
        str | None, typer.Option(metavar="TIME", help="A host whose last pass is older, such as 7d, is stale.")
    ] = None,
    repaired: Annotated[
        str | None, _file_option("Lines such as `gpu07 2026-03-01T14:30`. Runs before a repair no longer count.")
    ] = None,
    next_size: Annotated[
        str | None,
        typer.Option("--next", metavar="N", help="Print only the groups of N hosts to run next, a hostlist a line."),
    ] = None,
    csv: Annotated[str | None, _file_option("Write every host; - replaces the table.")] = None,
    jsonl: Annotated[str | None, _file_option("Append every host's verdict; - replaces the table.")] = None,
    junit: Annotated[str | None, _file_option("Write the verdicts as JUnit XML.")] = None,
    exclude_file: Annotated[str | None, _file_option("Write the blamed hosts, one a line.")] = None,
    prometheus: Annotated[str | None, _file_option("Write the statuses for node-exporter, as NAME.prom.")] = None,
    html: Annotated[str | None, _file_option("Write one page that needs no network.")] = None,
    test: TestOption = None,
    nranks: NranksOption = None,
) -> int:
    """Gives each host one status from all of its runs: pass, blamed, suspect, untested or stale.

    Runs are held to their suite's limits, or else to their equals. It exits 4 for wrong data, 1 for any other confirmed
    symptom, and 5 if any other host does not pass. It starts no job.
    """

    on_stdout = [csv, jsonl, html].count(STDOUT) + (next_size is not None)
    if on_stdout > 1:
        raise FlagError("only one of --next, --csv -, --jsonl - and --html - can have standard output; name a file")
    outputs = outputs_of_flags(
        csv=(csv, FLEET_TABLE),
        jsonl=(jsonl, JSONL),
        junit=(junit, JUNIT),
        exclude_file=(exclude_file, EXCLUDE_FILE),
        prometheus=(prometheus, METRICS),
        html=(html, PAGE),
    )
    prepare(outputs, [*names, inventory, repaired])
    now_s = time.time()
    size = None if next_size is None else parsed("--next", next_size, units.whole(1, MOST_HOSTS))
    max_age_s = None if max_age is None else parsed("--max-age", max_age, _age_s)
    listed = [] if inventory is None else parsed("--inventory", inventory, read_inventory)
    repairs = {} if repaired is None else parsed("--repaired", repaired, partial(read_repairs, now_s=now_s))
    own_files = [name for name in (inventory, repaired, exclude_file, csv, junit, prometheus, html) if name]
    found = read_fleet(names, *supplied_for_logs(test, nranks), own_files)
    if not found.runs and not listed:
        problem = f"{some(names, 3)} holds no results of a run"
        raise UsageError(f"{problem}; name the results, or add --inventory FILE to plan the first runs")
    _warn_of_files(found)

    fleet = assess_fleet(found.runs, now_s, listed, repairs, max_age_s)
    if fleet.unknown_repairs:
        say(printable(f"--repaired names hosts that are in no run and no inventory: {some(fleet.unknown_repairs)}"))
    if exclude_file:
        write_hosts(exclude_file, fleet.with_status("blamed"), finished=True)
    if jsonl and jsonl != STDOUT:
        with closing(LineFile(jsonl)) as file:
            file.append(files.as_jsonl(fleet))
    texts: dict[str | None, Callable[[Fleet], str]] = {
        junit: files.as_junit,
        prometheus: partial(files.as_metrics, file_name=prometheus or ""),
        csv: files.as_csv,
        html: files.as_page,
    }
    if jsonl == STDOUT:
        texts[STDOUT] = files.as_jsonl
    for name in sorted(filter(None, texts), key=STDOUT.__eq__):  # standard output last: its reader may stop early
        write_whole(name, texts[name](fleet))
    if size:
        _print_next(fleet, size, set(listed))
    if on_stdout:
        say(verdict_sentence(fleet))
    else:
        show(*fleet_lines(fleet))
    return fleet.assessment.exit_code


def _age_s(text: str) -> float:
    if text.replace(".", "").isdecimal():
        raise ValueError(f"has no unit; write {text}d for days, or {text}h for hours")
    return units.seconds(text)


def _warn_of_files(found: FilesRead) -> None:
    for warning in found.warnings[:MOST_WARNINGS]:
        say(printable(warning))
    if more := found.warnings[MOST_WARNINGS:]:
        say(f"and {counted(len(more), 'more such warning')}; `ccbench report FILE` gives those of one file")
    if found.not_results:
        say(printable(f"not results, so not judged: {some(found.not_results)}"))


def _print_next(fleet: Fleet, size: int, inventory: Collection[str]) -> None:
    groups = next_groups(fleet, size, inventory)
    for group in groups:
        print(",".join(group))
    chosen = {host for group in groups for host in group}
    unsettled = [host.host for host in fleet.hosts if host.status not in ("pass", "blamed")]
    if unlisted := [host for host in unsettled if inventory and host not in inventory]:
        say(f"in no group, since --inventory does not list them: {some(unlisted)}")
    if left_over := [host for host in unsettled if host not in chosen and (host in inventory or not inventory)]:
        say(f"in no group of {size}, since too few hosts are left: {some(left_over)}")
    suspicions = fleet.suspicions
    if larger := [host for host in suspicions if suspicions[host].hosts_needed > size]:
        needed = max(suspicions[host].hosts_needed for host in larger)
        say(f"only a job of {needed} hosts clears {some(larger, 3)}; a smaller one asks less of the fabric")
    for other in sorted({name for suspicion in suspicions.values() for name in suspicion.commands} - {"run"}):
        hosts = some((host for host in suspicions if other in suspicions[host].commands), 3)
        say(f"only `ccbench {other}` clears {hosts}, since it showed their symptom")
