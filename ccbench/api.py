"""A sweep inside a job that already has its process group."""

import contextlib
import socket
from collections.abc import Sequence
from itertools import count

import torch.distributed as dist

from ccbench.backends import device as devices
from ccbench.backends.device import describe_rank
from ccbench.backends.torch_distributed import TorchBackend
from ccbench.backends.torch_internals import store_of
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

_NOT_HERE = ("group", "split", "scale", "duration", "load")


class _StoreStar:
    """The ranks agree through the store of the caller's group, so that they need no port of ours."""

    def __init__(self, store: dist.Store, rank: int, size: int) -> None:
        self._store, self._rank, self._others, self._calls = store, rank, range(1, size), count()

    def _taken(self, key: str) -> bytes:
        line = self._store.get(key)
        with contextlib.suppress(RuntimeError):  # not every store can
            self._store.delete_key(key)
        return bytes(line)

    def collect(self, line: bytes) -> list[bytes]:
        call = next(self._calls)
        if self._rank:
            self._store.set(f"{call}/{self._rank}", line.decode())
            return []
        return [self._taken(f"{call}/{rank}") for rank in self._others]

    def deliver(self, lines: Sequence[bytes]) -> bytes:
        call = next(self._calls)
        if self._rank:
            return self._taken(f"{call}/{self._rank}")
        for rank in self._others:
            self._store.set(f"{call}/{rank}", lines[rank].decode())
        return lines[0]


def sweep(*tests: str, process_group: dist.ProcessGroup | None = None, **settings: object) -> list[SweepRow]:
    """Measures and checks on torch.distributed's default group, or the one given. All its ranks call this alike.

    The settings are the keys of `ccbench run` that say what to measure, such as `max_size="1G"`; the environment is
    not read. Every rank gets the rows. Wrong data is a row's status, and bad input raises UsageError.
    """
    if not dist.is_initialized():
        raise UsageError("there is no process group; call torch.distributed.init_process_group first")
    group = dist.group.WORLD if process_group is None else process_group
    if not isinstance(group, dist.ProcessGroup):
        raise UsageError(
            f"process_group={group!r:.60} is no group of this rank's; pass what new_group gave it, or None"
        )
    known = [key for key in settings_of(SweepSettings) if key not in _NOT_HERE]
    given = {"test": tests or None} | settings
    for key in given.keys() - known:
        raise UsageError(f"sweep() has no setting {key}; {suggestion(key, known)}")
    layer = {key: Given(show(value), "file", "sweep()") for key, value in given.items() if value is not None}
    resolved = resolve([SweepSettings], [layer])
    plan = SweepPlan.of(resolved)

    libraries = [part.rpartition(":")[2] for part in dist.get_backend_config(group).split(",")]
    library = next((name for name in libraries if name not in ("gloo", "mpi")), "gloo")
    device = devices.current_device(*devices.find(library, "auto"))
    store = store_of(group)
    own_part = dist.PrefixStore(f"ccbench/{store.add(f'ccbench/calls/{group.rank()}', 1)}", store)
    progress = Progress()
    control = Control(_StoreStar(own_part, group.rank(), group.size()), group.rank(), group.size(), progress)
    me = describe_rank(device, group.rank(), device.index, socket.gethostname())
    backend = TorchBackend(device, None, group)
    job = join(JobSettings(), device, backend, control, progress, me, {})
    rows = [row for row in SWEEP.work(job, plan) if isinstance(row, SweepRow)]
    rows = control.broadcast(rows, list[SweepRow])
    control.gather(None)  # rank 0 may hold the store, and end once it returns
    return rows
