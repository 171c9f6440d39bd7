"""NCCL's own functions, called by native code and without torch: a call costs what it costs in C."""

import ctypes
from collections.abc import Callable, Sequence
from itertools import accumulate

from ccbench.backends.cuda import CudaMemory
from ccbench.backends.native import Library, one_after_another
from ccbench.backends.nccl_library import background_error, mapped_nccl, version_code
from ccbench.core.buffers import Buffer, dtype_of, shares
from ccbench.core.communicator import Launch, Rendezvous
from ccbench.core.dtypes import DTYPES, NCCL_DTYPES, NCCL_OPS, Dtype
from ccbench.core.text import nccl_version

# The first version of NCCL that has each feature.
_WITH_REGISTRATION = {"local": 21900, "symmetric": 22700}
_WITH_FP8 = 22400
_SYMMETRIC_WINDOW = 1


class _UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


class NcclBackend:
    name = "nccl-direct"
    has_graphs = True

    def __init__(self, nccl: Library, memory: CudaMemory, rendezvous: Rendezvous) -> None:
        self._nccl, self._memory, self._rendezvous = nccl, memory, rendezvous
        self._version = version_code(nccl)
        self.registrations = tuple(how for how, since in _WITH_REGISTRATION.items() if self._version >= since)

    def versions(self) -> dict[str, str]:
        return {"nccl": nccl_version(self._version), "libnccl": mapped_nccl(self._nccl.raw) or ""}

    def placements(self, test: str) -> tuple[str, ...]:
        return ("out", "in")

    def lacks(self, dtype: Dtype, op: str | None, count: int, test: str = "") -> str | None:
        if dtype.name.startswith("f8") and self._version < _WITH_FP8:
            return "NCCL has fp8 from 2.24"
        if op and dtype.name.startswith("f8") and self._memory.major_capability < 9:
            return "NCCL reduces fp8 only from compute capability 9.0"
        return None

    def _unique_id(self) -> str:
        self._nccl.call("ncclGetUniqueId", ctypes.byref(unique_id := _UniqueId()))
        return bytes(unique_id).hex()

    def connect(self, ranks: Sequence[int], timeout_s: float | None = None) -> "NcclCommunicator":
        rank = ranks.index(self._rendezvous.rank)
        unique_id = _UniqueId.from_buffer_copy(bytes.fromhex(self._rendezvous.share(ranks, self._unique_id)))
        comm = self._nccl.result("ncclCommInitRank", ..., len(ranks), unique_id, rank)
        token = self._memory.zeros(4).typed(0, 1, DTYPES["float"])
        return NcclCommunicator(self._nccl, comm, rank, len(ranks), token, lambda: self._memory.stream)

    def close(self) -> None:
        """NCCL holds nothing beyond the communicators."""


