"""`ccbench hccl_demo`, with its two ways to start ranks: a command on each host, or mpirun."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

from ccbench.benchmarks.sweep.plan import Convention, SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.compat import drop_in
from ccbench.compat.hccl_demo import flags, scale_validation
from ccbench.compat.hccl_demo.flags import HcclCommand
from ccbench.compat.hccl_demo.view import DEMO_TESTS, HcclReport, entries, result_line
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import Exit, Finding, FlagError, UsageError
from ccbench.job.launch import count_devices, own_command, run_mpirun, share_torch
from ccbench.job.launchers import host_and_port
from ccbench.job.stage import Controller, Job
from ccbench.results.files import LineFile
from ccbench.results.outputs import FileKind, head
from ccbench.results.records import Record, Run
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Settings

_UNREAD = ("ENFORCE_PROC_AFFINITY", "NUM_SOCKETS", "NUM_HT", "NUM_CORES_PER_SOCKET", "NUMA_MAPPING_DIR")
BOX_RANKS = 8  # where there are no devices to count
_FORWARDED = re.compile(r"(CCBENCH_|HCCL_|MASTER_).*|DISABLE_PROC_AFFINITY|LD_LIBRARY_PATH|PYTHONPATH")


def main(name: str, arguments: list[str]) -> int:
    command = flags.read(arguments, os.environ)
    settings, files = command.settings, {"--result_csv": (command.result_csv, _RESULT_CSV)}
    if command.flags.list_tests:
        print(*flags.TESTS, sep="\n")
        return Exit.OK
    if command.flags.clean and len(arguments) == 1:
        print("There is nothing to clean.")
        return Exit.OK
    if settings.values["test"] == ("scale_validation",):
        measure = partial(scale_validation.validate, name, scale_validation.of_drop_in(settings), command.flags.dry_run)
    else:
        sweep = _sweep(settings)
        adapt, writer = partial(_adapt, sweep), _ResultCsv(command.result_csv)
        measure = partial(
            drop_in.launch_drop_in, name, sweep, adapt, HcclReport(), writer, files, command.flags.dry_run
        )
    if command.flags.dry_run:
        return measure()
    master = _take_comm_id()
    if command.flags.mpi:
        return _start_by_mpirun(command)
    if command.node_id is not None and drop_in.STARTED_BY_DROP_IN not in os.environ:
        drop_in.vet_here(name, settings, files if command.node_id == 0 else {})
        code = _start_node(command, command.node_id, master)
        return main(name, arguments) if code is None else code  # None in each new rank, which starts over
    if "MASTER_ADDR" not in os.environ:
        os.environ.update(master)
    return measure()


def _holds_results(path: Path) -> bool:
    """Scripts put lines of their own there, so only what is plainly another kind of file is refused."""
    start = head(path)
    return "\0" not in start and not start.startswith(("{", "[", "<", "#!", "test,backend,"))


_RESULT_CSV = FileKind("does not hold hccl_demo's results", _holds_results)


def _sweep(settings: Settings) -> SweepPlan:
    sweep = SweepPlan.of(settings)
    if nranks := settings.values["nranks"]:
        sweep.vet(nranks)  # once, before mpirun or each node has started its ranks
    test = sweep.options.test[0]
    convention = Convention(
        size_is_input=True,
        mean_time=True,
        rank_times=test == "send_recv",
        data_file=f"HCCL_demo_{DEMO_TESTS[test].name}_{{side}}_{{rank}}_{datetime.now():%Y-%m-%d_%H%M}.csv",
    )
    return replace(sweep, convention=convention)


def _adapt(sweep: SweepPlan, job: Job) -> tuple[SweepPlan, list[str]]:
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
        if options.pairs:
            notes.append("the ranks list is not used: it is for send_recv")
        # hccl_demo reports the root's own clock.
        options = replace(options, ranks_time=f"rank{members.index(options.root) if options.root in members else 0}")
    if "out" not in job.backend.placements(collective.name):
        notes.append(f"{collective.name} on {job.backend.name} has only the in-place form: that is what was timed")
    if options.measure == "latency":
        notes.append("no device timer is read: the device's latency repeats the host's, which is an upper bound")
    notes += [f"{name} is not read: ranks bind by their device's PCI address" for name in _UNREAD if name in os.environ]
    return replace(sweep, options=options), notes


class _ResultCsv(Controller):
    """Writes --result_csv. It is a controller and not part of the view, since `--csv -` replaces the view."""

    def __init__(self, name: str | None) -> None:
        self._name = name
        self._file: LineFile | None = None
        self._run: Run | None = None

    def see(self, record: Record) -> Iterator[Finding]:
        if isinstance(record, Run):
            self._run = record
        elif isinstance(record, SweepRow) and self._run and self._name:
            try:
                for entry in entries(self._run, record):
                    self._file = self._file or LineFile(self._name)
                    self._file.append(result_line(entry))
            except OSError as error:
                name, self._name = self._name, None  # so that it is reported once
                yield drop_in.cannot_write("--result_csv", name, error)


def box_pairs(boxes: Mapping[int, int]) -> tuple[tuple[int, int], ...]:
    """hccl_demo's send_recv, from each rank's box: neighbours swap in a single box, else each rail is a ring.

    One box of five ranks gives 0 <-> 1 and 2 <-> 3, and rank 4, which is left over, sends to itself. Three boxes of
    two ranks give the rings 0 -> 2 -> 4 -> 0 and 1 -> 3 -> 5 -> 1.
    """
    by_box: dict[int, list[int]] = {}
    for rank, box in boxes.items():
        by_box.setdefault(box, []).append(rank)
    if len(by_box) == 1:
        rings = [list(boxes)[first : first + 2] for first in range(0, len(boxes), 2)]
    else:
        rails = range(max(len(ranks) for ranks in by_box.values()))
        rings = [[ranks[rail] for ranks in by_box.values() if rail < len(ranks)] for rail in rails]
    return tuple(sorted(pair for ring in rings for pair in zip(ring, ring[1:] + ring[:1], strict=True)))


def _take_comm_id() -> dict[str, str]:
    """Where rank 0 listens. It removes HCCL_COMM_ID, or Gaudi's library would try to open the same port."""
    if not (address := os.environ.pop("HCCL_COMM_ID", "").strip()):
        return {}
    if not (found := host_and_port(address)):
        raise UsageError(f"HCCL_COMM_ID={address[:60]!r} is no address; write node 0's as HOST:PORT")
    return {"MASTER_ADDR": found[0], "MASTER_PORT": str(found[1])}


