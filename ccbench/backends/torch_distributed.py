"""torch.distributed, through the process group's own methods with their options built once."""

import contextlib
import ctypes
import os
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, cast

import torch
import torch.distributed as dist
from torch import Tensor

from ccbench.backends import torch_internals
from ccbench.backends.device import Device
from ccbench.backends.nccl_direct import NcclCommunicator
from ccbench.backends.nccl_library import load_nccl, mapped_nccl, version_code
from ccbench.backends.torch_device import TORCH_VERSION, require_recent_torch
from ccbench.core.buffers import Buffer, Span, dtype_of, shares
from ccbench.core.communicator import NEVER, AllOf, Communicator, Launch, Rendezvous, Work, complete, in_sequence
from ccbench.core.dtypes import DTYPES, Dtype
from ccbench.core.text import nccl_version

_OPS = {
    "sum": dist.ReduceOp.SUM,
    "prod": dist.ReduceOp.PRODUCT,
    "min": dist.ReduceOp.MIN,
    "max": dist.ReduceOp.MAX,
    "avg": dist.ReduceOp.AVG,
}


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


def nccl_versions(name: str) -> dict[str, str]:
    """Asks the library itself: torch.cuda.nccl.version() is only what torch was built against."""
    if (path := mapped_nccl()) is None:  # linked into torch, so the two cannot differ
        return {name: ".".join(str(part) for part in torch.cuda.nccl.version())}
    return {name: nccl_version(version_code(load_nccl(path))), f"lib{name}": path}


def as_tensor(buffer: Buffer) -> Tensor:
    """A span of the host's memory as a tensor over the same bytes."""
    if not isinstance(buffer, Span):
        return cast(Tensor, buffer)
    dtype = getattr(torch, buffer.dtype.torch_name)
    data = (ctypes.c_char * buffer.nbytes).from_address(buffer.address)
    return torch.frombuffer(data, dtype=dtype) if buffer.count else torch.empty(0, dtype=dtype)


class TorchBackend:
    registrations: tuple[str, ...] = ()

    def __init__(
        self,
        device: Device,
        rendezvous: Rendezvous | None,
        existing: dist.ProcessGroup | None = None,
        sched_batch: bool = False,
    ) -> None:
        """Without a rendezvous, every communicator is the `existing` group."""
        require_recent_torch()
        self.name = "mpi" if existing and dist.get_backend(existing) == "mpi" else device.accelerator.backend
        self.has_graphs = device.kind == "cuda"
        self._store: Any = rendezvous.torch_store() if rendezvous else None
        self._device = device
        self._rendezvous = rendezvous
        self._existing = existing
        self._sched_batch = sched_batch and device.is_cpu
        if device.accelerator.needs_rank_lists:  # torch takes a list of ranks only where there is a default group
            self.make_default_group()

    def make_default_group(self) -> None:
        """Of the whole job. All ranks call this."""
        if (job := self._rendezvous) and not dist.is_initialized():
            backend, store = self._device.accelerator.torch_backend, dist.PrefixStore("job", self._store)
            dist.init_process_group(backend, store=store, rank=job.rank, world_size=job.size, timeout=NEVER)

    def versions(self) -> dict[str, str]:
        return nccl_versions(self.name) if self.has_graphs else {}

    def placements(self, test: str) -> tuple[str, ...]:
        return ("in",) if test in ("all_reduce", "reduce", "broadcast") else ("out", "in")

    def lacks(self, dtype: Dtype, op: str | None, count: int, test: str = "") -> str | None:
        accelerator = self._device.accelerator
        if op is None:
            carrier = DTYPES[accelerator.carriers.get(dtype.size_bytes, "uint8")]
            uneven = count * dtype.size_bytes % carrier.size_bytes or test == "all_to_allv"
            if uneven and carrier.size_bytes > dtype.size_bytes:
                return f"{self.name} moves {dtype.name} only as whole elements of {carrier.name}"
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
        if dtype.name.startswith("f8") and self.has_graphs and torch.cuda.get_device_capability() < (9, 0):
            return "NCCL reduces fp8 only from compute capability 9.0"
        return None

    def connect(self, ranks: Sequence[int], timeout_s: float | None = None) -> "TorchCommunicator":
        if self._rendezvous is None:
            return TorchCommunicator(self._existing, self._device, owned=False)
        comm = self._new_communicator(ranks, timeout_s)
        # NCCL connects at the first operation, which needs every member even where later ones do not.
        complete(comm.barrier())
        if timeout_s is None:  # else the caller polls, so that it can abort
            self._device.drain()
        return comm

    def _new_communicator(self, ranks: Sequence[int], timeout_s: float | None) -> "TorchCommunicator":
        assert self._rendezvous
        name, timeout = self._rendezvous.fresh_name(ranks), timedelta(seconds=timeout_s) if timeout_s else NEVER
        with _threads_that_wait_their_turn() if self._sched_batch else contextlib.nullcontext():
            group = torch_internals.new_group(self._device, self._store, name, ranks, self._rendezvous, timeout)
        return TorchCommunicator(group, self._device, owned=True)

    def close(self) -> None:
        """torch holds nothing beyond the communicators."""


