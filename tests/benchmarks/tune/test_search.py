"""The search on made-up times, whose truth is known."""

import math
import random
from collections import Counter

import pytest

from ccbench.benchmarks.tune.search import Search
from ccbench.benchmarks.tune.variants import CURRENT, Variant
from ccbench.verdict.noise import student_t

A, B, C, D = (Variant((("X", value),)) for value in "abcd")


def searched(truth, npoints=6, noise=0.05, seed=0, budget_s=1e9, fails=lambda order: False, spikes=0.0, drift=0.0):
    """truth(variant, point) is a time. A trial takes a second, and half its noise is common to all its points."""
    rng, orders = random.Random(seed), []

    def times(variant, points):
        common = rng.gauss(0, noise) + drift * len(orders) + (rng.random() < spikes)
        return {point: truth(variant, point) * math.exp(common + rng.gauss(0, noise)) for point in points}

    points = list(range(npoints))
    candidates = dict.fromkeys((A, B, C, D), points)
    search = Search(candidates, [points], times(CURRENT, points), budget_s, lambda: len(orders), rng)
    steps, sent = search.orders(), None
    try:
        while True:
            orders.append(order := steps.send(sent))
            sent = {} if fails(order) else times(order.variant, order.points)
            if fails(order):
                search.ruled_out.add(order.variant)
    except StopIteration:
        return [proposal for proposal in search.proposals if proposal.is_confirmed], orders, search


@pytest.mark.parametrize(
    ("share", "freedom", "t"), [(0.95, 1, 12.706), (0.99, 2, 9.925), (0.99, 5, 4.032), (0.9, 10, 1.812)]
)
def test_student_s_t_is_that_of_the_tables(share, freedom, t):
    assert student_t(share, freedom) == pytest.approx(t, abs=1e-3)


@pytest.mark.parametrize("host", [{}, {"noise": 0.3}, {"spikes": 0.2}, {"drift": -0.02}], ids=str)
def test_equal_variants_hardly_ever_win(host):
    assert sum(bool(searched(lambda *_: 1.0, seed=seed, **host)[0]) for seed in range(100)) <= 3


def test_trials_that_are_either_fast_or_slow_make_no_large_gain():
    wins = [n for seed in range(400) for n in searched(lambda *_: 1.0, 1, 0.02, seed, spikes=0.5)[0]]
    assert sum(proposal.gain.speedup > 1.5 for proposal in wins) <= 2


def test_each_range_gets_its_winner_and_the_single_choice_is_the_best_overall():
    def truth(variant, point):
        return {A: 0.5 if point < 2 else 1.5, B: 0.4 if point >= 4 else 1.05}.get(
            variant, 1.0 if variant == CURRENT else 2
        )

    confirmed, _, _ = searched(truth, noise=0.01)
    assert {(n.variant, n.points) for n in confirmed if n.of_range} == {(A, (0, 1)), (B, (4, 5))}
    assert [n.variant for n in confirmed if n.is_single_choice] == [B]


def test_the_interval_holds_the_true_gain_though_the_winner_was_picked_among_equals():
    gains = [n.gain for seed in range(100) for n in searched(lambda v, _: 1.5 if v == CURRENT else 1, seed=seed)[0]]
    assert len(gains) >= 100 and sum(gain.low < 1.5 < gain.high for gain in gains) >= 0.97 * len(gains)
    assert sum(gain.speedup for gain in gains) / len(gains) == pytest.approx(1.5, rel=0.02)


def test_a_large_gain_that_noise_hides_is_left_undecided():
    searches = [searched(lambda v, _: 2.0 if v == CURRENT else 1.0, 1, 0.6, seed) for seed in range(20)]
    unproven = [search.proposals for confirmed, _, search in searches if search.proposals and not confirmed]
    assert len(unproven) > 5 and sum(proposals[0].is_undecided for proposals in unproven) > len(unproven) / 2


def test_a_clear_loser_runs_once_and_the_others_take_turns():
    _, orders, _ = searched(lambda variant, _: 3.0 if variant == D else 1.0)
    assert Counter(order.variant for order in orders)[D] == 1
    assert {order.variant for order in orders[:5]} == {CURRENT, A, B, C, D}


def test_a_winner_that_fails_while_it_is_confirmed_gives_way_to_the_next():
    confirmed, _, _ = searched(
        lambda v, _: {A: 0.2, B: 0.5}.get(v, 1.0), fails=lambda order: order.variant == A and order.confirms
    )
    assert {proposal.variant for proposal in confirmed} == {B}


@pytest.mark.parametrize("budget_s", [3, 9, 14, 30])
def test_it_keeps_to_the_budget_and_confirms_nothing_on_too_few_rounds(budget_s):
    confirmed, orders, _ = searched(lambda v, _: 0.3 if v == A else 1.0, budget_s=budget_s, noise=0.01)
    assert len(orders) <= budget_s and bool(confirmed) == (budget_s >= 14)
