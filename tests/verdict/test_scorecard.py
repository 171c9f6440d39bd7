"""A seeded slice of `make scorecard`, on small clusters."""

import pytest

from tests.support.scorecard import accept, compare, fabric, fleet, links, load, moe, preflight

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("judge", "cases", "most_hosts"),
    [
        (links, 70, 10),
        (accept, 200, 32),
        (compare, 200, 12),
        (load, 150, 12),
        (moe, 100, 32),
        (fabric, 100, 32),
        (preflight, 150, 16),
        (fleet, 200, 48),
    ],
    ids=["links", "accept", "compare", "load", "moe", "fabric", "preflight", "fleet"],
)
def test_no_fault_passes_no_innocent_is_blamed_and_the_healthy_pass(judge, cases, most_hosts):
    drawn = [judge.case(seed, most_hosts) for seed in range(cases)]
    assert [case for case in drawn if case.is_false_pass or case.blames_innocent or case.is_unnamed] == []
    healthy = [case for case in drawn if case.must_pass]
    assert sum(case.is_false_alarm for case in healthy) <= 0.03 * len(healthy) + 1
    assert healthy and sum(case.must_be_found for case in drawn) > cases / 4
    assert any(case.must_be_named for case in drawn) == (judge is not moe)
