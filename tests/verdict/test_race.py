"""Who wins a race, from its rows."""

import random
from dataclasses import replace
from statistics import median

import pytest

from ccbench.benchmarks.race.worker import with_range
from ccbench.benchmarks.sweep import BENCHMARK
from ccbench.measure.policies import RACE_TURNS
from ccbench.results.records import Run
from ccbench.results.stored import StoredRun
from tests.support.stored_runs import cli, row, run, save


def raced(impl, size, time_us, within=0.01, **fields):
    return row(
        size=size, impl=impl, time_us=time_us, p20_us=time_us * (1 - within), p80_us=time_us * (1 + within), **fields
    )


def said(rows):
    assessment = BENCHMARK.assess_run(StoredRun(run=Run(run_id="", command="run"), rows=tuple(rows)))
    return [symptom.text for symptom in assessment.symptoms if symptom.topic == "winner"]


def test_each_range_of_sizes_gets_its_winner_and_margin_or_a_tie():
    times_us = {1024: (5, 10), 2048: (5, 15), 4096: (20, 20.5), 8192: (80, 40)}
    rows = [raced(impl, size, own[place]) for size, own in times_us.items() for place, impl in enumerate("ab")]
    assert said(rows) == [
        "all_reduce float sum, 1K to 2K: a wins, 2.00x to 3.00x as fast as b",
        "all_reduce float sum, 4K: a tie between a, b",
        "all_reduce float sum, 8K: b wins, 2.00x as fast as a",
    ]


def test_a_noisy_candidate_that_may_be_as_quick_makes_it_a_tie():
    rows = [raced("a", 8, 10), raced("b", 8, 12), raced("c", 8, 13, within=0.4)]
    assert said(rows) == ["all_reduce float sum, 8: a tie between a, c"]


def test_placements_race_together_unless_both_were_measured():
    rows = [raced("a", 8, 10, placement="in"), raced("b", 8, 20, placement="out")]
    assert said(rows) == ["all_reduce float sum, 8: a wins, 2.00x as fast as b"]
    assert [text.partition(": ")[2][:6] for text in said([*rows, raced("b", 8, 5, placement="in")])] == [
        "b wins",
        "only b",
    ]


def test_ties_between_different_candidates_are_told_apart():
    rows = [
        raced(impl, size, time_us)
        for size, own in {8: (5, 5, 9), 16: (9, 5, 5)}.items()
        for impl, time_us in zip("abc", own, strict=True)
    ]
    assert [text.partition(", ")[2] for text in said(rows)] == ["8: a tie between a, b", "16: a tie between b, c"]


@pytest.mark.parametrize(("scatter", "stalls"), [(0.005, 0), (0.5, 0), (0.05, 0.5)])
def test_equals_seldom_have_a_winner_and_a_clear_lead_always_does(scatter, stalls):
    draw = random.Random(1)

    def race(lead):
        for size in (2**power for power in range(3, 31)):
            for impl, level in (("a", 1), ("b", lead)):
                turns = [
                    level * draw.lognormvariate(0, scatter) * (50 if draw.random() < stalls else 1)
                    for _ in range(RACE_TURNS)
                ]
                yield with_range(replace(raced(impl, size, median(turns)), samples_us=tuple(turns)))

    assert sum(any("wins" in text for text in said(race(1))) for _ in range(100)) <= 2
    assert all("a wins" in text for text in said(race(1.04 * 2.7 ** (4 * scatter) * (50 if stalls else 1))))


def test_a_file_s_rows_meet_no_limit_and_are_not_compared_with_the_backend_s(tmp_path):
    (suite := tmp_path / "suite.yaml").write_text("checks: [{size: 1G, min_busbw: 300}]")
    race = save(tmp_path / "race.jsonl", run(row(100, impl="nccl"), row(400, impl="mine")))
    assert cli("accept", suite, "--results", race).code == 1
    assert cli("accept", suite, "--results", save(tmp_path / "own.jsonl", run(row(400, impl="mine")))).code == 1
    assert cli("compare", save(tmp_path / "plain.jsonl", run(row(400))), race).code == 1


def test_a_baseline_from_a_race_of_backends_is_the_job_s_own_and_passes_it(tmp_path):
    race = save(
        tmp_path / "race.jsonl", run(row(400, impl="nccl"), row(100, impl="nccl-direct", backend="nccl-direct"))
    )
    assert cli("accept", suite := tmp_path / "suite.yaml", "--from-baseline", race).code == 0
    assert "min_busbw: 3" in suite.read_text() and cli("accept", suite, "--results", race).code == 0
