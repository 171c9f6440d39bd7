"""A job that we did not launch: its ranks meet through the store of the caller's process group."""

import contextlib
import secrets
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import torch.distributed as dist

from ccbench.backends import device as devices
from ccbench.backends.device import Device
from ccbench.backends.torch_internals import store_of
from ccbench.core.errors import UsageError
from ccbench.job.control import Control
from ccbench.job.join import GroupNames
from ccbench.job.progress import Progress


class CancelledError(Exception):
    """Ends the thread that measures, once the verdict has been given without it."""


class StoreStar:
    """The ranks agree through the store, so that they need no port of ours."""

    def __init__(self, store: dist.Store, rank: int, size: int) -> None:
        self._store, self._rank, self._others, self._calls = store, rank, range(1, size), count()
        self._awaited = ""
        self._is_cancelled = False

    def cancel(self) -> None:
        """From another thread. The next agreement raises CancelledError, and so does the one under way as it ends."""
        self._is_cancelled = True

    def wake(self, other_connection: dist.Store) -> None:
        """After `cancel`, ends a wait for a key. The waiting thread holds its own connection to the store."""
        if self._awaited:
            other_connection.set(self._awaited, "cancelled")

    def raise_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise CancelledError

    def _next_call(self) -> int:
        self.raise_if_cancelled()
        return next(self._calls)

    def _take(self, key: str) -> bytes:
        self._awaited = key
        self.raise_if_cancelled()
        line = bytes(self._store.get(key))
        self.raise_if_cancelled()
        with contextlib.suppress(RuntimeError):  # not every store can delete
            self._store.delete_key(key)
        return line

    def collect(self, line: bytes) -> list[bytes]:
        call = self._next_call()
        if self._rank:
            self._store.set(f"{call}/{self._rank}", line.decode())
            return []
        return [self._take(f"{call}/{rank}") for rank in self._others]

    def deliver(self, lines: Sequence[bytes]) -> bytes:
        call = self._next_call()
        if self._rank:
            return self._take(f"{call}/{self._rank}")
        for rank in self._others:
            self._store.set(f"{call}/{rank}", lines[rank].decode())
        return lines[0]


class StoreMeeting(GroupNames):
    """The `Rendezvous` of communicators beside the caller's own."""

    def __init__(self, store: dist.Store, rank: int, size: int, call_id: str) -> None:
        super().__init__(f"ccbench-{call_id}")
        self.rank, self.size, self._store = rank, size, store

    def share(self, ranks: Sequence[int], make: Callable[[], str]) -> str:
        key = self.fresh_name(ranks)
        if self.rank == ranks[0]:
            self._store.set(key, make())
        return bytes(self._store.get(key)).decode()

    def torch_store(self) -> Any:
        return self._store


def group_given(process_group: object) -> dist.ProcessGroup:
    if not dist.is_initialized():
        raise UsageError("there is no process group; call torch.distributed.init_process_group first")
    group = dist.group.WORLD if process_group is None else process_group
    if not isinstance(group, dist.ProcessGroup):
        raise UsageError(
            f"process_group={group!r:.60} is no group of this rank's; pass what new_group gave it, or None"
        )
    return group


def device_of(group: dist.ProcessGroup) -> Device:
    """This thread's current device, of the kind that the group's backend serves."""
    libraries = [part.rpartition(":")[2] for part in dist.get_backend_config(group).split(",")]
    library = next((name for name in libraries if name not in ("gloo", "mpi")), "gloo")
    return devices.current_device(*devices.find(library, "auto"))


def control_in(group: dist.ProcessGroup) -> Control:
    """Each call gets keys of its own. Every rank counts its calls in the store, so all arrive at the same prefix."""
    store = store_of(group)
    own_part = dist.PrefixStore(f"ccbench/{store.add(f'ccbench/calls/{group.rank()}', 1)}", store)
    return Control(StoreStar(own_part, group.rank(), group.size()), group.rank(), group.size(), Progress())


def call_id(control: Control) -> str:
    """The same on every rank, and for no other call. No rank returns before all have called."""
    return control.decide(None, lambda _: secrets.token_hex(8))
