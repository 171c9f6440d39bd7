"""`ccbench run`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ccbench.cli.options import with_settings
from ccbench.config.catalog import GROUPS
from ccbench.config.job import JobSettings
from ccbench.config.resolve import Settings
from ccbench.config.units import format_size

if TYPE_CHECKING:
    from ccbench.benchmarks.plan import Sweep
    from ccbench.job.join import Job
    from ccbench.job.stage import Planned
    from ccbench.results.records import Row


@with_settings(GROUPS["run"])
def command(settings: Settings, dry_run: bool) -> int:
    """Times collectives over a range of sizes, and checks their data.

    Each setting is also a variable (CCBENCH_MIN_SIZE) and a key of the --config file (min_size).
    """
    from ccbench.analysis.sweep_summary import SweepSummary
    from ccbench.benchmarks.plan import Sweep
    from ccbench.job.launch import launch
    from ccbench.job.stage import Stage
    from ccbench.render.sweep_table import SweepTable

    if "scale_validation" in settings.values["test"]:
        from ccbench.cli.links import scale_validation

        return scale_validation(settings, dry_run)
    for key in ("scaleup_bw", "scaleout_bw"):
        if key in settings.given and settings.given[key].layer == "flag":
            raise settings.refuse(key, "judges links, not a sweep; use ccbench links, or a suite for ccbench accept")
    sweep = Sweep.of(settings)
    if dry_run:
        return _show_plan(sweep)
    sweep.sizes(on_cpu=True)  # refuses too many rows at once, before the devices are counted

    def work(job: Job) -> Iterable[Planned | Row]:
        from ccbench.benchmarks.sweep import run_sweep

        return run_sweep(job, sweep)

    summary = SweepSummary()
    return launch("run", sweep.settings, [Stage(work)], SweepTable(summary), summary, sweep.vet)


def _show_plan(sweep: Sweep) -> int:
    from itertools import groupby

    from ccbench.job.launch import foresee
    from ccbench.job.topology import Topology
    from ccbench.render.dry_run import settings_table

    job = sweep.settings.of(JobSettings)
    nranks, on_cpu = foresee(sweep.settings)
    groups = sweep.groups(Topology.of([""] * nranks, job.ranks_per_node, job.scaleup_group_size))
    cases = sweep.cases(groups, on_cpu)
    print(settings_table(sweep.settings))
    where = "the CPU" if on_cpu else "accelerators"
    print(f"\nplan: {len(cases) * len(groups)} rows on {nranks} ranks on {where}, as if on one host")
    if sweep.convention.size_is_input:
        print("the sizes given mean a rank's input, as in hccl_demo; those below are the larger of input and output")
    for name, alike in groupby(cases, lambda case: f"{case.collective.name} {case.dtype.name} {case.op or ''}"):
        sizes = list(dict.fromkeys(format_size(case.size_bytes(max(case.counts))) for case in alike))
        print(f"  {name.strip()}: {' '.join(sizes if len(sizes) <= 32 else [*sizes[:8], '...', *sizes[-2:]])}")
    return 0
