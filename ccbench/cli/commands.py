"""Our own commands: each is loaded only when it is the one that runs."""

import importlib
import os
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any

import typer

from ccbench.benchmarks.benchmark import Benchmark
from ccbench.benchmarks.registry import BENCHMARKS, DEFAULT
from ccbench.cli.help import with_examples
from ccbench.cli.options import RunIds, TestOption, own_words, read_runs, with_settings
from ccbench.collectives.definitions import ALIASES, COLLECTIVES
from ccbench.compat import DROP_INS
from ccbench.core import __version__
from ccbench.core.errors import Exit, FlagError, nearest
from ccbench.job.diagnostics import say
from ccbench.job.exports import prepare_outputs
from ccbench.job.launch import launch
from ccbench.job.launchers import is_alone, own_rank
from ccbench.report.render import render
from ccbench.settings.resolve import Settings, settings_of
from ccbench.views.terminal import settings_table, show

_OTHER_COMMANDS = {
    "accept": "Does this cluster pass a suite?",
    "compare": "Did it get slower, and what changed?",
    "fleet": "What is each host's status today?",
    "report": "What do these results or logs say? As a table, a CSV or a page.",
    "shims": "Makes all_reduce_perf and its siblings, for tools that need them.",
    "info": "What would a run use here, and what is missing?",
}
"""Each is the function `command` in the module of its name, beside its `EXAMPLES`."""


_HELP = """Benchmarks collective communication on GPUs, Gaudis and CPUs.

Start it once for each device with srun, mpirun or torchrun; on one host it needs no launcher. `ccbench COMMAND --help`
shows examples. A bare `ccbench` or `ccbench all_reduce` is `ccbench run`. The command lines of nccl-tests and hccl_demo
work too: `ccbench all_reduce_perf -b 8 -e 1G -f 2`.
"""
_JOB_HELP = "The job, which starts unless a check fails."
_OWN_FLAGS = ("--help", "-h", "--version", "--install-completion", "--show-completion")


def commands() -> list[str]:
    return [*BENCHMARKS, *_OTHER_COMMANDS]


def _function_of(command: str) -> Any:
    if command in BENCHMARKS:
        return command_of(BENCHMARKS[command])
    return importlib.import_module(f"ccbench.cli.{command}").command


