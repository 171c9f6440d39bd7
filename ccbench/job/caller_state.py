"""The parts of a job's process that `ccbench.preflight()` changes for a moment, and must leave as it found them."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any, cast

import torch
import torch.distributed as dist

from ccbench.backends.device import Device
from ccbench.job.join import TORCH_NEVER_ABORTS


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def groups_that_torch_never_aborts() -> Iterator[None]:
    """torch reads these variables as it makes a group. Left on, its watchdog ends the job when one of ours hangs."""
    before = {name: os.environ.get(name) for name in TORCH_NEVER_ABORTS}
    _set_variables(TORCH_NEVER_ABORTS)
    try:
        yield
    finally:
        _set_variables(before)


class CallerState:
    """A snapshot. The worker thread undoes its own changes, but one that hangs in the middle of them never does."""

    def __init__(self, device: Device) -> None:
        self._variables = {name: os.environ.get(name) for name in TORCH_NEVER_ABORTS}
        self._world = cast(Any, dist.group.WORLD)
        self._bound_device = self._world.bound_device_id  # cleared while a group of ours is made
        self._rounds_bf16_sums = torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction  # off for the GEMM
        self._generator: Any = None  # its state is swapped while the GEMM's graph is captured
        if device.kind == "cuda":
            self._generator = torch.cuda.default_generators[device.index]
            self._generator_state = self._generator.graphsafe_get_state()

    def restore(self) -> None:
        _set_variables(self._variables)
        if self._bound_device:
            self._world.bound_device_id = self._bound_device
        matmul = torch.backends.cuda.matmul
        if matmul.allow_bf16_reduced_precision_reduction != self._rounds_bf16_sums:
            matmul.allow_bf16_reduced_precision_reduction = self._rounds_bf16_sums
        if self._generator is not None:
            self._generator.graphsafe_set_state(self._generator_state)
