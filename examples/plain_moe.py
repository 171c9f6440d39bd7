"""Dispatch and combine in plain torch: a sort, all_to_all_single and index_add_. See docs/race.md."""

import torch
import torch.distributed as dist


def exchange(rows, sends, recvs, group):
    received = rows.new_empty(sum(recvs), rows.shape[1])
    dist.all_to_all_single(received, rows, recvs, sends, group=group)
    return received


def dispatch(x, topk_idx, topk_weights, num_experts, group):
    tokens, per_rank = len(topk_idx), num_experts // group.size()
    # Sorted by rank, and with a token once for each of its ranks.
    pairs = torch.unique(topk_idx // per_rank * tokens + torch.arange(tokens, device=topk_idx.device)[:, None])
    order, sends = pairs % tokens, torch.bincount(pairs // tokens, minlength=group.size())
    recvs = torch.empty_like(sends)
    dist.all_to_all_single(recvs, sends, group=group)
    sends, recvs = sends.tolist(), recvs.tolist()

    def send(rows):
        return exchange(rows.index_select(0, order), sends, recvs, group)

    received = (send(x[0].view(torch.uint8)).view(x[0].dtype), send(x[1])) if isinstance(x, tuple) else send(x)
    experts = send(topk_idx) - group.rank() * per_rank
    experts[(experts < 0) | (experts >= per_rank)] = -1
    return received, experts, send(topk_weights), (tokens, order, sends, recvs)


def combine(x, handle, group):
    tokens, order, sends, recvs = handle
    return x.new_zeros(tokens, x.shape[1]).index_add_(0, order, exchange(x, recvs, sends, group))