def _examples_of(command: str) -> Sequence[str]:
    if command in BENCHMARKS:
        return BENCHMARKS[command].examples
    examples: Sequence[str] = importlib.import_module(f"ccbench.cli.{command}").EXAMPLES
    return examples


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ccbench {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None: ...


def build(loaded: Sequence[str]) -> typer.Typer:
    """Importing all would slow every start, so only the commands in `loaded` are built. Without any, all are listed."""
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
    app = typer.Typer(help=_HELP, rich_markup_mode=None, pretty_exceptions_enable=False, context_settings=settings)
    app.callback()(_top)
    for name in [name for name in commands() if name in loaded] or commands():
        function = _function_of(name) if name in loaded else lambda: None
        help_layout = with_examples(_examples_of(name) if name in loaded else ())
        app.command(name, cls=help_layout, short_help=_OTHER_COMMANDS.get(name) or BENCHMARKS[name].question)(function)
    return app


def _to_complete() -> typer.Typer:
    """The shell's words are in a variable. After a test's name or a flag of `run`, they are those of `run`."""
    words = (os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS", "")).split()[1:]
    first = words[0] if words else ""
    names = (*commands(), *DROP_INS, *_OWN_FLAGS)
    if first in names or (len(words) < 2 and any(name.startswith(first) for name in names)):
        return build([first])
    app = typer.Typer(rich_markup_mode=None)
    app.command()(_function_of(DEFAULT))
    return app


def run_command(arguments: list[str]) -> int:
    if "_CCBENCH_COMPLETE" in os.environ:
        return _invoke(_to_complete(), arguments)
    if (first := arguments[0] if arguments else "") not in (*commands(), *_OWN_FLAGS):
        _refuse_misspelt_command(first)
        arguments = [DEFAULT, *arguments]
    return _invoke(build(arguments[:1]), arguments)


def _warn_of_repeats(command: Any, arguments: Sequence[str]) -> None:
    if own_rank(os.environ):  # rank 0 says it for all
        return
    words = [word.partition("=")[0] for word in own_words(arguments)]
    for option in command.params:
        repeated = sum(word in option.opts for word in words if word.startswith("-")) > 1
        if repeated and not option.multiple and not option.is_flag:
            say(f"warning: {option.opts[-1]} is given more than once, and only the last counts")


def _refuse_misspelt_command(word: str) -> None:
    names = [*commands(), *DROP_INS]
    meant = nearest(word.lower(), [*names, *COLLECTIVES, *ALIASES, "all"])
    if word[:1].isalpha() and "," not in word and meant in names:
        raise FlagError(f"{word} is neither a command nor a test; did you mean {meant}?")


def _invoke(app: typer.Typer, arguments: list[str]) -> int:
    try:
        group: Any = typer.main.get_command(app)
        if arguments and (command := getattr(group, "commands", {}).get(arguments[0])):
            _warn_of_repeats(command, arguments)
        code = int(group(arguments, prog_name="ccbench", standalone_mode=False) or 0)
        if code == 128 + signal.SIGINT:  # typer turns an interrupt into that
            raise KeyboardInterrupt
        return code
    except typer.Abort:
        raise KeyboardInterrupt from None
    except SystemExit as leaving:  # the parser turns a closed pipe into exit 1, which means too slow
        raise (leaving.__context__ if isinstance(leaving.__context__, BrokenPipeError) else leaving) from None
    except Exception as error:
        # The parser's errors are click's, or those of typer's own copy of it.
        parser_error: Any = error
        if hasattr(parser_error, "format_message"):
            raise FlagError(f"{parser_error.format_message().rstrip('.')}; see ccbench {arguments[0]} --help") from None
        raise


def command_of(benchmark: Benchmark[Any, Any]) -> Callable[..., int]:
    def command(settings: Settings, dry_run: bool) -> int:
        if benchmark.command == DEFAULT:
            from ccbench.compat.hccl_demo.scale_validation import as_scan

            if scan := as_scan(settings):
                return _run(BENCHMARKS["links"], scan, dry_run)
        return _run(benchmark, settings, dry_run)

    def command_with_list(
        settings: Settings,
        dry_run: bool,
        listing: bool = typer.Option(False, "--list", help="Name what it can measure; after names, their cases too."),
    ) -> int:
        if listing and not dry_run:
            show(benchmark.plan.of(settings).listing())
            return Exit.OK
        return command(settings, dry_run)

    def command_with_results(
        settings: Settings,
        dry_run: bool,
        more: list[str] = typer.Argument(None, hidden=True, metavar="FILE"),  # noqa: B008  # an option takes one value
        results: list[str] = typer.Option(None, metavar="FILE...", help="Judge these stored runs; measure nothing."),  # noqa: B008
        run_id: RunIds = None,
        test: TestOption = None,
    ) -> int:
        if not results and (more or run_id or test):
            stray = more[0] if more else ("--run-id" if run_id else "--test")
            raise FlagError(f"{stray} is for --results; put --results FILE... before it")
        if not results or dry_run:
            return command(settings, dry_run)
        names = [*results, *(more or ())]
        prepare_outputs(settings, benchmark.row, inputs=names)
        plan, runs = benchmark.plan.of(settings), read_runs(names, test, settings.values["nranks"], run_id)
        return benchmark.record(plan, plan.from_results(runs), render)

    def command_with_job(
        settings: Settings,
        dry_run: bool,
        job: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help=_JOB_HELP)] = None,
    ) -> int:
        if not job and "--" in sys.argv:
            raise FlagError("there is no command after --; give the job's, or leave the -- out")
        return _run(benchmark, settings, dry_run, job or ())

    variants: dict[str, Callable[..., int]] = {
        "listing": command_with_list,
        "from_results": command_with_results,
        "verdict_within_s": command_with_job,
    }
    chosen = next((variant for method, variant in variants.items() if benchmark.plan.has(method)), command)
    every = settings_of(*benchmark.groups).values()
    example = next(setting for setting in every if "_" in setting.key)
    layers = f"a variable ({example.variable}) and a key of the --config file ({example.key})"
    chosen.__doc__ = f"{benchmark.help}\n\nEach setting is also {layers}."
    return with_settings(benchmark.groups)(chosen)


def _run(benchmark: Benchmark[Any, Any], settings: Settings, dry_run: bool, job: Sequence[str] = ()) -> int:
    plan = benchmark.plan.of(settings)
    if not dry_run:
        if is_alone(os.environ, settings.values["rank"]):  # before a long reading, in which we may be killed
            prepare_outputs(settings, benchmark.row, plan.outputs, plan.inputs)
        if found := plan.from_files():
            return benchmark.record(plan, found, render)
        return launch(replace(benchmark.launch_of(plan, render), job_command=job))
    show(settings_table(settings), "", *plan.preview())
    return Exit.OK
