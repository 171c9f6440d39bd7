"""Options: those made from declared settings, and those of the commands that read results."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

from ccbench.benchmarks.registry import known_variables
from ccbench.collectives.definitions import ALIASES, COLLECTIVES
from ccbench.core import units
from ccbench.core.errors import FlagError, NoResultsError, parsed, suggestion
from ccbench.core.text import printable, some
from ccbench.job.diagnostics import say
from ccbench.results.stored import MOST_WARNINGS, StoredRun
from ccbench.settings import resolve
from ccbench.settings.job import as_label
from ccbench.settings.resolve import Layer, Setting, Settings, settings_of


def own_words(arguments: Sequence[str]) -> list[str]:
    """What follows `--` is no flag of ours, even where it looks like one."""
    return list(takewhile(lambda word: word != "--", arguments))


def read_settings(groups: Sequence[type], flags: Layer, config: str | None = None) -> Settings:
    """Flags, then the environment, then the config file, then defaults."""
    resolve.refuse_misspelt_variables(known_variables(), os.environ)
    layers = [flags, *resolve.variable_layers(groups, os.environ)]
    if config := config or os.environ.get("CCBENCH_CONFIG"):
        from ccbench.settings import yamlfile

        layers.append(resolve.file_layer(groups, yamlfile.load(Path(config))))
    return resolve.resolve(groups, layers)


def with_settings(
    groups: Sequence[type], read: Callable[[Sequence[type], Layer, str | None], Settings] = read_settings
) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """For a function whose first parameter takes the `Settings`; any further ones are typer's as usual.

    One named `dry_run` needs no typer.Option of its own.
    """
    table = settings_of(*groups)

    def decorate(function: Callable[..., int]) -> Callable[..., int]:
        def command(config: str | None, **values: Any) -> int:
            values |= {key: "\n".join(values[key]) for key in table if table[key].declared.repeatable and values[key]}
            flags = resolve.flag_layer({key: values.pop(key) for key in table})
            return function(read(groups, flags, config), **values)

        own = list(inspect.signature(function, eval_str=True).parameters.values())[1:]
        parameters = [*(_declared(setting) for setting in table.values()), _CONFIG]
        parameters += [_DRY_RUN if p.name == "dry_run" else p.replace(kind=p.KEYWORD_ONLY) for p in own]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        command.__doc__ = function.__doc__
        return command

    return decorate


def _parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


_CONFIG = _parameter("config", str | None, typer.Option(None, metavar="FILE", help="A YAML file of settings."))
_DRY_RUN = _parameter(
    "dry_run", bool, typer.Option(False, "--dry-run", help="Show the settings and the plan; run nothing.")
)


def _declared(setting: Setting) -> inspect.Parameter:
    """Every value stays text here, so that one parser judges it, whichever layer it came from."""
    declared, default = setting.declared, setting.shown_default
    shown: Mapping[str, Any] = {
        "help": declared.help + (f" [default: {default}]" if default else ""),
        "show_default": False,
    }
    if declared.positional:
        return _parameter(setting.key, list[str] | None, typer.Argument(None, metavar=f"[{setting.flag}]...", **shown))
    if setting.is_switch:
        return _parameter(
            setting.key, bool | None, typer.Option(None, f"{setting.flag}/--no-{setting.flag[2:]}", **shown)
        )
    flags = filter(None, [declared.short, setting.flag])
    annotation = list[str] | None if declared.repeatable else str | None
    return _parameter(setting.key, annotation, typer.Option(None, *flags, metavar=declared.metavar or "NAME", **shown))


TestOption = Annotated[
    str | None,
    typer.Option("--test", metavar="TEST", help="The collective of a reference tool's log that does not name it."),
]

NranksOption = Annotated[
    str | None,
    typer.Option("--nranks", metavar="N", help="The rank count of a reference tool's log that does not give it."),
]

RunIds = Annotated[list[str] | None, typer.Option("--run-id", metavar="ID", help="Take only this run. Repeatable.")]

Labels = Annotated[
    list[str] | None, typer.Option("--label", metavar="TEXT", help="Take only the runs with this label. Repeatable.")
]


def labelled(runs: Sequence[StoredRun], labels: Sequence[str] | None, flag: str = "--label") -> list[StoredRun]:
    """All of them where no label is given. Labels are compared as they are stored, without control characters."""
    wanted = [as_label(label.strip()) for label in labels or ()]
    known = {stored.run.label: None for stored in runs}
    for label in wanted:
        if label not in known:
            listed = [printable(other) for other in known if other][-20:]
            hint = suggestion(label, listed) if listed else "none has a label; give a run one with its --label"
            raise FlagError(f"{flag} {label[:60]!r} is the label of no run; {hint}")
    return [stored for stored in runs if not wanted or stored.run.label in wanted]


def supplied_for_logs(test: str | None, nranks: str | int | None) -> tuple[str | None, int | None]:
    """The values of --test and --nranks."""
    test = test and parsed("--test", test.removesuffix("_perf"), units.choice(COLLECTIVES, ALIASES))
    return test or None, None if nranks is None else parsed("--nranks", str(nranks), units.rank_count)


def read_runs(
    names: Sequence[str],
    test: str | None,
    nranks: str | int | None,
    run_ids: Sequence[str] | None = None,
    library_logs: bool = False,
) -> list[StoredRun]:
    """Says on stderr what could not be read, and what was left out.

    With `library_logs`, files that hold NCCL's lines and no results make one more run.
    """

    test, count = supplied_for_logs(test, nranks)
    from ccbench import read  # late, since a measuring command has no use for the importers

    runs, refused = [], {}
    for name in dict.fromkeys(names):
        try:
            runs += read.read_results(name, test=test, nranks=count)
        except NoResultsError as error:
            if not library_logs:
                raise
            refused[name] = error
    runs += [read.read_library_logs(refused)] if refused else []
    for stored in runs:
        for warning in stored.warnings:
            say(printable(f"{stored.source} {warning}"))
        if stored.not_results:
            say(f"not results, so not judged: {some(stored.not_results, MOST_WARNINGS)}")
    known = {stored.run.run_id: None for stored in runs}
    for run_id in run_ids or ():
        if run_id not in known:
            hint = suggestion(run_id, list(known)[-20:])
            raise FlagError(f"--run-id {run_id[:60]!r} is not in {', '.join(names[:3])}; {hint}")
    return [stored for stored in runs if not run_ids or stored.run.run_id in run_ids]