def _start_node(command: HcclCommand, node_id: int, master: dict[str, str]) -> int | None:
    settings = command.settings
    job = settings.of(JobSettings)
    if not job.nranks:
        raise FlagError("--node_id needs --nranks, the ranks on all hosts together; add it")
    if job.backend == "mpi":
        raise settings.refuse("backend", "cannot go with --node_id; use -mpi")
    if not (per_host := job.ranks_per_node):
        share_torch(job, [drop_in.PLAIN_STAGE])
        devices = count_devices(job)
        drop_in.refuse_unasked_cpu("hccl_demo", job, on_cpu=not devices)
        per_host = devices or BOX_RANKS
    if not (ranks := range(job.nranks)[node_id * per_host :][:per_host]):
        raise FlagError(
            f"--node_id {node_id} has none of the {job.nranks} ranks, with {per_host} on each host; "
            "count hosts from 0, or pass --ranks_per_node"
        )
    if not master and len(ranks) < job.nranks:
        raise UsageError(f"--nranks {job.nranks} spans several hosts; set HCCL_COMM_ID to node 0's HOST:PORT on each")
    # The ranks count their nodes as we did, even where several share a host's name.
    shared = (master or drop_in.loopback_master()) | {"HCCL_RANKS_PER_NODE": str(per_host)}
    return drop_in.start_part_of_job(job, ranks, job.nranks, shared)


def _start_by_mpirun(command: HcclCommand) -> int:
    options = [word for name in os.environ if _FORWARDED.fullmatch(name) for word in ("-x", name)]
    if command.flags.ignore_mpi_errors:
        options += ["-x", "HWLOC_HIDE_ERRORS=1", "--mca", "btl_openib_warn_no_device_params_found", "0"]
    if (nranks := command.settings.values["nranks"]) and not {"-np", "--np", "-n", "--n", "-c"} & {*command.for_mpirun}:
        options += ["-np", str(nranks)]
    # The user's come last, so that their own -x wins.
    return run_mpirun([*options, *command.for_mpirun], own_command(["hccl_demo", *command.for_ranks]))
