"""`ccbench overlap`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ccbench.cli.options import with_settings
from ccbench.config.catalog import GROUPS
from ccbench.config.declare import show
from ccbench.config.overlap import OverlapSettings, chunk_counts, planned_cases, refuse_contradictions
from ccbench.config.resolve import Settings

if TYPE_CHECKING:
    from ccbench.job.join import Job
    from ccbench.job.stage import Planned
    from ccbench.results.records import Row


@with_settings(GROUPS["overlap"])
def command(settings: Settings, dry_run: bool) -> int:
    """Times a GEMM and its all-gather or reduce-scatter, one after the other and pipelined, and checks the output.

    Each setting is also a variable (CCBENCH_DATA_DIR) and a key of the --config file (data_dir).
    """
    from ccbench.job.launch import launch
    from ccbench.job.stage import Stage
    from ccbench.render.overlap import OverlapTable

    refuse_contradictions(settings)
    if dry_run:
        return _show_plan(settings)

    def work(job: Job) -> Iterable[Planned | Row]:
        from ccbench.benchmarks.overlap.run import overlap

        return overlap(job, settings)

    return launch("overlap", settings, [Stage(work)], OverlapTable())


def _show_plan(settings: Settings) -> int:
    from ccbench.job.launch import foresee
    from ccbench.render.dry_run import settings_table

    options, (nranks, on_cpu) = settings.of(OverlapSettings), foresee(settings)
    cases = planned_cases(options, on_cpu)
    print(settings_table(settings))
    print(f"\nplan: {len(cases)} rows on {nranks} ranks on {'the CPU' if on_cpu else 'accelerators'}")
    for case in cases:
        padding = f", M padded to {case.shard_rows(nranks) * nranks}" if case.m % nranks else ""
        print(f"  {case}: chunks {show(chunk_counts(options, case, nranks))}{padding}")
    return 0