class NcclCommunicator:
    """A bound call holds bare addresses: its caller keeps the buffers alive."""

    def __init__(
        self, nccl: Library, comm: int, rank: int, size: int, token: Buffer, current_stream: Callable[[], int]
    ) -> None:
        """`token` is one float, which the barrier adds up."""
        self.rank, self.size = rank, size
        self._nccl, self._comm, self._token, self._current_stream = nccl, comm, token, current_stream
        self._has_gather = nccl.has("ncclGather")  # from 2.28, with scatter and all_to_all
        self._registered: list[tuple[str, int]] = []  # each with the function that undoes it

    def _bind(self, function: str, send: Buffer, recv: Buffer, count: int, *more: int) -> Launch:
        addresses, dtype = (send.data_ptr(), recv.data_ptr()), NCCL_DTYPES.index(dtype_of(send).name)
        return self._nccl.bound(function, *addresses, count, dtype, *more, self._comm, self._current_stream())

    def all_reduce(self, send: Buffer, recv: Buffer, op: str) -> Launch:
        return self._bind("ncclAllReduce", send, recv, send.numel(), NCCL_OPS.index(op))

    def reduce(self, send: Buffer, recv: Buffer, op: str, root: int) -> Launch:
        return self._bind("ncclReduce", send, recv, send.numel(), NCCL_OPS.index(op), root)

    def reduce_scatter(self, send: Buffer, recv: Buffer, op: str) -> Launch:
        return self._bind("ncclReduceScatter", send, recv, recv.numel(), NCCL_OPS.index(op))

    def all_gather(self, send: Buffer, recv: Buffer) -> Launch:
        return self._bind("ncclAllGather", send, recv, send.numel())

    def broadcast(self, send: Buffer, recv: Buffer, root: int) -> Launch:
        return self._bind("ncclBroadcast", send, recv, send.numel(), root)

    def _shares(self, whole: Buffer) -> list[tuple[int, Buffer]]:
        return list(enumerate(shares(whole, self.size)))

    def gather(self, send: Buffer, recv: Buffer, root: int) -> Launch:
        if self._has_gather:
            return self._bind("ncclGather", send, recv, send.numel(), root)
        return self.exchange([(root, send)], self._shares(recv) if self.rank == root else [])

    def scatter(self, send: Buffer, recv: Buffer, root: int) -> Launch:
        if self._has_gather:
            return self._bind("ncclScatter", send, recv, recv.numel(), root)
        return self.exchange(self._shares(send) if self.rank == root else [], [(root, recv)])

    def all_to_all(self, send: Buffer, recv: Buffer) -> Launch:
        if self._has_gather:
            return self._bind("ncclAlltoAll", send, recv, send.numel() // self.size)
        return self.exchange(self._shares(send), self._shares(recv))

    def all_to_allv(self, send: Buffer, recv: Buffer, sends: Sequence[int], recvs: Sequence[int]) -> Launch:
        def parts(whole: Buffer, counts: Sequence[int]) -> list[tuple[int, Buffer]]:
            ends = enumerate(accumulate(counts))
            return [(peer, whole[end - counts[peer] : end]) for peer, end in ends if counts[peer]]

        return self.exchange(parts(send, sends), parts(recv, recvs))

    def exchange(self, sends: Sequence[tuple[int, Buffer]], recvs: Sequence[tuple[int, Buffer]]) -> Launch:
        ends = self._comm, self._current_stream()
        return self.together(
            [
                self._nccl.bound(
                    function, part.data_ptr(), part.numel(), NCCL_DTYPES.index(dtype_of(part).name), peer, *ends
                )
                for function, side in (("ncclSend", sends), ("ncclRecv", recvs))
                for peer, part in side
            ]
        )

    def together(self, launches: Sequence[Launch]) -> Launch:
        return one_after_another([self._nccl.bound("ncclGroupStart"), *launches, self._nccl.bound("ncclGroupEnd")])

    def barrier(self) -> Launch:
        return self._bind("ncclAllReduce", self._token, self._token, 1, NCCL_OPS.index("sum"))

    begin_barrier = barrier

    def direct(self) -> None:
        """These are NCCL's own calls already."""

    def register(self, pool: Buffer, how: str) -> None:
        what = self._comm, pool.data_ptr(), pool.nbytes
        if how == "symmetric":
            window = self._nccl.result("ncclCommWindowRegister", *what, ..., _SYMMETRIC_WINDOW)
            self._registered.append(("ncclCommWindowDeregister", window))
        else:
            self._registered.append(("ncclCommDeregister", self._nccl.result("ncclCommRegister", *what, ...)))

    def error(self) -> str:
        return background_error(self._nccl, self._comm) if self._comm else ""

    def close(self) -> None:
        comm, self._comm = self._comm, 0
        for undo, handle in self._registered:
            self._nccl.call(undo, comm, handle)
        self._nccl.call("ncclCommDestroy", comm)

    def abort(self) -> None:
        comm, self._comm = self._comm, 0
        self._nccl.call("ncclCommAbort", comm)
