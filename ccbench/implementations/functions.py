"""A module of functions on torch tensors, such as a user's file, as a backend."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ccbench.backends.device import Device
from ccbench.backends.torch_distributed import TorchBackend, TorchCommunicator, as_tensor
from ccbench.core.buffers import Buffer, Span
from ccbench.core.communicator import Launch, Work
from ccbench.core.dtypes import Dtype
from ccbench.core.errors import BrokenError


class FunctionBackend:
    """The functions get a process group of torch's backend, which also makes the barriers around them."""

    registrations: tuple[str, ...] = ()

    def __init__(self, functions: Any, torch_backend: TorchBackend, device: Device) -> None:
        self.name, self.has_graphs = torch_backend.name, torch_backend.has_graphs
        self._functions, self._torch, self._device = functions, torch_backend, device

    def versions(self) -> dict[str, str]:
        return self._torch.versions()

    def placements(self, test: str) -> tuple[str, ...]:
        """In place, `input` is `output`, so the two must be equally long."""
        if test not in ("all_reduce", "broadcast"):
            return ("out",)
        return tuple(getattr(self._functions, "PLACEMENTS", ("out", "in")))

    def lacks(self, dtype: Dtype, op: str | None, count: int, test: str = "") -> str | None:
        """`Implementation.lacks` asks the functions themselves."""
        return None

    def connect(self, ranks: Sequence[int], timeout_s: float | None = None) -> "FunctionCommunicator":
        return FunctionCommunicator(self._torch.connect(ranks, timeout_s).group, self._device, self._functions)

    def close(self) -> None:
        """torch holds nothing beyond the communicators."""


class FunctionCommunicator(TorchCommunicator):
    def __init__(self, group: Any, device: Device, functions: Any) -> None:
        super().__init__(group, device, owned=True)
        self._functions = functions
        self._own_pools: list[Tensor] = []

    def allocate_own(self, nbytes: int) -> Buffer:
        where = self._device.where
        pool = self._functions.empty(nbytes, torch.uint8, where, self.group)
        is_as_asked = isinstance(pool, Tensor) and pool.dtype == torch.uint8 and pool.device.type == where.type
        if not is_as_asked or pool.shape != (nbytes,) or not pool.is_contiguous():
            raise BrokenError(f"its empty() must return a flat tensor of {nbytes} torch.uint8 on {where}")
        self._own_pools.append(pool)
        if self._device.is_cpu:
            return self._device.memory.upload(pool.numpy())  # on the CPU this wraps the memory, and copies nothing
        return pool

    def _tensor(self, buffer: Buffer) -> Tensor:
        """The buffer as a tensor. If it lies in memory from the user's `empty`, the tensor is a view of theirs."""
        if isinstance(buffer, Span):
            for pool in self._own_pools:
                at = buffer.address - pool.data_ptr()
                if 0 <= at < pool.nbytes:
                    return pool[at : at + buffer.nbytes].view(getattr(torch, buffer.dtype.torch_name))
        return as_tensor(buffer)

    def _call(self, test: str, send: Buffer, recv: Buffer, *more: object) -> Launch:
        function: Callable[..., object] = getattr(self._functions, test)
        output = self._tensor(recv)
        in_place = (send.data_ptr(), send.nbytes) == (recv.data_ptr(), recv.nbytes)
        arguments = output, output if in_place else self._tensor(send), *more, self.group

        def launch() -> Work | None:
            result = function(*arguments)
            return result if result is not None and isinstance(result, dist.Work) else None

        return launch

    def all_reduce(self, send: Buffer, recv: Buffer, op: str) -> Launch:
        return self._call("all_reduce", send, recv, op)

    def reduce_scatter(self, send: Buffer, recv: Buffer, op: str) -> Launch:
        return self._call("reduce_scatter", send, recv, op)

    def all_gather(self, send: Buffer, recv: Buffer) -> Launch:
        return self._call("all_gather", send, recv)

    def all_to_all(self, send: Buffer, recv: Buffer) -> Launch:
        return self._call("all_to_all", send, recv)

    def broadcast(self, send: Buffer, recv: Buffer, root: int) -> Launch:
        return self._call("broadcast", send, recv, root)

    def direct(self) -> None:
        """There is no `library_us`: calling NCCL directly would time NCCL, and not these functions."""
