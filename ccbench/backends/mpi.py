"""MPI on host memory. It starts as this module is imported. mpi4py gives the handles, and native code the calls."""

import ctypes
from array import array
from collections.abc import Sequence
from itertools import accumulate

import mpi4py

from ccbench.backends.native import Library, Native, one_after_another
from ccbench.core.buffers import Buffer, dtype_of
from ccbench.core.communicator import Launch
from ccbench.core.dtypes import Dtype
from ccbench.core.errors import UsageError

mpi4py.rc.initialize = False  # mpi4py would hold the GIL while MPI starts, and so stop every other thread
from mpi4py import MPI  # noqa: E402

_C = Library(MPI.__file__, lambda function, code: f"{function} failed: {MPI.Get_error_string(code)}")
if not MPI.Is_initialized():
    _C.call("MPI_Init", 0, 0)  # only one thread calls MPI, and thread support takes a lock at every call
    for _comm in (MPI.COMM_WORLD, MPI.COMM_SELF):
        _comm.Set_errhandler(MPI.ERRORS_RETURN)
_LARGE = "_c" if _C.has("MPI_Allreduce_c") else ""  # MPI 4's functions with counts of 64 bits
MOST_ELEMENTS = 2**63 - 1 if _LARGE else 2**31 - 1
_STATUS_BYTES = 64  # more than any MPI's
_OPS = {"sum": MPI.SUM, "prod": MPI.PROD, "min": MPI.MIN, "max": MPI.MAX}
_TYPES = {
    "float": MPI.FLOAT,
    "double": MPI.DOUBLE,
    "int8": MPI.INT8_T,
    "uint8": MPI.UINT8_T,
    "int32": MPI.INT32_T,
    "uint32": MPI.UINT32_T,
    "int64": MPI.INT64_T,
    "uint64": MPI.UINT64_T,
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
    registrations: tuple[str, ...] = ()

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
        if op is not None and dtype.name not in _TYPES:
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


def _count_and_type(buffer: Buffer, shares: int = 1) -> tuple[int, int]:
    """The count of a share, and its datatype."""
    dtype = dtype_of(buffer)
    return buffer.numel() // shares, (_TYPES.get(dtype.name) or _CARRIERS[dtype.size_bytes]).handle


def _address_or_in_place(part: Buffer, whole: Buffer) -> int:
    """The address of `part`, or MPI_IN_PLACE if it lies inside `whole`."""
    inside = 0 <= part.data_ptr() - whole.data_ptr() < max(whole.nbytes, 1)
    return int(MPI.IN_PLACE if inside else part.data_ptr())


class MpiCommunicator:
    """A bound call holds bare addresses: its caller keeps the buffers alive."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self.rank = comm.rank
        self.size = comm.size
        self._comm = comm

    def _bind(self, function: str, *arguments: int, kept: object = None) -> Native:
        return _C.bound(f"MPI_{function}{_LARGE}", *arguments, self._comm.handle, kept=kept)

    def all_reduce(self, send: Buffer, recv: Buffer, op: str) -> Launch:
        return self._bind(
            "Allreduce", _address_or_in_place(send, recv), recv.data_ptr(), *_count_and_type(recv), _OPS[op].handle
        )

    def reduce(self, send: Buffer, recv: Buffer, op: str, root: int) -> Launch:
        ends = (_address_or_in_place(send, recv), recv.data_ptr()) if self.rank == root else (send.data_ptr(), 0)
        return self._bind("Reduce", *ends, *_count_and_type(send), _OPS[op].handle, root)

    def reduce_scatter(self, send: Buffer, recv: Buffer, op: str) -> Launch:
        return self._bind(
            "Reduce_scatter_block", send.data_ptr(), recv.data_ptr(), *_count_and_type(recv), _OPS[op].handle
        )

    def all_gather(self, send: Buffer, recv: Buffer) -> Launch:
        return self._bind(
            "Allgather",
            _address_or_in_place(send, recv),
            *_count_and_type(send),
            recv.data_ptr(),
            *_count_and_type(send),
        )

    def broadcast(self, send: Buffer, recv: Buffer, root: int) -> Launch:
        return self._bind("Bcast", recv.data_ptr(), *_count_and_type(recv), root)

    def gather(self, send: Buffer, recv: Buffer, root: int) -> Launch:
        source = _address_or_in_place(send, recv) if self.rank == root else send.data_ptr()
        return self._bind("Gather", source, *_count_and_type(send), recv.data_ptr(), *_count_and_type(send), root)

    def scatter(self, send: Buffer, recv: Buffer, root: int) -> Launch:
        target = _address_or_in_place(recv, send) if self.rank == root else recv.data_ptr()
        return self._bind("Scatter", send.data_ptr(), *_count_and_type(recv), target, *_count_and_type(recv), root)

    def all_to_all(self, send: Buffer, recv: Buffer) -> Launch:
        share = _count_and_type(send, self.size)
        return self._bind("Alltoall", send.data_ptr(), *share, recv.data_ptr(), *share)

    def all_to_allv(self, send: Buffer, recv: Buffer, sends: Sequence[int], recvs: Sequence[int]) -> Launch:
        arguments, kept = [], []
        for buffer, counts in ((send, sends), (recv, recvs)):
            lists = [array("q" if _LARGE else "i", numbers) for numbers in (counts, [0, *accumulate(counts[:-1])])]
            arguments += [
                buffer.data_ptr(),
                *(numbers.buffer_info()[0] for numbers in lists),
                _count_and_type(buffer)[1],
            ]
            kept += lists
        return self._bind("Alltoallv", *arguments, kept=kept)

    def exchange(self, sends: Sequence[tuple[int, Buffer]], recvs: Sequence[tuple[int, Buffer]]) -> Launch:
        posts = [*(("Irecv", *post) for post in recvs), *(("Isend", *post) for post in sends)]
        scratch = ctypes.create_string_buffer(_STATUS_BYTES + 8 * len(posts))  # a status, and a request for each
        status, starts, waits = ctypes.addressof(scratch), array("Q"), array("Q")
        for place, (function, peer, buffer) in enumerate(posts):
            request, what = status + _STATUS_BYTES + 8 * place, (buffer.data_ptr(), *_count_and_type(buffer))
            starts += _C.bound(f"MPI_{function}{_LARGE}", *what, peer, 0, self._comm.handle, request).starts
            waits += _C.bound("MPI_Wait", request, status).starts
        return Native(starts, waits, scratch)

    def together(self, launches: Sequence[Launch]) -> Launch:
        return one_after_another(launches)

    def barrier(self) -> Launch:
        return _C.bound("MPI_Barrier", self._comm.handle)

    def begin_barrier(self) -> Launch:
        return lambda: _TwoBarriers(self._comm)

    def direct(self) -> None:
        """These are MPI's own calls already."""

    def register(self, pool: Buffer, how: str) -> None:
        """MPI registers by itself."""

    def error(self) -> str:
        return ""

    def close(self) -> None:
        self._comm.Free()

    def abort(self) -> None:
        """MPI can only abort the whole job, so the communicator is left until then."""


class _TwoBarriers:
    """Ranks leave a non-blocking barrier further apart in time than a blocking one, so a blocking one follows it."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm, self._request = comm, comm.Ibarrier()

    def wait(self) -> None:
        self._request.Wait()
        self._comm.Barrier()
