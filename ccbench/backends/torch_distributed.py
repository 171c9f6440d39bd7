"""torch.distributed, through the process group's own methods with their options built once."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from ccbench.backends.device import TORCH_VERSION, Device, nccl_lacks, nccl_versions
from ccbench.core.communicator import NEVER, AllOf, Launch, Rendezvous, Work, complete
from ccbench.core.dtypes import DTYPES, Dtype

_OPS = {"sum": "SUM", "prod": "PRODUCT", "min": "MIN", "max": "MAX", "avg": "AVG"}


@contextlib.contextmanager
def _threads_that_wait_their_turn() -> Iterator[None]:
    """Threads started inside do not preempt another when they wake.

    gloo's event thread spins on a lock. Where it has preempted the lock's holder, that lasts until the next tick.
    """
    before = os.sched_getscheduler(0), os.sched_getparam(0)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        os.sched_setscheduler(0, *before)


class TorchBackend:
    def __init__(
        self,
        device: Device,
        rendezvous: Rendezvous,
        existing: dist.ProcessGroup | None = None,
        sched_batch: bool = False,
    ) -> None:
        self.name = device.accelerator.backend
        self.has_graphs = device.where.type == "cuda"
        self._device = device
        self._rendezvous = rendezvous
        self._existing = existing
        self._sched_batch = sched_batch and device.is_cpu

    def versions(self) -> dict[str, str]:
        return nccl_versions(self.name) if self.has_graphs else {}

    def placements(self, test: str) -> tuple[str, ...]:
        return ("in",) if test in ("all_reduce", "reduce", "broadcast") else ("out", "in")

    def lacks(self, dtype: Dtype, op: str | None, count: int, test: str = "") -> str | None:
        accelerator = self._device.accelerator
        if op is None:
            return None
        if dtype.name not in accelerator.dtypes:
            return f"{self.name} through torch cannot reduce {dtype.name}"
        if op not in accelerator.ops:
            return f"{self.name} has no {op}"
        if op == "avg" and self.name == "gloo" and (not dtype.floating or TORCH_VERSION < (2, 8)):
            return "gloo has avg only for floating types, and from torch 2.8"
        if test == "reduce_scatter" and op != "sum" and self.name == "gloo" and TORCH_VERSION < (2, 8):
            return "before torch 2.8, gloo's reduce_scatter may sum whatever the op"
        if dtype.name.startswith("f8") and TORCH_VERSION < (2, 8):
            return "torch reduces fp8 from 2.8"
        return nccl_lacks(dtype) if self.has_graphs else None

    def connect(self, ranks: Sequence[int], timeout_s: float | None = None) -> "TorchCommunicator":
        if self._existing is not None:
            return TorchCommunicator(self._existing, self._device, owned=False)
        name, store = self._rendezvous.meeting_place(ranks)
        # The public new_group needs a default group over the whole job, and every rank of the job to call it.
        with _threads_that_wait_their_turn() if self._sched_batch else contextlib.nullcontext():
            group, _ = dist.distributed_c10d._new_process_group_helper(
                len(ranks),
                ranks.index(self._rendezvous.rank),
                [],
                dist.Backend(self._device.accelerator.torch_backend),
                dist.PrefixStore(name, store),
                cast(Any, name),
                timeout=timedelta(seconds=timeout_s) if timeout_s else NEVER,
            )
        dist.distributed_c10d._world.pg_group_ranks[group] = {rank: index for index, rank in enumerate(ranks)}
        comm = TorchCommunicator(group, self._device, owned=True)
        # NCCL connects at the first operation, which needs every member even where later ones do not.
        complete(comm.barrier())
        if timeout_s is None:  # else the caller polls, so that it can abort
            self._device.drain()
        return comm

    def close(self) -> None:
        """torch holds nothing beyond the communicators."""


class TorchCommunicator:
    def __init__(self, group: Any, device: Device, owned: bool) -> None:
        self.rank: int = group.rank()
        self.size: int = group.size()
        self._group = group
        self._device = device
        self._owned = owned
        self._native = {getattr(torch, DTYPES[name].torch_name) for name in device.accelerator.dtypes}
        self._native -= {torch.float8_e4m3fn, torch.float8_e5m2}
        self._token = torch.zeros(1, device=device.where)

    def _moved(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.dtype in self._native else tensor.view(torch.uint8)

    def _method(self, *names: str) -> Any:
        return next(getattr(self._group, name) for name in names if hasattr(self._group, name))

    @staticmethod
    def _options(kind: str, op: str | None = None, root: int | None = None) -> Any:
        options = getattr(c10d, f"{kind}Options")()
        if op is not None:
            options.reduceOp = getattr(dist.ReduceOp, _OPS[op])
        if root is not None:
            options.rootRank = root
        if hasattr(options, "asyncOp"):
            options.asyncOp = False  # as a blocking call in torch.distributed: it runs on the current stream
        return options

    def all_reduce(self, send: Tensor, recv: Tensor, op: str) -> Launch:
        return partial(self._group.allreduce, [recv], self._options("Allreduce", op))

    def reduce(self, send: Tensor, recv: Tensor, op: str, root: int) -> Launch:
        return partial(self._group.reduce, [recv], self._options("Reduce", op, root))

    def reduce_scatter(self, send: Tensor, recv: Tensor, op: str) -> Launch:
        method = self._method("reduce_scatter_single", "_reduce_scatter_base")
        return partial(method, recv, send, self._options("ReduceScatter", op))

    def all_gather(self, send: Tensor, recv: Tensor) -> Launch:
        method = self._method("all_gather_single", "_allgather_base")
        return partial(method, self._moved(recv), self._moved(send), self._options("Allgather"))

    def broadcast(self, send: Tensor, recv: Tensor, root: int) -> Launch:
        return partial(self._group.broadcast, [self._moved(recv)], self._options("Broadcast", root=root))

    def _shares(self, whole: Tensor, root: int) -> list[list[Tensor]]:
        return [list(self._moved(whole).tensor_split(self.size))] if self.rank == root else []

    def gather(self, send: Tensor, recv: Tensor, root: int) -> Launch:
        options = self._options("Gather", root=root)
        return partial(self._group.gather, self._shares(recv, root), [self._moved(send)], options)

    def scatter(self, send: Tensor, recv: Tensor, root: int) -> Launch:
        options = self._options("Scatter", root=root)
        return partial(self._group.scatter, [self._moved(recv)], self._shares(send, root), options)

    def all_to_all(self, send: Tensor, recv: Tensor) -> Launch:
        return self._all_to_all(send, recv, [], [])

    def all_to_allv(self, send: Tensor, recv: Tensor, sends: Sequence[int], recvs: Sequence[int]) -> Launch:
        return self._all_to_all(send, recv, sends, recvs)

    def _all_to_all(self, send: Tensor, recv: Tensor, sends: Sequence[int], recvs: Sequence[int]) -> Launch:
        scale = send.element_size() // self._moved(send).element_size()
        splits = [count * scale for count in recvs], [count * scale for count in sends]
        method = self._method("all_to_all_single", "alltoall_base")
        return partial(method, self._moved(recv), self._moved(send), *splits, self._options("AllToAll"))

    def exchange(self, sends: Sequence[tuple[int, Tensor]], recvs: Sequence[tuple[int, Tensor]]) -> Launch:
        group, where = self._group, self._device.where
        posts = [((peer, self.rank), partial(group.recv, [self._moved(t)], peer, 0)) for peer, t in recvs]
        posts += [((self.rank, peer), partial(group.send, [self._moved(t)], peer, 0)) for peer, t in sends]

        def batched() -> Work | None:
            group._start_coalescing(where)
            for _, post in posts:
                post()
            return group._end_coalescing(where)  # type: ignore[no-any-return]

        if posts and where.type == "cuda":
            return batched
        if not self._device.is_cpu:
            posts.sort(key=lambda post: post[0])  # on one stream, only an order common to all ranks cannot deadlock
        remote = [post for (src, dst), post in posts if src != dst]
        # These libraries cannot send to their own rank.
        own = [[t.view(torch.uint8) for peer, t in side if peer == self.rank] for side in (sends, recvs)]
        copies = [partial(target.copy_, source) for source, target in zip(*own, strict=True)]

        def separately() -> Work:
            works = AllOf([post() for post in remote])
            for copy in copies:
                copy()
            return works

        return separately

    def barrier(self) -> Launch:
        if self._device.is_cpu:
            return partial(self._group.barrier, c10d.BarrierOptions())
        # torch's own barrier is this all_reduce, plus an allocation and a host wait that no graph can capture.
        return partial(self._group.allreduce, [self._token], self._options("Allreduce", "sum"))

    begin_barrier = barrier

    def close(self) -> None:
        if self._owned:
            dist.destroy_process_group(self._group)

    def abort(self) -> None:
        with contextlib.suppress(AttributeError):  # torch 2.5 cannot
            self._group.abort()
        self.close()
