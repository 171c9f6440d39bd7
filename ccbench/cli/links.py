"""`ccbench links`, and hccl_demo's test scale_validation, which runs on it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ccbench.cli.options import with_settings
from ccbench.config.catalog import GROUPS
from ccbench.config.declare import settings_of
from ccbench.config.job import JobSettings
from ccbench.config.links import LinkSettings
from ccbench.config.resolve import Given, Settings, resolve
from ccbench.errors import UsageError

if TYPE_CHECKING:
    from ccbench.job.join import Job
    from ccbench.job.recorder import View
    from ccbench.job.stage import Planned
    from ccbench.results.records import Finding, Row


@with_settings(GROUPS["links"])
def command(settings: Settings, dry_run: bool) -> int:
    """Measures pairs of ranks in both directions, and names the host, rank, link or cut that explains the bad ones.

    Each setting is also a variable (CCBENCH_SCALEOUT_BW) and a key of the --config file (scaleout_bw).
    """
    return _show_plan(settings) if dry_run else launch_links(settings)


def scale_validation(of_run: Settings, dry_run: bool) -> int:
    """hccl_demo's pairs, with the settings of `run`: all inside a scale-up group, and those along the rails."""
    if len(of_run.values["test"]) > 1:
        raise of_run.refuse("test", "has scale_validation beside other tests; run it by itself")
    ours = settings_of(*GROUPS["links"])
    for key, given in of_run.given.items():
        # A variable or a file may well be there for the other tests of a script.
        if key not in ours and key != "test" and given.layer == "flag":
            raise of_run.refuse(key, "has no meaning for scale_validation; leave it out, or see ccbench links --help")
    if len(of_run.values["size"] or ()) > 1:
        raise of_run.refuse("size", "is a list, and scale_validation takes one size")
    kept = {key: given for key, given in of_run.given.items() if key in ours}
    settings = resolve(GROUPS["links"], [{"scope": Given("scaleup,rail", "flag", "scale_validation")}, kept])
    return _show_plan(settings) if dry_run else launch_links(settings)


def launch_links(settings: Settings, view: View | None = None) -> int:
    from ccbench.analysis.links.aftermath import Aftermath
    from ccbench.benchmarks.links import plan
    from ccbench.job.launch import launch, seat_of
    from ccbench.job.stage import Stage
    from ccbench.render.links import LinksView

    job, options, seat = settings.of(JobSettings), settings.of(LinkSettings), seat_of(settings)
    # Only rank 0 writes the file, and its host may be the only one with that folder.
    name = None if seat and seat.rank else options.exclude_file
    refusal = _ready_exclude_file(settings, name) if name else None
    if refusal and not seat:
        raise refusal

    def work(job: Job) -> Iterable[Planned | Row | Finding]:
        from ccbench.benchmarks.links.run import scan

        if refusal:
            raise refusal  # only now can the other ranks be sent home
        return scan(job, settings)

    judge = Aftermath(job, options, partial(_write_exclude_file, None if refusal else name))
    stage = Stage(work, default_env=plan.default_env(job))
    return launch("links", settings, [stage], view or LinksView(options), judge, plan.vet)


def _ready_exclude_file(settings: Settings, name: str) -> UsageError | None:
    from ccbench.results import exclude, writers

    results = [Path(other).resolve() for key in ("csv", "jsonl") if (other := settings.values[key])]
    try:
        if name == writers.STDOUT:
            raise ValueError("must be a file; name one")
        if Path(name).resolve() in results:
            raise ValueError("would replace the results; give each its own file")
        writers.check_writable(name)
        exclude.check_replaceable(name)
    except ValueError as error:
        return settings.refuse("exclude_file", str(error))
    exclude.withdraw_all_clear(name)
    return None


def _write_exclude_file(name: str | None, hosts: Sequence[str], finished: bool) -> Iterator[Finding]:
    from ccbench.job.culprit import breakage
    from ccbench.job.once import say
    from ccbench.results.exclude import write_hosts

    try:
        if name:
            write_hosts(name, hosts, finished)
    except OSError as error:
        say(text := f"cannot write {name}: {error.strerror}")
        yield breakage(text)


def _show_plan(settings: Settings) -> int:
    from ccbench.analysis.links.schedule import Cluster
    from ccbench.benchmarks.links import plan
    from ccbench.job.launch import foresee
    from ccbench.job.topology import Topology
    from ccbench.render.dry_run import settings_table

    job, (nranks, on_cpu) = settings.of(JobSettings), foresee(settings)
    plan.vet(nranks)
    hosts = [str(rank // (job.ranks_per_node or nranks)) for rank in range(nranks)]
    cluster = Cluster(Topology.of(hosts, None, job.scaleup_group_size), settings.of(LinkSettings))
    supposed = f"in nodes of {job.ranks_per_node}" if job.ranks_per_node else "on one host"
    lines = plan.notes(cluster, cluster.rounds(cluster.pairs()), on_cpu) if cluster.pairs_in_scope() else ["no pair"]
    print(settings_table(settings))
    print(f"\nas if the {nranks} ranks were {supposed}, each with its own network card:", *lines, sep="\n")
    return 0
