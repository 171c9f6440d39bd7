"""`ccbench probe`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import typer

from ccbench.cli.options import with_settings
from ccbench.config.catalog import GROUPS
from ccbench.config.probe import checked_cases
from ccbench.config.resolve import Settings

if TYPE_CHECKING:
    from ccbench.job.join import Job
    from ccbench.job.stage import Planned
    from ccbench.results.records import Row


@with_settings(GROUPS["probe"])
def command(
    settings: Settings,
    dry_run: bool,
    listing: bool = typer.Option(False, "--list", help="Name the probes; after names or --case, their cases too."),
) -> int:
    """Times the primitives under a collective on every rank's own device, and names the odd one out.

    Each setting is also a variable (CCBENCH_RING_SIZE) and a key of the --config file (ring_size).
    """
    from ccbench.render.dry_run import settings_table
    from ccbench.render.probe import ProbeTable, probe_list

    cases = checked_cases(settings)
    if dry_run:
        print(settings_table(settings), f"\nplan: {len(cases)} rows on each rank", sep="\n")
    if listing or dry_run:
        print(probe_list(cases, with_cases=dry_run or "probe" in settings.given or "case" in settings.given))
        return 0

    from ccbench.analysis.probe import OddOneOut
    from ccbench.job.launch import launch
    from ccbench.job.stage import Stage

    def work(job: Job) -> Iterable[Planned | Row]:
        from ccbench.benchmarks.probes.run import probe

        return probe(job, settings, cases)

    return launch("probe", settings, [Stage(work)], ProbeTable(cases), OddOneOut())
