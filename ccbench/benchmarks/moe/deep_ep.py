"""DeepEP's normal kernels through its `Buffer`, with the interface of docs/race.md. The limits are version 1.2.1's."""

import importlib
from typing import Any

from torch import Tensor

from ccbench.benchmarks.moe.settings import DEEP_EP, MoeSettings
from ccbench.benchmarks.moe.tokens import Payload
from ccbench.core.text import one_line
from ccbench.implementations.implementation import Implementation
from ccbench.job.stage import Job

_NODE_RANKS = 8
_RANK_COUNTS = (2, 4, 8, 16, 32, 64, 128, 144, 160)  # for which DeepEP has both a kernel and a config
_MOST_TOP_K, _MOST_LOCAL_EXPERTS = 32, 128
_HIDDEN_STEP, _MOST_HIDDEN = 32, 8160  # within a node, half a token must fit a warp's 8 KiB of shared memory


class DeepEp:
    ONCE_PER_NODE = True

    def __init__(self, hidden: int, sms: int) -> None:
        self._hidden, self.sms = hidden, sms
        self._buffer: Any = None

    def _connect(self, group: Any) -> None:
        import deep_ep

        nranks, hidden_bytes = group.size(), 2 * self._hidden
        deep_ep.Buffer.set_num_sms(self.sms)
        configs = deep_ep.Buffer.get_dispatch_config(nranks), deep_ep.Buffer.get_combine_config(nranks)
        self._dispatch_config, self._combine_config = configs
        nvl_bytes = max(config.get_nvl_buffer_size_hint(hidden_bytes, nranks) for config in configs)
        rdma_bytes = 0
        if nranks > _NODE_RANKS:  # a build without NVSHMEM raises when it is asked
            rdma_bytes = max(config.get_rdma_buffer_size_hint(hidden_bytes, nranks) for config in configs)
        self._buffer = deep_ep.Buffer(group, nvl_bytes, rdma_bytes, num_qps_per_rank=self.sms, explicitly_destroy=True)

    def dispatch(
        self, x: Payload, topk_idx: Tensor, topk_weights: Tensor, num_experts: int, group: Any
    ) -> tuple[Payload, Tensor, Tensor, Any]:
        if self._buffer is None:
            self._connect(group)
        per_rank, per_node, per_expert, is_token_in_rank, _ = self._buffer.get_dispatch_layout(topk_idx, num_experts)
        received, experts, weights, _, handle, _ = self._buffer.dispatch(
            x,
            num_tokens_per_rank=per_rank,
            num_tokens_per_rdma_rank=per_node,
            is_token_in_rank=is_token_in_rank,
            num_tokens_per_expert=per_expert,
            topk_idx=topk_idx,
            topk_weights=topk_weights,
            config=self._dispatch_config,
        )
        return received, experts, weights, handle

    def redispatch(self, x: Payload, handle: Any, group: Any) -> Any:
        return self._buffer.dispatch(x, handle=handle, config=self._dispatch_config)[0]

    def combine(self, x: Tensor, handle: Any, group: Any) -> Any:
        return self._buffer.combine(x, handle, config=self._combine_config)[0]

    def close(self) -> None:
        if self._buffer is not None:
            self._buffer.destroy()


def open_deep_ep(options: MoeSettings, sms: int, job: Job) -> Implementation:
    missing = _why_not_here(job) or why_unfit(options, job.topology.scaleup_groups)
    return Implementation(DEEP_EP, job, missing, DeepEp(options.hidden, sms))


def _why_not_here(job: Job) -> str:
    if job.device.kind != "cuda":
        return "DeepEP needs a GPU"
    try:
        importlib.import_module("deep_ep")
    except Exception as error:  # its import checks the versions of CUDA and NCCL
        return f"deep_ep cannot be imported ({one_line(error, 200)}); install it from github.com/deepseek-ai/DeepEP"
    return ""


def why_unfit(options: MoeSettings, scaleup_groups: tuple[int, ...]) -> str:
    """DeepEP asserts these, some inside a kernel, which would take the device down."""
    nranks = len(scaleup_groups)
    if nranks not in _RANK_COUNTS:
        return f"DeepEP runs on {', '.join(map(str, _RANK_COUNTS))} ranks"
    if scaleup_groups != tuple(rank // _NODE_RANKS for rank in range(nranks)):
        return f"DeepEP needs one node, or nodes of {_NODE_RANKS} consecutive ranks"
    if options.top_k > _MOST_TOP_K:
        return f"DeepEP takes --top-k up to {_MOST_TOP_K}"
    if options.experts // nranks > _MOST_LOCAL_EXPERTS:
        return f"DeepEP takes up to {_MOST_LOCAL_EXPERTS} experts on a rank"
    if options.hidden % _HIDDEN_STEP or (nranks <= _NODE_RANKS and options.hidden > _MOST_HIDDEN):
        return f"DeepEP takes a --hidden that is a multiple of {_HIDDEN_STEP}, and within a node at most {_MOST_HIDDEN}"
    return ""
