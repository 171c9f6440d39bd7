"""Times one call on all ranks at once."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from ccbench.backends.device import Device
from ccbench.backends.torch_device import TorchMemory
from ccbench.core.communicator import Communicator, complete
from ccbench.core.errors import BrokenError
from ccbench.measure.clock import HostClock

T = TypeVar("T")
_HEAD_START_S = 3e-4  # for the host to queue the barrier and the call


class CallTimer:
    """A call lies between two barriers, so that no rank's check takes the CPU or a shared GPU from a slower rank.

    On a GPU, events time it. The host has a head start, as in a model whose gate is still running.
    """

    def __init__(self, device: Device, comm: Communicator) -> None:
        memory = TorchMemory(device.accelerator, device.where) if device.kind == "cuda" else None
        self._stamps = memory.stamps(2) if memory else None
        self._pause = memory.pause(_HEAD_START_S) if memory else None
        self._barrier, self._drain = comm.barrier(), device.drain
        self._host_clock = HostClock(comm.begin_barrier(), device.drain)

    def time(self, call: Callable[[], T], tokens_of: Callable[[T], object] = lambda result: result) -> tuple[T, float]:
        """The call's result, and its seconds. `tokens_of` finds the tokens in that result."""
        results: list[T] = []
        if self._stamps:
            start, end = self._stamps.launches
            if self._pause:
                self._pause()
            complete(self._barrier)
            start()
            results.append(call())
            end()
        else:
            time_s = self._host_clock.time([lambda: results.append(call())])
        # If the result changes after the call has returned, the call was still running and its time is too short.
        tensors = _tensors_in(tokens_of(results[0]))
        as_returned = list(map(_sample, tensors))
        complete(self._barrier)
        self._drain()
        if not all(map(torch.equal, as_returned, map(_sample, tensors))):
            raise BrokenError("its tokens were still arriving after the call; wait for them, on the current stream")
        return results.pop(), self._stamps.between_s(0, 1) if self._stamps else time_s


def _tensors_in(tokens: object) -> list[Tensor]:
    """The values, and in FP8 their scales. Anything else is skipped here, and refused by the check."""
    parts = tokens if isinstance(tokens, tuple | list) else [tokens]
    return [part for part in parts if isinstance(part, Tensor) and part.dim() == 2 and part.numel()]


def _sample(matrix: Tensor) -> Tensor:
    """The bytes of each token's last value. Copying more would hold up the ranks that are still being timed."""
    return matrix[:, -1].clone(memory_format=torch.contiguous_format).view(torch.uint8)
