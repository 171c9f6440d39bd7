"""`ccbench hccl_demo`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

from ccbench.benchmarks.case import Convention
from ccbench.benchmarks.plan import Sweep
from ccbench.benchmarks.plan_ranks import box_pairs
from ccbench.cli.compat import hccl_flags, hccl_launch, launching
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.collectives.dtypes import DTYPES
from ccbench.config.job import JobSettings
from ccbench.config.links import LinkSettings
from ccbench.config.resolve import Settings
from ccbench.errors import Exit
from ccbench.job import counting
from ccbench.render.hccl_report import PEER_TESTS, HcclReport, csv_line, entries
from ccbench.render.hccl_scale import ScaleReport
from ccbench.results.records import Finding, Row, Run, SweepRow
from ccbench.results.writers import LineFile

if TYPE_CHECKING:
    from ccbench.job.join import Job

_UNREAD = ("ENFORCE_PROC_AFFINITY", "NUM_SOCKETS", "NUM_HT", "NUM_CORES_PER_SOCKET", "NUMA_MAPPING_DIR")


def main(name: str, arguments: list[str]) -> int:
    request = hccl_flags.read(arguments, os.environ)
    settings, files = request.settings, {"--result_csv": request.result_csv}
    if request.flags.list_tests:
        print(*hccl_flags.TESTS, sep="\n")
        return Exit.OK
    if request.flags.clean and len(arguments) == 1:
        print("There is nothing to clean.")
        return Exit.OK
    if settings.values["test"] == ("scale_validation",):
        measure = partial(_validate_scale, name, hccl_flags.links_settings(settings))
    else:
        sweep = _sweep(settings)
        adapt, judge = partial(_adapt, sweep), _ResultCsv(request.result_csv)
        measure = partial(launching.launch_drop_in, name, sweep, adapt, HcclReport(), judge, files)
    master = hccl_launch.take_comm_id()
    if request.flags.mpi:
        hccl_launch.become_mpirun(request)
    if request.node_id is not None and launching.STARTED_BY_DROP_IN not in os.environ:
        launching.vet_here(name, settings, files if request.node_id == 0 else {})
        return hccl_launch.start_node(request, request.node_id, master)
    if "MASTER_ADDR" not in os.environ:
        os.environ.update(master)
    return measure()


def _validate_scale(name: str, settings: Settings) -> int:
    from ccbench.cli.links import launch_links

    job = settings.of(JobSettings)
    if job.backend == job.device == "auto":
        launching.refuse_unasked_cpu(name, job, on_cpu=not counting.count_devices(job))
    return launch_links(settings, ScaleReport(settings.of(LinkSettings)))


def _sweep(settings: Settings) -> Sweep:
    sweep = Sweep.of(settings)
    if nranks := settings.values["nranks"]:
        sweep.vet(nranks)  # once, before mpirun or each node has started its ranks
    test = sweep.options.test[0]
    convention = Convention(
        size_is_input=True,
        mean_time=True,
        rank_times=test == "send_recv",
        data_file=f"HCCL_demo_{PEER_TESTS[test].name}_{{side}}_{{rank}}_{datetime.now():%Y-%m-%d_%H%M}.csv",
    )
    return replace(sweep, convention=convention)


def _adapt(sweep: Sweep, job: Job) -> tuple[Sweep, list[str]]:
    options, notes = sweep.options, []
    collective, (members,) = COLLECTIVES[options.test[0]], sweep.groups(job.topology).values()
    smallest = sweep.sizes(job.device.is_cpu)[0]
    if not sweep.count(collective, DTYPES[options.dtype[0]], smallest, len(members)):
        key = "min_size" if "min_size" in sweep.settings.given else "size"
        raise sweep.settings.refuse(key, f"is too small to give each rank an element of {options.dtype[0]}; raise it")
    if collective.name == "send_recv":
        boxes = {rank: job.topology.scaleup_groups[rank] for rank in members}
        options = replace(options, pairs=options.pairs or box_pairs(boxes))
    else:
        notes += ["the ranks list is not used: it is for send_recv"] * bool(options.pairs)
        # hccl_demo reports the root's own clock.
        options = replace(options, ranks_time=f"rank{members.index(options.root) if options.root in members else 0}")
    if "out" not in job.backend.placements(collective.name):
        notes.append(f"{collective.name} on {job.backend.name} has only the in-place form: that is what was timed")
    if options.measure == "latency":
        notes.append("no device timer is read: the device's latency repeats the host's, which is an upper bound")
    notes += [f"{name} is not read: ranks bind by their device's PCI address" for name in _UNREAD if name in os.environ]
    return replace(sweep, options=options), notes


class _ResultCsv:
    """As a judge and not in the view, so that it is written also where --csv - has replaced the view."""

    def __init__(self, name: str | None) -> None:
        self._name = name
        self._file: LineFile | None = None
        self._run: Run | None = None

    def see(self, record: Run | Row | Finding) -> Iterator[Finding]:
        if isinstance(record, Run):
            self._run = record
        elif isinstance(record, SweepRow) and self._run and self._name:
            try:
                for entry in entries(self._run, record):
                    self._file = self._file or LineFile(self._name)
                    self._file.append(csv_line(entry))
            except OSError as error:
                text, self._name = f"cannot write to --result_csv {self._name}: {error.strerror}", None
                yield Finding(topic="output", text=text, exit_code=Exit.BROKE)

    def conclude(self, failure: Finding | None) -> list[Finding]:
        return []
