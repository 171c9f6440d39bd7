"""torch's kernels over symmetric memory, behind the interface of a user's file."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed._symmetric_memory as symm_mem
from torch import Tensor

from ccbench.job.stage import Job
from ccbench.settings.implementations import SYMM_MEM, SYMM_MEM_VARIANTS

ONE_SHOT, TWO_SHOT, MULTIMEM = SYMM_MEM_VARIANTS
_OPS = torch.ops.symm_mem
_RANK_COUNTS = (2, 4, 8)
_WORD_BYTES = 4


class _AllReduce:
    ALIGN_BYTES = 16  # of a buffer's address. The kernels choose their width, up to this, by the input's alone
    WHOLE_JOB_ONLY = True  # for `ccbench verify`, whose groups overlap: each would hold symmetric memory of its own

    def __init__(self) -> None:
        self._group_names: dict[object, str] = {}  # asking the group costs a microsecond of each call

    def empty(self, count: int, dtype: torch.dtype, device: torch.device, group: Any) -> Tensor:
        tensor: Tensor = symm_mem.empty(count, dtype=dtype, device=device)
        symm_mem.rendezvous(tensor, group)
        self._group_names[group] = group.group_name
        return tensor


class OneShot(_AllReduce):
    """Every rank reads all the others' inputs, so none may be overwritten meanwhile."""

    PLACEMENTS = ("out",)

    def all_reduce(self, output: Tensor, input: Tensor, op: str, group: Any) -> None:
        _OPS.one_shot_all_reduce_out(input, op, self._group_names[group], output)


class TwoShot(_AllReduce):
    """Its out-of-place form overwrites its input too."""

    PLACEMENTS = ("in",)

    def all_reduce(self, output: Tensor, input: Tensor, op: str, group: Any) -> None:
        _OPS.two_shot_all_reduce_(output, op, self._group_names[group])


class Multimem(_AllReduce):
    """The NVSwitch adds."""

    PLACEMENTS = ("in",)

    def all_reduce(self, output: Tensor, input: Tensor, op: str, group: Any) -> None:
        _OPS.multimem_all_reduce_(output, op, self._group_names[group])


class FusedGemms:
    """For `ccbench overlap`."""

    def all_gather_gemm(self, a: Tensor, b: Tensor, group: Any) -> Any:
        return _OPS.fused_all_gather_matmul(a, [b], 0, group.group_name, return_A=False)[1][0]

    def gemm_reduce_scatter(self, a: Tensor, b: Tensor, group: Any) -> Any:
        return _OPS.fused_matmul_reduce_scatter(a, b, "sum", 0, group.group_name)


FUNCTIONS = {ONE_SHOT: OneShot, TWO_SHOT: TwoShot, MULTIMEM: Multimem, SYMM_MEM: FusedGemms}


def why_missing(job: Job, name: str) -> str:
    if not hasattr(_OPS, "one_shot_all_reduce_out"):
        return f"torch {torch.__version__} has no kernels over symmetric memory"
    if name == MULTIMEM:
        cuda, internals = torch._C._autograd.DeviceType.CUDA, torch._C._distributed_c10d._SymmetricMemory
        if job.shares_device or not internals.has_multicast_support(cuda, job.device.index):
            return "multimem needs a GPU for each rank, and an NVSwitch between them"
    return ""


def declines(job: Job, test: str, dtype: str, op: str, size_bytes: int, members: Sequence[int]) -> str:
    if len({job.topology.hosts[member] for member in members}) > 1:
        return "symmetric memory does not reach other hosts; try --split node"
    if test != "all_reduce":
        return "" if len(members) > 1 else "symmetric memory needs two ranks or more"
    if len(members) not in _RANK_COUNTS:
        return "symmetric memory's all_reduce needs 2, 4 or 8 ranks"
    if op != "sum" or dtype not in ("float", "bfloat16"):
        return "symmetric memory's all_reduce takes only sums of float and bfloat16"
    if not size_bytes or size_bytes % _WORD_BYTES:
        return f"symmetric memory's all_reduce takes only multiples of {_WORD_BYTES} bytes"
    return ""
