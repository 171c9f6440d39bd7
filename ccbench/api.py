"""Measuring inside a job that already has its process group."""

import os
import socket
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import torch.distributed as dist

from ccbench.backends.device import describe_rank
from ccbench.backends.torch_distributed import TorchBackend
from ccbench.benchmarks.registry import BENCHMARKS
from ccbench.benchmarks.sweep.plan import SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.settings import SweepSettings
from ccbench.core.errors import UsageError, suggestion
from ccbench.job.in_group import control_in, device_of, group_given
from ccbench.job.join import join
from ccbench.job.stage import JobRequest
from ccbench.job.within_budget import run_within_budget
from ccbench.report.render import render
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Given, Settings, resolve, settings_of, show
from ccbench.verdict.assessment import Assessment

_NOT_IN_SWEEP = ("group", "split", "scale", "duration", "load")
_IN_PREFLIGHT = (
    *("size", "ignore", "scaleup_bw", "scaleout_bw", "tolerance", "ranks_per_node", "scaleup_group_size"),
    *("csv", "jsonl", "prometheus", "exclude_file", "label", "host_name"),
)


def _refuse_unknown(function: str, given: Mapping[str, object], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            raise UsageError(f"{function} has no setting {key}; {suggestion(key, known)}")


def _resolved(function: str, groups: Sequence[type], given: Mapping[str, object]) -> Settings:
    layer = {key: Given(show(value), "file", function) for key, value in given.items() if value is not None}
    return resolve(groups, [layer])


def sweep(*tests: str, process_group: dist.ProcessGroup | None = None, **settings: object) -> list[SweepRow]:
    """Measures and checks collectives inside a job. All ranks of the group call this with the same arguments.

    Args:
        tests: the collectives, such as `"all_reduce"`.
        process_group: the group to measure on; None for torch.distributed's default group.
        settings: the keys of `ccbench run` that say what to measure, such as `max_size="1G"`. The environment is not
            read.

    Returns:
        The rows, on every rank. Wrong data is a row's status, and raises nothing.

    Raises:
        UsageError: for bad input.
    """
    group, given = group_given(process_group), {"test": tests or None} | settings
    _refuse_unknown("sweep()", given, [key for key in settings_of(SweepSettings) if key not in _NOT_IN_SWEEP])
    plan = SweepPlan.of(_resolved("sweep()", [SweepSettings], given))
    device, control = device_of(group), control_in(group)
    me = describe_rank(device, group.rank(), device.index, socket.gethostname())
    job = join(JobSettings(), device, TorchBackend(device, None, group), control, control.progress, me, {})
    rows = [row for row in BENCHMARKS["run"].work(job, plan) if isinstance(row, SweepRow)]
    rows = control.broadcast(rows, list[SweepRow])
    control.gather(None)  # rank 0 may hold the store, and end once it returns
    return rows


def preflight(
    budget_s: float = 10, *, process_group: dist.ProcessGroup | None = None, **settings: object
) -> Assessment:
    """May this job go on? All ranks of the group call this with the same arguments. The group stays usable.

    Args:
        budget_s: the longest it may take, in seconds from the last rank's call, even if a host hangs.
        process_group: the group whose ranks to check; None for torch.distributed's default group.
        settings: keys of `ccbench preflight`, such as `jsonl="preflight.jsonl"`. Of the environment's settings, only
            CCBENCH_HOST_NAME is read.

    Returns:
        The same assessment on every rank. Its `stops_job` says whether a check failed, its `text` why, and its
        `blamed` on which hosts.

    Raises:
        UsageError: for bad input.
    """
    group, benchmark = group_given(process_group), BENCHMARKS["preflight"]
    _refuse_unknown("preflight()", settings, _IN_PREFLIGHT)
    given = {"host_name": os.environ.get("CCBENCH_HOST_NAME") or None, **settings, "budget": budget_s}
    resolved = _resolved("preflight()", benchmark.groups, given)
    # The job has started, so the processes on its GPUs are its own.
    ignored = (*(resolved.values["ignore"] or ()), "gpu_processes")

    def request_for(settings: Settings) -> JobRequest:
        return replace(benchmark.launch_of(benchmark.plan.of(settings), render), view=lambda record: None)

    return run_within_budget(request_for, replace(resolved, values={**resolved.values, "ignore": ignored}), group)
