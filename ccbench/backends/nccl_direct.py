"""NCCL through nccl4py's low-level bindings, on torch's buffers: a call costs what it costs in C."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from nccl.bindings import nccl
from torch import Tensor

from ccbench.backends.device import Device, nccl_lacks
from ccbench.core.communicator import Launch, Rendezvous
from ccbench.core.dtypes import Dtype
from ccbench.core.text import nccl_version

# Plain integers, since the bindings would convert an enum at every call.
_OPS = {name: int(nccl.RedOp[name.title()]) for name in ("sum", "prod", "min", "max", "avg")}
_TYPES = {
    dtype: int(nccl.DataType[name])
    for dtype, name in {
        torch.int8: "Int8",
        torch.uint8: "Uint8",
        torch.int32: "Int32",
        torch.uint32: "Uint32",
        torch.int64: "Int64",
        torch.uint64: "Uint64",
        torch.float16: "Float16",
        torch.float32: "Float32",
        torch.float64: "Float64",
        torch.bfloat16: "Bfloat16",
        torch.float8_e4m3fn: "Float8e4m3",
        torch.float8_e5m2: "Float8e5m2",
    }.items()
}
_WITH_FP8 = 22400
_WITH_GATHER = 22800  # and with scatter and all_to_all


class NcclBackend:
    name = "nccl-direct"
    has_graphs = True

    def __init__(self, device: Device, rendezvous: Rendezvous) -> None:
        self._device = device
        self._rendezvous = rendezvous

    def versions(self) -> dict[str, str]:
        return {"nccl": nccl_version(nccl.get_version())}

    def placements(self, test: str) -> tuple[str, ...]:
        return ("out", "in")

    def lacks(self, dtype: Dtype, op: str | None, count: int, test: str = "") -> str | None:
        if dtype.name.startswith("f8") and nccl.get_version() < _WITH_FP8:
            return "NCCL has fp8 from 2.24"
        return nccl_lacks(dtype) if op else None

    def connect(self, ranks: Sequence[int], timeout_s: float | None = None) -> "NcclCommunicator":
        name, store = self._rendezvous.meeting_place(ranks)
        rank = ranks.index(self._rendezvous.rank)
        if rank == 0:
            store.set(name, bytes(nccl.get_unique_id()).hex())
        unique_id = bytearray.fromhex(store.get(name).decode())
        return NcclCommunicator(nccl.comm_init_rank(len(ranks), unique_id, rank), rank, len(ranks), self._device)

    def close(self) -> None:
        """NCCL holds nothing beyond the communicators."""


class NcclCommunicator:
    """A bound call holds bare addresses: its caller keeps the tensors alive."""

    def __init__(self, comm: Any, rank: int, size: int, device: Device) -> None:
        self.rank = rank
        self.size = size
        self._comm = comm
        self._token = torch.zeros(1, device=device.where)
        self._has_gather = nccl.get_version() >= _WITH_GATHER

    def _bind(self, call: Any, send: Tensor, recv: Tensor, count: int, *more: int) -> Launch:
        stream = torch.cuda.current_stream().cuda_stream
        return partial(call, send.data_ptr(), recv.data_ptr(), count, _TYPES[send.dtype], *more, self._comm, stream)

    def all_reduce(self, send: Tensor, recv: Tensor, op: str) -> Launch:
        return self._bind(nccl.all_reduce, send, recv, send.numel(), _OPS[op])

    def reduce(self, send: Tensor, recv: Tensor, op: str, root: int) -> Launch:
        return self._bind(nccl.reduce, send, recv, send.numel(), _OPS[op], root)

    def reduce_scatter(self, send: Tensor, recv: Tensor, op: str) -> Launch:
        return self._bind(nccl.reduce_scatter, send, recv, recv.numel(), _OPS[op])

    def all_gather(self, send: Tensor, recv: Tensor) -> Launch:
        return self._bind(nccl.all_gather, send, recv, send.numel())

    def broadcast(self, send: Tensor, recv: Tensor, root: int) -> Launch:
        return self._bind(nccl.broadcast, send, recv, send.numel(), root)

    def _shares(self, whole: Tensor) -> list[tuple[int, Tensor]]:
        return list(enumerate(whole.tensor_split(self.size)))

    def gather(self, send: Tensor, recv: Tensor, root: int) -> Launch:
        if self._has_gather:
            return self._bind(nccl.gather, send, recv, send.numel(), root)
        return self.exchange([(root, send)], self._shares(recv) if self.rank == root else [])

    def scatter(self, send: Tensor, recv: Tensor, root: int) -> Launch:
        if self._has_gather:
            return self._bind(nccl.scatter, send, recv, recv.numel(), root)
        return self.exchange(self._shares(send) if self.rank == root else [], [(root, recv)])

    def all_to_all(self, send: Tensor, recv: Tensor) -> Launch:
        if self._has_gather:
            return self._bind(nccl.allto_all, send, recv, send.numel() // self.size)
        return self.exchange(self._shares(send), self._shares(recv))

    def all_to_allv(self, send: Tensor, recv: Tensor, sends: Sequence[int], recvs: Sequence[int]) -> Launch:
        def parts(whole: Tensor, counts: Sequence[int]) -> list[tuple[int, Tensor]]:
            ends = enumerate(accumulate(counts))
            return [(peer, whole[end - counts[peer] : end]) for peer, end in ends if counts[peer]]

        return self.exchange(parts(send, sends), parts(recv, recvs))

    def exchange(self, sends: Sequence[tuple[int, Tensor]], recvs: Sequence[tuple[int, Tensor]]) -> Launch:
        stream = torch.cuda.current_stream().cuda_stream
        posts = [
            partial(call, tensor.data_ptr(), tensor.numel(), _TYPES[tensor.dtype], peer, self._comm, stream)
            for call, side in ((nccl.send, sends), (nccl.recv, recvs))
            for peer, tensor in side
        ]
        start, end = nccl.group_start, nccl.group_end

        def launch() -> None:
            start()
            for post in posts:
                post()
            end()

        return launch

    def barrier(self) -> Launch:
        return self._bind(nccl.all_reduce, self._token, self._token, 1, _OPS["sum"])

    begin_barrier = barrier

    def close(self) -> None:
        nccl.comm_destroy(self._comm)

    def abort(self) -> None:
        nccl.comm_abort(self._comm)