def _current_stream() -> int:
    return int(torch.cuda.current_stream().cuda_stream)


class _Post(NamedTuple):
    """One send or one receive."""

    src: int
    dst: int
    data: Tensor
    sending: bool

    @property
    def peer(self) -> int:
        return self.dst if self.sending else self.src


class TorchCommunicator:
    def __init__(self, group: Any, device: Device, owned: bool) -> None:
        self.rank: int = group.rank()
        self.size: int = group.size()
        self.group = group
        self._device = device
        self._owned = owned
        self._native = {name for name in device.accelerator.dtypes if not name.startswith("f8")}
        self._token = torch.zeros(1, device=device.where)

    def _moved(self, buffer: Buffer) -> Tensor:
        """For data that is only moved. If the backend lacks its type, the same bytes are viewed as one that it has."""
        if (dtype := dtype_of(buffer)).name in self._native:
            return as_tensor(buffer)
        carrier = DTYPES[self._device.accelerator.carriers.get(dtype.size_bytes, "uint8")]
        return as_tensor(buffer).view(getattr(torch, carrier.torch_name))

    def _public(self, function: Any, *arguments: Any) -> Launch:
        return partial(function, *arguments, group=self.group)

    def _in_job(self, rank: int) -> int:
        """The public functions name a rank as the whole job does."""
        return dist.get_process_group_ranks(self.group)[rank]

    def _bound(self, methods: str, arguments: Sequence[Any], kind: str, public: Launch, **options: Any) -> Launch:
        return torch_internals.bound(self.group, methods.split(), arguments, kind, public, **options)

    def all_reduce(self, send: Buffer, recv: Buffer, op: str) -> Launch:
        data = as_tensor(recv)
        public = self._public(dist.all_reduce, data, _OPS[op])
        return self._bound("allreduce", [[data]], "Allreduce", public, reduceOp=_OPS[op])

    def reduce(self, send: Buffer, recv: Buffer, op: str, root: int) -> Launch:
        data = as_tensor(recv)
        public = self._public(dist.reduce, data, self._in_job(root), _OPS[op])
        return self._bound("reduce", [[data]], "Reduce", public, reduceOp=_OPS[op], rootRank=root)

    def reduce_scatter(self, send: Buffer, recv: Buffer, op: str) -> Launch:
        both = as_tensor(recv), as_tensor(send)
        public = self._public(
            getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor, *both, _OPS[op]
        )
        return self._bound(
            "reduce_scatter_single _reduce_scatter_base", both, "ReduceScatter", public, reduceOp=_OPS[op]
        )

    def all_gather(self, send: Buffer, recv: Buffer) -> Launch:
        both = self._moved(recv), self._moved(send)
        public = self._public(getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor, *both)
        return self._bound("all_gather_single _allgather_base", both, "Allgather", public)

    def broadcast(self, send: Buffer, recv: Buffer, root: int) -> Launch:
        data = self._moved(recv)
        public = self._public(dist.broadcast, data, self._in_job(root))
        return self._bound("broadcast", [[data]], "Broadcast", public, rootRank=root)

    def _shares(self, whole: Buffer, root: int) -> list[Tensor]:
        return shares(self._moved(whole), self.size) if self.rank == root else []

    def gather(self, send: Buffer, recv: Buffer, root: int) -> Launch:
        own, parts = self._moved(send), self._shares(recv, root)
        if "gather" in self._device.accelerator.built_from_sends:
            return self.exchange([(root, own)], list(enumerate(parts)))
        public = self._public(dist.gather, own, parts or None, self._in_job(root))
        return self._bound("gather", [[parts] if parts else [], [own]], "Gather", public, rootRank=root)

    def scatter(self, send: Buffer, recv: Buffer, root: int) -> Launch:
        own, parts = self._moved(recv), self._shares(send, root)
        public = self._public(dist.scatter, own, parts or None, self._in_job(root))
        return self._bound("scatter", [[own], [parts] if parts else []], "Scatter", public, rootRank=root)

    def all_to_all(self, send: Buffer, recv: Buffer) -> Launch:
        return self._all_to_all(send, recv, [], [])

    def all_to_allv(self, send: Buffer, recv: Buffer, sends: Sequence[int], recvs: Sequence[int]) -> Launch:
        return self._all_to_all(send, recv, sends, recvs)

    def _all_to_all(self, send: Buffer, recv: Buffer, sends: Sequence[int], recvs: Sequence[int]) -> Launch:
        scale = dtype_of(send).size_bytes // self._moved(send).element_size()
        splits = [count * scale for count in recvs], [count * scale for count in sends]
        arguments = self._moved(recv), self._moved(send), *splits
        public = self._public(dist.all_to_all_single, *arguments)
        return self._bound("all_to_all_single alltoall_base", arguments, "AllToAll", public)

    def exchange(self, sends: Sequence[tuple[int, Buffer]], recvs: Sequence[tuple[int, Buffer]]) -> Launch:
        group, device = self.group, self._device
        posts = [_Post(peer, self.rank, self._moved(buffer), False) for peer, buffer in recvs]
        posts += [_Post(self.rank, peer, self._moved(buffer), True) for peer, buffer in sends]
        # Only NCCL can send to its own rank. Elsewhere such a message becomes a local copy.
        to_self = [post for post in posts if post.src == post.dst and device.kind != "cuda"]
        ends = ([post.data.view(torch.uint8) for post in to_self if post.sending == side] for side in (True, False))
        copies = [partial(target.copy_, source) for source, target in zip(*ends, strict=True)]
        posts = [post for post in posts if not to_self or post.src != post.dst]
        if not device.is_cpu and not device.accelerator.coalesces:
            posts.sort(key=lambda post: post[:2])  # on one stream, only an order common to all ranks cannot deadlock
        calls = [partial(group.send if post.sending else group.recv, [post.data], post.peer, 0) for post in posts]

        def publicly() -> Work:
            ways = ((dist.isend if post.sending else dist.irecv, post) for post in posts)
            return AllOf(
                dist.batch_isend_irecv([dist.P2POp(way, p.data, self._in_job(p.peer), group) for way, p in ways])
            )

        def separately() -> Work:
            return AllOf([call() for call in calls])

        start: Launch = separately
        if calls and device.accelerator.coalesces:
            start = torch_internals.coalesced(group, device.where, calls, publicly)

        def with_copies() -> Work | None:
            work = start()
            for copy in copies:
                copy()
            return work

        return with_copies if copies else start

    def together(self, launches: Sequence[Launch]) -> Launch:
        return in_sequence(launches)

    def barrier(self) -> Launch:
        if self._device.is_cpu:
            return self._bound("barrier", [], "Barrier", partial(dist.barrier, self.group, async_op=True))
        # torch's own barrier is this all_reduce, plus an allocation and a host wait that no graph can capture.
        return TorchCommunicator.all_reduce(self, self._token, self._token, "sum")  # never a subclass's all_reduce

    begin_barrier = barrier

    def direct(self) -> Communicator | None:
        """NCCL's own functions on this group's communicator, if torch hands that out.

        They would fail on a non-blocking communicator. The variable below makes one, and a caller's group may be one.
        """
        blocks = self._owned and os.environ.get("TORCH_NCCL_USE_COMM_NONBLOCKING", "0") == "0"
        found = torch_internals.nccl_of(self.group, self._device.where) if blocks and self._device.has_nvml else None
        return NcclCommunicator(*found, self.rank, self.size, self._token, _current_stream) if found else None

    def register(self, pool: Buffer, how: str) -> None:
        """Nothing to do: torch's allocator decides what is registered."""

    def error(self) -> str:
        return torch_internals.background_error(self.group, self._device.where) if self._device.kind == "cuda" else ""

    def close(self) -> None:
        if self._owned:
            dist.destroy_process_group(self.group)

    def abort(self) -> None:
        with contextlib.suppress(AttributeError):  # torch 2.5 cannot
            self.group.abort()
        self.close()
