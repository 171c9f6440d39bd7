"""The command of any benchmark."""

from collections.abc import Callable
from typing import Any

import typer

from ccbench.benchmarks import links, sweep
from ccbench.benchmarks.benchmark import Benchmark
from ccbench.cli.options import with_settings
from ccbench.core.errors import Exit
from ccbench.job.launch import launch
from ccbench.settings.declare import settings_of
from ccbench.settings.resolve import Settings
from ccbench.views.header import settings_table


def command_of(benchmark: Benchmark[Any, Any]) -> Callable[..., int]:
    def command(settings: Settings, dry_run: bool) -> int:
        if benchmark is sweep.BENCHMARK:
            from ccbench.compat.hccl_demo.scale_validation import as_scan

            if scan := as_scan(settings):
                return _run(links.BENCHMARK, scan, dry_run)
        return _run(benchmark, settings, dry_run)

    def command_with_list(
        settings: Settings,
        dry_run: bool,
        listing: bool = typer.Option(False, "--list", help="Name what it can measure; after names, their cases too."),
    ) -> int:
        if listing and not dry_run and benchmark.listing:
            print(benchmark.listing(benchmark.plan(settings)))
            return Exit.OK
        return command(settings, dry_run)

    chosen = command_with_list if benchmark.listing else command
    every = settings_of(*benchmark.groups).values()
    example = next(setting for setting in every if "_" in setting.key)
    layers = f"a variable ({example.variable}) and a key of the --config file ({example.key})"
    chosen.__doc__ = f"{benchmark.help}\n\nEach setting is also {layers}."
    return with_settings(benchmark.groups)(chosen)


def _run(benchmark: Benchmark[Any, Any], settings: Settings, dry_run: bool) -> int:
    plan = benchmark.plan(settings)
    if not dry_run:
        return launch(benchmark.launch_of(plan))
    print(settings_table(settings), "", *plan.preview(), sep="\n")
    return Exit.OK
