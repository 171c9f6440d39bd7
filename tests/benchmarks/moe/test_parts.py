"""The routing, its traffic, the check and the refusals, without starting a rank."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from ccbench.benchmarks.moe.deep_ep import why_unfit
from ccbench.benchmarks.moe.plan import MoeCase
from ccbench.benchmarks.moe.routing import chances_of, draw_tokens, route
from ccbench.benchmarks.moe.row import clear_share_pct
from ccbench.benchmarks.moe.settings import MoeSettings
from ccbench.benchmarks.moe.tokens import RoutedTokens
from ccbench.results.records import RankInfo
from tests.support.harness import ROOT
from tests.support.stored_runs import cli

CASE = MoeCase(6, "bfloat16", 128, 256, 8, "uniform", 1, 1, False, 0)
CALL = 5


def routing_of(case, rank, groups):
    return route(case, [], rank, groups, lambda: None)


def tokens_of(case, rank, nranks):
    me = RankInfo(rank=rank, host="")
    return RoutedTokens(case, routing_of(case, rank, [0] * nranks), me, nranks, torch.device("cpu"))


def test_experts_get_their_share_of_a_file_s_counts():
    case, counts = replace(CASE, tokens=20000, experts=16, top_k=4), [900, 600, 400, 0, *[175] * 12]
    experts, _ = draw_tokens(case, chances_of(case, counts), 0)
    assert np.bincount(experts.ravel()) / 20 == pytest.approx(counts, rel=0.07)
    assert (np.diff(experts) > 0).all()


def test_an_expert_gets_no_more_than_every_token():
    chances = chances_of(replace(CASE, experts=4, top_k=2), [100, 1, 1, 2])
    assert chances == pytest.approx([1, 0.25, 0.25, 0.5])


def test_zipf_is_seeded_and_groups_limit_each_token():
    case = replace(CASE, tokens=500, routing="zipf:0.5", expert_groups=8, top_groups=4)
    chances = chances_of(case, [])
    assert chances.max() == pytest.approx(2 * np.sort(chances)[-4])
    first, again, other = (draw_tokens(each, chances, 1)[0] for each in (case, case, replace(case, seed=1)))
    assert (first == again).all() and (first != other).any()
    assert max(len(set(token // 32)) for token in first) == 4


def test_traffic_counts_a_token_once_for_a_rank_or_once_for_a_node():
    traffic = routing_of(replace(CASE, tokens=10, experts=8, top_k=8), 0, (0, 0, 1, 1)).traffic
    assert traffic.imbalance == 1 and traffic.received.tolist() == [40] * 4
    assert traffic.busiest(once_per_node=False) == (30, 10, 20)
    assert traffic.busiest(once_per_node=True) == (30, 20, 10)


class RightExchange:
    """All ranks' tokens, and what a right dispatch would deliver, in a shuffled order."""

    def __init__(self, case, nranks):
        self.case, self.per_rank = case, case.experts // nranks
        self.ranks = [tokens_of(case, rank, nranks) for rank in range(nranks)]
        self.payloads = torch.cat([rank.payload(CALL) for rank in self.ranks])
        self.experts = torch.cat([rank.topk_idx for rank in self.ranks])
        self.weights = torch.cat([rank.topk_weights(CALL) for rank in self.ranks])

    def delivered(self, rank):
        is_here = self.experts // self.per_rank == rank
        ids = is_here.any(dim=1).nonzero().flatten()
        ids = ids[torch.randperm(len(ids), generator=torch.Generator().manual_seed(rank))]
        return ids, self.payloads[ids], (torch.where(is_here, self.experts % self.per_rank, -1)[ids], self.weights[ids])

    def answers(self):
        """For each rank, the ids of its tokens and its answers."""
        for at, rank in enumerate(self.ranks):
            ids, *arrived = self.delivered(at)
            arrival = rank.check_dispatch(CALL, *arrived)
            assert arrival.fault is None
            yield ids, rank.answers(arrival, CALL)

    def combine_faults(self, answers):
        """It adds up in bfloat16, which rounds most."""
        sums = torch.zeros_like(self.payloads)
        for ids, rows in answers:
            sums[ids] += rows
        parts = zip(self.ranks, sums.split(self.case.tokens), strict=True)
        return [fault for rank, own in parts if (fault := rank.check_combine(CALL, own))]


@pytest.mark.parametrize(("nranks", "top_k", "routing"), [(1, 1, "uniform"), (8, 2, "zipf:10"), (32, 64, "uniform")])
def test_no_order_of_arriving_or_adding_is_a_false_alarm(nranks, top_k, routing):
    exchange = RightExchange(replace(CASE, tokens=2, experts=64, top_k=top_k, routing=routing), nranks)
    answers = list(exchange.answers())
    random.Random(0).shuffle(answers)
    assert exchange.combine_faults(answers) == []


