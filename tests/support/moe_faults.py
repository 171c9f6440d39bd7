"""Faults for `ccbench moe`; see faults.py. They strike in the messages or the layout of the `all_to_all` path."""

from tests.support import faults


def _after_message(rank, which, change, only_call=None):
    """Calls change(received) on the `small` message of a dispatch, on its `dispatch`ed tokens, or on the
    answers of a `combine`. With `only_call`, only in that timed iteration."""
    import torch

    from ccbench.core.communicator import complete

    latest, timed = [""], []

    def wrap(name, launch, *arguments):
        if name not in ("all_to_allv", "exchange") or not faults.is_rank(rank):
            return launch
        received = arguments[1][0][1] if name == "exchange" else arguments[1]
        follows = {"small": "dispatch", "dispatch": "combine"}.get(latest[0], "")
        latest[0] = "small" if received.dtype == torch.int32 else follows
        if latest[0] != which:
            return launch

        def faulty():
            complete(launch)
            timed.extend([which] * (faults.phase() == "timing"))
            if only_call is None or len(timed) == int(only_call):
                change(received)

        return faulty

    faults.wrap_launches(wrap)


def flip_bit(rank, phase, only_call=None):
    import torch

    def flip(received):
        received.view(torch.int16)[-1] ^= 1 if phase == "dispatch" else 64

    _after_message(rank, phase, flip, only_call)


def wrong_weight(rank, top_k):
    def double(received):
        received[int(top_k) : 2 * int(top_k)] += 1 << 23

    _after_message(rank, "small", double)


def _change_layout(rank, change):
    """change(for each rank, the list of tokens that it is sent)."""
    import torch

    from ccbench.benchmarks.moe import all_to_all
    from ccbench.core.communicator import complete

    def agree_on_layout(ranks, comm):
        lists = [(ranks == target).any(dim=1).nonzero().flatten().tolist() for target in range(comm.size)]
        change(lists)
        sends = torch.tensor([len(tokens) for tokens in lists], device=ranks.device)
        complete(comm.all_to_all(sends, recvs := torch.empty_like(sends)))
        order = torch.tensor([token for tokens in lists for token in tokens], device=ranks.device)
        return all_to_all.TokenLayout(len(ranks), order, sends.tolist(), recvs.tolist())

    if faults.is_rank(rank):
        all_to_all._agree_on_layout = agree_on_layout


def drop_token(rank):
    _change_layout(rank, lambda lists: lists[0].pop())


def double_token(rank):
    _change_layout(rank, lambda lists: lists[0].append(lists[0][0]))


def misroute_token(rank):
    def move(lists):
        token = next(token for token in lists[0] if token not in lists[1])
        lists[0].remove(token)
        lists[1].append(token)

    _change_layout(rank, move)
