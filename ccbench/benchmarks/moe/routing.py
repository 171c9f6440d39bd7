"""Draws each token's experts. Every rank draws those of all ranks, and so knows what it must receive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbench.benchmarks.moe.plan import MoeCase
from ccbench.benchmarks.moe.settings import ZIPF
from ccbench.benchmarks.moe.traffic import TokenTraffic

HEAVIEST_WEIGHT = 3  # weights are whole numbers from 1, so that the weighted sum is exact
_KEYS_AT_ONCE = 2**20
_ALMOST_NEVER, _ALMOST_ALWAYS = 1e-100, 1 - 1e-12  # with odds of 0 or infinity, keys would tie


@dataclass(frozen=True)
class Routing:
    """One rank's view. A token's id is its rank times the tokens of a rank, plus its place there."""

    experts: NDArray[Any]  # [tokens, top_k]: the experts of its own tokens
    weights: NDArray[Any]  # [tokens, top_k]
    arriving: NDArray[Any]  # the ids of the tokens that it must receive, ascending
    arriving_experts: NDArray[Any]  # [arriving, top_k]: numbered from this rank's first, and -1 for another rank's
    arriving_weights: NDArray[Any]  # 0 for another rank's expert
    traffic: TokenTraffic


def chances_of(case: MoeCase, counts: Sequence[float]) -> NDArray[Any]:
    """For each expert, the share of tokens that choose it. They add up to top_k.

    A token chooses an expert only once, so what a hot one would get beyond 1 goes to the others. For example,
    top 2 with counts of 8, 1 and 1 would give 1.6, 0.2 and 0.2. That becomes 1, 0.5 and 0.5.
    """
    popularity = np.array(counts, float) / max(counts) if counts else np.ones(case.experts)
    if not counts and case.routing.startswith(ZIPF):
        places = np.random.RandomState(case.seed).permutation(case.experts)  # else rank 0 would have all hot ones
        popularity = (1.0 + places) ** -float(case.routing.removeprefix(ZIPF))
    chances, has_room = np.ones(case.experts), np.full(case.experts, True)
    while True:
        left = case.top_k - np.count_nonzero(~has_room)
        chances[has_room] = left * popularity[has_room] / (popularity[has_room].sum() or 1)
        if chances.max() <= 1:
            return chances
        has_room &= chances < 1
        chances[~has_room] = 1


def draw_tokens(case: MoeCase, chances: NDArray[Any], rank: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The experts and the weights of a rank's tokens.

    This is Pareto sampling (Rosén, 1997): each expert's key is random odds over its own odds, and the smallest keys
    win. Unlike drawing one expert after another, it gives hot experts their full share.
    """
    random = np.random.RandomState([case.seed, rank])  # unlike a Generator, the same in every version of numpy
    chances = chances.clip(_ALMOST_NEVER, _ALMOST_ALWAYS)
    step, parts = max(1, _KEYS_AT_ONCE // case.experts), []
    for first in range(0, case.tokens, step):
        drawn = random.random_sample((min(step, case.tokens - first), case.experts))
        keys = _within_top_groups(case, drawn / (1 - drawn) * ((1 - chances) / chances))
        parts.append(np.sort(np.argpartition(keys, case.top_k - 1)[:, : case.top_k]))
    return np.concatenate(parts), random.randint(1, HEAVIEST_WEIGHT + 1, (case.tokens, case.top_k))


def _within_top_groups(case: MoeCase, keys: NDArray[Any]) -> NDArray[Any]:
    """As in DeepSeek-V3's gate, a group is as good as its two best experts together."""
    if case.expert_groups == 1:
        return keys
    grouped = keys.reshape(len(keys), case.expert_groups, -1)
    scores = 1 / (1 + np.sort(grouped)[:, :, :2])  # from 0 to 1, so that an idle expert does not sink a hot neighbour
    left_out = np.argsort(-scores.sum(axis=2), kind="stable")[:, case.top_groups :]
    grouped[np.arange(len(keys))[:, None], left_out] = np.inf
    return grouped.reshape(keys.shape)


def route(
    case: MoeCase, counts: Sequence[float], rank: int, scaleup_groups: Sequence[int], alive: Callable[[], object]
) -> Routing:
    """`scaleup_groups` has each rank's group. `alive` is called now and then, since many ranks take seconds."""
    nranks, chances, groups = len(scaleup_groups), chances_of(case, counts), np.array(scaleup_groups)
    per_rank = case.experts // nranks
    to_ranks, to_groups, ids, local_experts, local_weights = [], [], [], [], []
    for source in range(nranks):
        alive()
        experts, weights = draw_tokens(case, chances, source)
        holders = experts // per_rank
        to_ranks.append(_tokens_to_each(holders, nranks))
        to_groups.append(_tokens_to_each(groups[holders], groups.max() + 1))
        is_here = holders == rank
        (coming,) = is_here.any(axis=1).nonzero()
        ids.append(source * case.tokens + coming)
        local_experts.append(np.where(is_here, experts % per_rank, -1)[coming])
        local_weights.append(np.where(is_here, weights, 0)[coming])
    return Routing(
        *draw_tokens(case, chances, rank),
        arriving=np.concatenate(ids),
        arriving_experts=np.concatenate(local_experts),
        arriving_weights=np.concatenate(local_weights),
        traffic=TokenTraffic(np.array(to_ranks), np.array(to_groups), groups),
    )


def _tokens_to_each(targets: NDArray[Any], count: int) -> NDArray[Any]:
    """A token counts once for a target, however many of its experts are there."""
    goes = np.zeros((len(targets), count), bool)
    np.put_along_axis(goes, targets, True, axis=1)
    return np.count_nonzero(goes, axis=0)  # type: ignore[no-any-return]
