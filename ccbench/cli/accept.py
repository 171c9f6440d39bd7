"""`ccbench accept`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ccbench.accept import live
from ccbench.accept import suite as suites
from ccbench.accept.baseline import write_baseline
from ccbench.accept.outputs import AcceptSettings
from ccbench.accept.stored import judge_stored
from ccbench.benchmarks.registry import known_variables
from ccbench.cli.options import RunIds, TestOption, read_runs, with_settings
from ccbench.core.errors import Exit, FlagError
from ccbench.core.text import printable
from ccbench.job.exports import prepare_outputs
from ccbench.job.launchers import is_alone
from ccbench.results.records import CheckRow
from ccbench.settings import resolve, yamlfile
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Layer, Settings
from ccbench.views.terminal import keys_of, settings_table, show

EXAMPLES = (
    "ccbench accept smoke",
    "srun ccbench accept 8xH100 --jsonl accept.jsonl --html accept.html --exclude-file bad-hosts",
    "ccbench accept suite.yaml --results nccl-logs/",
)

GROUPS = (AcceptSettings, JobSettings)


def _read_settings(groups: Sequence[type], flags: Layer, config: str | None) -> Settings:
    """Like any command's, but it ignores the variables that would change what a check measures."""
    stray = live.stray_variables(os.environ)
    environ = {name: value for name, value in os.environ.items() if name not in stray}
    layers = [flags, *resolve.variable_layers(groups, environ)]
    if config:
        layers.append(resolve.file_layer(groups, yamlfile.load(Path(config))))
    return resolve.resolve(groups, layers)


@with_settings(GROUPS, _read_settings)
def command(
    settings: Settings,
    dry_run: bool,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SUITE",
            help="A YAML file, or a shipped suite: smoke, burn-in, fabric, 8xA100, 8xH100, 8xH200 or 8xMI300X.",
        ),
    ] = None,
    results: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE...", help="Judge these stored results or logs, such as nccl-tests', and run nothing."
        ),
    ] = None,
    run_id: RunIds = None,
    test: TestOption = None,
    from_baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write a suite from this known-good run, to SUITE or stdout.")
    ] = None,
    tolerance: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT", help="With --from-baseline: how much slower than that run still passes. [default: 10%]"
        ),
    ] = None,
    without_blamed: Annotated[
        bool,
        typer.Option(
            "--without-blamed",
            help="Run the failed checks again without the blamed hosts, and say whether the rest pass.",
        ),
    ] = False,
) -> int:
    """Runs every check of a suite in one launch, and prints PASS or FAIL for each.

    A suite is a YAML file of checks: each is a measurement with its limits. Environment variables do not change
    what a check measures. With --results, --nranks gives the rank count of a log that lacks it.
    """

    paths, results = list(paths or ()), list(results or ())
    if without_blamed and (results or from_baseline):
        flag = "--results" if results else "--from-baseline"
        raise FlagError(f"--without-blamed measures again and {flag} measures nothing; leave one of them out")
    if from_baseline:
        if results or len(paths) > 1:
            raise FlagError("--from-baseline takes one file and writes one suite; leave the other files out")
        runs = read_runs([from_baseline], test, settings.values["nranks"], run_id)
        return write_baseline(runs, tolerance or "10%", paths[0] if paths else "-")
    if tolerance:
        raise FlagError("--tolerance is for --from-baseline; a suite's limits are in the suite")
    if not paths:
        raise FlagError(f"accept needs a suite; give a YAML file or one of {', '.join(suites.shipped())}")
    # An option takes one value, so B and C of `--results A B C` arrive among the arguments, beside the suite.
    name = next(filter(_names_a_suite, paths), paths[0])
    paths.remove(name)
    if paths and len(results) != 1:
        raise FlagError(f"{paths[0]} is one argument too many; give one suite, and all results after one --results")
    if not results and (test or run_id):
        raise FlagError(f"--{'test' if test else 'run-id'} is for --results; a check's test is in the suite")
    suite = suites.load(path := suites.find(name))
    if dry_run:
        _show_plan(suite, resolve.resolve(GROUPS, [settings.given, suite.job]))
        return Exit.OK
    if results or is_alone(os.environ, settings.values["rank"]):  # under a launcher, rank 0 does it for all
        prepare_outputs(settings, CheckRow, inputs=[str(path), *results, *paths])
    if results:
        runs = read_runs([*results, *paths], test, settings.values["nranks"], run_id)
        return judge_stored(suite, runs, settings)
    settings = resolve.resolve(GROUPS, [settings.given, suite.job])
    resolve.refuse_misspelt_variables(known_variables(), os.environ)
    return live.run(suite, settings, without_blamed)


def _names_a_suite(argument: str) -> bool:
    return argument.lower().endswith((".yaml", ".yml")) or argument.lower() in suites.shipped()


def _show_plan(suite: suites.Suite, settings: Settings) -> None:
    """The checks come last, so that they are still on the screen after the long table of settings."""
    lines = [f"plan of {suite.name}, in order"]
    if shared := {key: value for key, value in suite.record.items() if key not in ("name", "checks")}:
        lines.append(f"all checks: {keys_of(shared)}")
    for place, check in enumerate(suite.checks, 1):
        lines += [f"{place}. {check.name}", f"   {keys_of(check.record)}".rstrip()]
    lines += [f"# {note}" for note in live.notes()]
    show(settings_table(settings), "", *map(printable, filter(None, lines)))
