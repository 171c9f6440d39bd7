"""Dispatch and combine from torch's operations and any backend's all_to_all, with the interface of docs/race.md."""

from typing import NamedTuple

import torch
from torch import Tensor

from ccbench.benchmarks.moe.tokens import Payload
from ccbench.core.communicator import Communicator, Launch, complete


class TokenLayout(NamedTuple):
    tokens: int
    order: Tensor  # of the tokens that are sent: by rank, and a token once for each of its ranks
    sends: list[int]  # how many tokens go to each rank
    recvs: list[int]  # how many come from each rank


class AllToAll:
    """Its `group` is a communicator."""

    def __init__(self, where: torch.device, backend: str) -> None:
        self._backend = backend
        self._staging = torch.empty(0, dtype=torch.bfloat16, device=where)

    def dispatch(
        self, x: Payload, topk_idx: Tensor, topk_weights: Tensor, num_experts: int, group: Communicator
    ) -> tuple[Payload, Tensor, Tensor, TokenLayout]:
        per_rank, top_k = num_experts // group.size, topk_idx.shape[1]
        layout = _agree_on_layout(topk_idx // per_rank, group)
        values, *scales = x if isinstance(x, tuple) else (x,)
        # The experts, weights and scales are small, so they travel as one message.
        small = torch.cat([topk_idx.int(), *(part.view(torch.int32) for part in (topk_weights, *scales))], dim=1)
        small = self._exchange(small.index_select(0, layout.order), layout.sends, layout.recvs, group)
        received = self._send_values(values, layout, group)
        experts = small[:, :top_k].long() - group.rank * per_rank
        experts.masked_fill_((experts < 0) | (experts >= per_rank), -1)
        floats = small.view(torch.float32)
        payload = (received, floats[:, 2 * top_k :]) if scales else received
        return payload, experts, floats[:, top_k : 2 * top_k], layout

    def redispatch(self, x: Payload, handle: TokenLayout, group: Communicator) -> Payload:
        if not isinstance(x, tuple):
            return self._send_values(x, handle, group)
        scales = self._exchange(x[1].index_select(0, handle.order), handle.sends, handle.recvs, group)
        return self._send_values(x[0], handle, group), scales

    def combine(self, x: Tensor, handle: TokenLayout, group: Communicator) -> Tensor:
        returned = self._exchange(x, handle.recvs, handle.sends, group, self._staged(len(handle.order), x.shape[1]))
        return x.new_zeros(handle.tokens, x.shape[1]).index_add_(0, handle.order, returned)

    def _send_values(self, values: Tensor, layout: TokenLayout, comm: Communicator) -> Tensor:
        rows = values.view(torch.bfloat16)  # which every backend moves, and torch copies on every device
        permuted = torch.index_select(rows, 0, layout.order, out=self._staged(len(layout.order), rows.shape[1]))
        return self._exchange(permuted, layout.sends, layout.recvs, comm).view(values.dtype)

    def _exchange(
        self, rows: Tensor, sends: list[int], recvs: list[int], comm: Communicator, into: Tensor | None = None
    ) -> Tensor:
        width = rows.shape[1]
        into = rows.new_empty(sum(recvs), width) if into is None else into
        sends, recvs = ([count * width for count in counts] for counts in (sends, recvs))
        complete(self.transfer(rows.view(-1), into.view(-1), sends, recvs, comm))
        return into

    def transfer(self, send: Tensor, recv: Tensor, sends: list[int], recvs: list[int], comm: Communicator) -> Launch:
        """An all_to_allv. gloo's own often uses a link one way at a time, which posting the receives first avoids."""
        if self._backend != "gloo":
            return comm.all_to_allv(send, recv, sends, recvs)
        return comm.exchange(_by_peer(send, sends), _by_peer(recv, recvs))

    def _staged(self, rows: int, columns: int) -> Tensor:
        """Memory that is kept between calls, since the CPU would take a fault on each page of a new tensor."""
        if len(self._staging) < rows * columns:
            self._staging = self._staging.new_empty(rows * columns)
        return self._staging[: rows * columns].view(rows, columns)


def _by_peer(whole: Tensor, counts: list[int]) -> list[tuple[int, Tensor]]:
    return [(peer, part) for peer, part in enumerate(whole.split(counts)) if counts[peer]]


def _agree_on_layout(ranks: Tensor, comm: Communicator) -> TokenLayout:
    """`ranks` is [tokens, top_k]. The host must wait for the counts, as it does in any model that drops no token."""
    goes = torch.zeros(comm.size, len(ranks), dtype=torch.bool, device=ranks.device).scatter_(0, ranks.T, True)
    sends = goes.sum(dim=1)
    recvs = torch.empty_like(sends)
    work = comm.all_to_all(sends, recvs)()
    order = goes.nonzero()[:, 1].contiguous()
    if work is not None:
        work.wait()
    return TokenLayout(len(ranks), order, *torch.stack([sends, recvs]).tolist())
