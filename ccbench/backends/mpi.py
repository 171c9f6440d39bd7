"""MPI through mpi4py, on host memory. Importing this module starts MPI."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import mpi4py
import torch
from torch import Tensor

from ccbench.core.communicator import AllOf, Launch
from ccbench.core.dtypes import Dtype
from ccbench.core.errors import UsageError

mpi4py.rc.threads = False  # only one thread calls MPI, and thread support takes a lock at every call
from mpi4py import MPI  # noqa: E402

MOST_ELEMENTS = 2**31 - 1 if MPI.Get_version() < (4, 0) else 2**63 - 1
_OPS = {"sum": MPI.SUM, "prod": MPI.PROD, "min": MPI.MIN, "max": MPI.MAX}
_TYPES = {
    torch.float32: MPI.FLOAT,
    torch.float64: MPI.DOUBLE,
    torch.int8: MPI.INT8_T,
    torch.uint8: MPI.UINT8_T,
    torch.int32: MPI.INT32_T,
    torch.uint32: MPI.UINT32_T,
    torch.int64: MPI.INT64_T,
    torch.uint64: MPI.UINT64_T,
}
_CARRIERS = {1: MPI.UINT8_T, 2: MPI.UINT16_T}  # for the floats that MPI can move but not reduce


def world(nranks: int) -> MPI.Intracomm:
    if MPI.COMM_WORLD.size != nranks:
        raise UsageError(
            f"the launcher started {nranks} ranks but mpi4py sees {MPI.COMM_WORLD.size}; "
            f"start them with the mpirun or srun of the MPI that mpi4py loads ({_library()})"
        )
    return MPI.COMM_WORLD


def _library() -> str:
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(str(part) for part in version)}"


class MpiBackend:
    name = "mpi"
    has_graphs = False

    def __init__(self, nranks: int) -> None:
        self._world = world(nranks)

    def versions(self) -> dict[str, str]:
        return {"mpi": _library(), "mpi4py": mpi4py.__version__}

    def placements(self, test: str) -> tuple[str, ...]:
        # MPI's in-place reduce_scatter leaves its result at the start of the buffer, not in the rank's share.
        return {"broadcast": ("in",), "reduce_scatter": ("out",)}.get(test, ("out", "in"))

    def lacks(self, dtype: Dtype, op: str | None, count: int, test: str = "") -> str | None:
        if count > MOST_ELEMENTS:
            return f"{_library()} has 32-bit counts: at most {MOST_ELEMENTS} elements"
        if op is not None and op not in _OPS:
            return f"MPI has no {op}"
        if op is not None and getattr(torch, dtype.torch_name) not in _TYPES:
            return f"MPI cannot reduce {dtype.name}"
        return None

    def connect(self, ranks: Sequence[int], timeout_s: float | None = None) -> "MpiCommunicator":
        everyone = self._world.Get_group()
        members = everyone.Incl(list(ranks))
        comm = self._world.Create_group(members)
        members.Free()
        everyone.Free()
        return MpiCommunicator(comm)

    def close(self) -> None:
        MPI.Finalize()


def _described(tensor: Tensor) -> tuple[Any, MPI.Datatype]:
    """mpi4py would otherwise inspect a tensor at every call, at many times the cost of the call."""
    datatype = _TYPES.get(tensor.dtype) or _CARRIERS[tensor.element_size()]
    return MPI.buffer.fromaddress(tensor.data_ptr(), tensor.nbytes), datatype


def _unless_inside(part: Tensor, whole: Tensor) -> Any:
    return MPI.IN_PLACE if 0 <= part.data_ptr() - whole.data_ptr() < whole.nbytes else _described(part)


class MpiCommunicator:
    """A bound call holds bare addresses: its caller keeps the tensors alive."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self.rank = comm.rank
        self.size = comm.size
        self._comm = comm

    def all_reduce(self, send: Tensor, recv: Tensor, op: str) -> Launch:
        return partial(self._comm.Allreduce, _unless_inside(send, recv), _described(recv), _OPS[op])

    def reduce(self, send: Tensor, recv: Tensor, op: str, root: int) -> Launch:
        if self.rank != root:
            return partial(self._comm.Reduce, _described(send), None, _OPS[op], root)
        return partial(self._comm.Reduce, _unless_inside(send, recv), _described(recv), _OPS[op], root)

    def reduce_scatter(self, send: Tensor, recv: Tensor, op: str) -> Launch:
        return partial(self._comm.Reduce_scatter_block, _described(send), _described(recv), _OPS[op])

    def all_gather(self, send: Tensor, recv: Tensor) -> Launch:
        return partial(self._comm.Allgather, _unless_inside(send, recv), _described(recv))

    def broadcast(self, send: Tensor, recv: Tensor, root: int) -> Launch:
        return partial(self._comm.Bcast, _described(recv), root)

    def gather(self, send: Tensor, recv: Tensor, root: int) -> Launch:
        if self.rank != root:
            return partial(self._comm.Gather, _described(send), None, root)
        return partial(self._comm.Gather, _unless_inside(send, recv), _described(recv), root)

    def scatter(self, send: Tensor, recv: Tensor, root: int) -> Launch:
        if self.rank != root:
            return partial(self._comm.Scatter, None, _described(recv), root)
        return partial(self._comm.Scatter, _described(send), _unless_inside(recv, send), root)

    def all_to_all(self, send: Tensor, recv: Tensor) -> Launch:
        return partial(self._comm.Alltoall, _described(send), _described(recv))

    def all_to_allv(self, send: Tensor, recv: Tensor, sends: Sequence[int], recvs: Sequence[int]) -> Launch:
        def divided(tensor: Tensor, counts: Sequence[int]) -> Any:
            memory, datatype = _described(tensor)
            return memory, list(counts), [0, *accumulate(counts[:-1])], datatype

        return partial(self._comm.Alltoallv, divided(send, sends), divided(recv, recvs))

    def exchange(self, sends: Sequence[tuple[int, Tensor]], recvs: Sequence[tuple[int, Tensor]]) -> Launch:
        posts = [partial(self._comm.Irecv, _described(tensor), peer, 0) for peer, tensor in recvs]
        posts += [partial(self._comm.Isend, _described(tensor), peer, 0) for peer, tensor in sends]
        return lambda: AllOf([_Pending(post()) for post in posts])

    def barrier(self) -> Launch:
        return self._comm.Barrier

    def begin_barrier(self) -> Launch:
        return lambda: _TwoBarriers(self._comm)

    def close(self) -> None:
        self._comm.Free()

    def abort(self) -> None:
        """MPI can only abort the whole job, so the communicator is left until then."""


class _Pending:
    """A request's own `wait` would unpickle what arrived."""

    def __init__(self, request: MPI.Request) -> None:
        self.request = request

    def wait(self) -> object:
        return self.request.Wait()


class _TwoBarriers:
    """The barrier that does not block lets the ranks go further apart, so a blocking one follows it."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm, self._request = comm, comm.Ibarrier()

    def wait(self) -> None:
        self._request.Wait()
        self._comm.Barrier()
