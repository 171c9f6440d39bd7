"""A sweep inside a job that already has its process group."""

import socket

import torch.distributed as dist

from ccbench.backends import device as devices
from ccbench.backends.device import describe_rank
from ccbench.backends.torch_distributed import TorchBackend
from ccbench.benchmarks.sweep import BENCHMARK as SWEEP
from ccbench.benchmarks.sweep.plan import SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.settings import SweepSettings
from ccbench.core.errors import UsageError, suggestion
from ccbench.job.control import Control
from ccbench.job.join import join
from ccbench.job.progress import Progress
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Given, resolve, settings_of, show

_NOT_HERE = ("group", "split", "duration")


def sweep(*tests: str, process_group: dist.ProcessGroup | None = None, **settings: object) -> list[SweepRow]:
    """Measures and checks on torch.distributed's default group, or the one given. All its ranks call this alike.

    The settings are the keys of `ccbench run` that say what to measure, such as `max_size="1G"`; the environment is
    not read. Every rank gets the rows. Wrong data is a row's status, and bad input raises UsageError.
    """
    if not dist.is_initialized():
        raise UsageError("there is no process group; call torch.distributed.init_process_group first")
    group = process_group or dist.distributed_c10d._get_default_group()
    known = [key for key in settings_of(SweepSettings) if key not in _NOT_HERE]
    given = {"test": tests or None} | settings
    for key in given.keys() - known:
        raise UsageError(f"sweep() has no setting {key}; {suggestion(key, known)}")
    layer = {key: Given(show(value), "file", "sweep()") for key, value in given.items() if value is not None}
    resolved = resolve([SweepSettings], [layer])
    plan = SweepPlan.of(resolved)

    libraries = [part.rpartition(":")[2] for part in dist.get_backend_config(group).split(",")]
    library = next((name for name in libraries if name != "gloo"), "gloo")
    device = devices.current_device(*devices.find(library, "auto"))
    store = dist.distributed_c10d._get_process_group_store(group)
    own_part = dist.PrefixStore(f"ccbench/{store.add(f'ccbench/calls/{group.rank()}', 1)}", store)
    progress = Progress()
    control = Control(own_part, group.rank(), group.size(), progress)
    me = describe_rank(device, group.rank(), device.where.index or 0, socket.gethostname())
    backend = TorchBackend(device, control, group)
    job = join(JobSettings(), device, backend, control, progress, me, {})
    rows = [row for row in SWEEP.work(job, plan) if isinstance(row, SweepRow)]
    rows = control.broadcast(rows, list[SweepRow])
    control.gather(None)  # rank 0 may hold the store, and end once it returns
    return rows