def test_any_bit_of_a_token_and_any_stale_call_is_found():
    exchange = RightExchange(replace(CASE, hidden=64), 2)
    _, values, choices = exchange.delivered(0)
    for element, bit in np.ndindex(64, 16):
        spoilt = values.clone()
        spoilt.view(torch.int16).numpy().view("u2")[1, element] ^= 1 << bit
        assert exchange.ranks[0].check_dispatch(CALL, spoilt, choices).fault, (element, bit)
    assert exchange.ranks[0].check_dispatch(CALL + 1, values, choices).fault.wrong == len(values)
    assert "in the experts" in exchange.ranks[0].check_dispatch(CALL, values, (choices[0] + 1, choices[1])).fault.cause


def test_rounded_and_stale_weights_are_found():
    tokens = tokens_of(CASE, 0, 1)
    for weights in (tokens.topk_weights(CALL).bfloat16().float(), tokens.topk_weights(CALL - 1)):
        assert (
            "in the weights"
            in tokens.check_dispatch(CALL, tokens.payload(CALL), (tokens.topk_idx, weights)).fault.cause
        )


def test_a_wrong_scale_is_found():
    tokens = tokens_of(replace(CASE, dtype="f8e4m3"), 0, 1)
    values, scales = tokens.payload(CALL)
    assert tokens.check_dispatch(CALL, (values, scales), None).fault is None
    scales.view(torch.int32)[3, 0] ^= 1
    assert tokens.check_dispatch(CALL, (values, scales), None).fault.cause == "in the scales of token 3 of rank 0"


def test_one_rank_s_answer_cannot_stand_in_for_another_s():
    exchange = RightExchange(replace(CASE, tokens=50, experts=2, top_k=2), 2)
    first, _ = exchange.answers()
    assert [fault.wrong for fault in exchange.combine_faults([first, first])] == [50, 50]


def test_a_share_that_noise_could_move_is_not_given():
    assert clear_share_pct([50, 51, 49, 50, 50], [200, 201, 199, 200, 202]) == 25
    assert clear_share_pct([170, 90, 380, 120, 260], [200, 100, 400, 150, 300]) is None
    assert clear_share_pct([50], [200]) is None


def test_deep_ep_is_spared_what_it_would_assert():
    assert not any(why_unfit(MoeSettings(), groups) for groups in ((0, 0), (0,) * 8 + (1,) * 8))
    assert all(why_unfit(MoeSettings(), groups) for groups in ((0,), (0, 1), (0,) * 16))
    shapes = MoeSettings(top_k=33), MoeSettings(experts=512), MoeSettings(hidden=8192), MoeSettings(hidden=72)
    assert all(why_unfit(shape, (0, 0)) for shape in shapes)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--hidden 2880 -d fp8", "2944 is"),
        ("--experts 4", "give at most 4"),
        ("--nranks 3", "--experts 256 (the default) cannot be spread evenly over 3 ranks; 258 can"),
        ("--expert-groups 3", "does not divide"),
        ("--expert-groups 8", "add --top-groups"),
        ("--top-groups 4", "give more groups"),
        ("--expert-groups 64 --top-groups 1", "leaves a token 4 experts"),
        ("--routing zipf", "as in zipf:1.2"),
        ("--routing unifrom", "neither uniform, zipf:S nor a file"),
        ("--impl deepep", "did you mean deep_ep?"),
        ("--deep-ep-sms 7", "is odd"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line(arguments, said):
    refused = cli("moe", "--device", "cpu", *arguments.split())
    assert refused.code == 2 and said in refused.err and refused.err.count("\n") == 1, refused


@pytest.mark.parametrize(("name", "tokens"), [("decode", 128), ("prefill", 4096)])
def test_the_shipped_shapes(name, tokens):
    said = cli("moe", "--config", ROOT / f"configs/moe/deepseek-v3-{name}.yaml", "--device", "cpu", "--dry-run")
    assert f"{tokens} tokens of 7168 f8e4m3, top 8 of 256 in 4 of 8 groups, uniform" in said.out, said


def test_an_idle_expert_does_not_sink_a_hot_one_in_its_group():
    case = replace(CASE, tokens=400, experts=8, top_k=2, expert_groups=4, top_groups=2)
    experts, _ = draw_tokens(case, chances_of(case, [1000, 0, 10, 10, 10, 10, 10, 10]), 0)
    assert (experts == 0).any(axis=1).mean() > 0.95
