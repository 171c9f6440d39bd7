"""`ccbench compare` on made-up runs."""

import random

import pytest

from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.probes.row import ProbeRow
from tests.support import nccl_logs as nccl
from tests.support.stored_runs import G, cli, row, run, save


@pytest.fixture
def compare(tmp_path):
    def compare(base, new, *more, suffix=".jsonl"):
        return cli("compare", save(tmp_path / f"base{suffix}", *base), save(tmp_path / f"new{suffix}", *new), *more)

    return compare


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_a_regression_is_past_both_the_tolerance_and_the_noise(compare, suffix):
    def code(slower, spread_pct, *more):
        base, new = (run(row(speed, spread_pct=spread_pct)) for speed in (400, 400 / slower))
        return compare([base], [new], *more, suffix=suffix).code

    assert [code(1.15, 1), code(1.04, 0), code(1.15, 20), code(0.5, 1)] == [1, 0, 5, 0]
    assert [code(1.15, 1, "--tolerance", "20%"), code(1.04, 0, "--tolerance", "2"), code(1, 0, "--tolerance", "x")] == [
        0,
        1,
        2,
    ]


def test_the_worst_of_a_few_blocks_is_noise_but_a_hiccup_hides_nothing(compare):
    def code(spread_pct, blocks):
        base = row(spread_pct=spread_pct, blocks=blocks, worst_us=2 * row().time_us)
        return compare([run(base)], [run(row(300))]).code

    assert [code(10, 5), code(1, 5), code(10, 500)] == [5, 1, 1]


def test_each_ratio_is_shown(compare):
    said = compare([run(row(400), row(100, size=G // 2))], [run(row(320), row(200, size=G // 2))])
    lines = {line.split()[0]: line.split() for line in said.out.splitlines() if line.strip()}
    assert (lines["1G"][3], lines["1G"][-1], lines["512M"][3], lines["512M"][-1]) == (
        "1.250",
        "REGRESSION",
        "0.500",
        "faster",
    )


def test_equal_runs_sharpen_it_and_unequal_ones_are_not_pooled(compare):
    def runs(speed, count, **fields):
        return [run(row(speed + at % 3, spread_pct=10), **fields) for at in range(count)]

    assert compare(runs(400, 1), runs(365, 1)).code == 5
    assert compare(runs(400, 9), runs(365, 9)).code == 1
    for change in ({"versions": {"nccl": "2"}}, {"tuning": {"NCCL_ALGO": "Tree"}}, {"settings": {"iters": 5}}):
        assert compare(runs(400, 9), runs(400, 8) + runs(300, 1, **change)).code == 1
    assert compare(runs(400, 9), runs(400, 8) + runs(300, 1)).code == 1
    assert compare(runs(400, 1), runs(400, 1) + runs(20, 1)).code == 1


def test_scatter_between_equal_runs_is_noise(compare):
    rng = random.Random(1)
    for _ in range(10):
        base, new = ([run(row(rng.gauss(400, 16), spread_pct=0.1)) for _ in range(7)] for _ in range(2))
        assert compare(base, new).code == 0


def test_rows_that_new_lacks(compare):
    both = run(row(), row(size=8))
    assert compare([both], [run(row())]).code == 1
    assert compare([both], [run(row(), row(size=8, status="unsupported", time_us=None))]).code == 1
    assert compare([run(row(), row(placement="in"))], [run(row())]).code == 1
    assert compare([run(row())], [both]).code == 0


@pytest.mark.parametrize("change", [{"test": "reduce"}, {"nranks": 8}, {"dtype": "half"}, {"op": "max"}, {"size": 8}])
def test_nothing_in_common(compare, change):
    said = compare([run(row())], [run(row(**change))])
    assert said.code == 2 and "no measurement in common" in said.err


def test_wrong_data_is_not_a_matter_of_speed(compare):
    assert compare([run(row())], [run(row(900, status="wrong"))]).code == 4
    assert compare([run(row())], [run(row(), row(size=8, status="wrong"))]).code == 4


def test_placements_are_matched_where_both_have_them(compare):
    base = run(row(400), row(100, placement="in"))
    said = compare([base], [run(row(100, placement="in"), row(400))])
    assert said.code == 0 and "warning" not in said.out


@pytest.mark.parametrize("change", [{"measure": "latency"}, {"backend": "nccl-direct"}, {"placement": "in"}])
def test_unlike_rows_are_compared_with_a_warning(compare, change):
    said = compare([run(row())], [run(row(200, **change))])
    assert said.code == 1 and f"warning: not alike: {next(iter(change))}" in said.out


def test_a_peers_log_against_ours(tmp_path):
    (log := tmp_path / "peer.log").write_text("\n".join(nccl.log()))
    ours = run(*(row(size=size, nranks=8, time_us=nccl.time_us(size)) for size in nccl.SIZES))
    said = cli("compare", log, save(tmp_path / "ours.jsonl", ours))
    assert said.code == 0 and "through torch" in said.out and "placement in have no counterpart" in said.out


def test_what_differs_is_listed(compare):
    base = run(row(), versions={"nccl": "2.27", "torch": "2.9"})
    new = run(row(), versions={"nccl": "2.28", "torch": "2.9"}, tuning={"NCCL_ALGO": "Tree"}, hosts="a" * 8 + "c" * 8)
    listed = [line.split() for line in compare([base], [new]).out.partition("What differs")[2].splitlines()[3:6]]
    assert listed == [
        ["version", "nccl", "2.27", "2.28"],
        ["tuning", "NCCL_ALGO", "unset", "Tree"],
        ["hosts", "b", "c"],
    ]


def test_probes_share_one_table(compare):
    rows = [ProbeRow(probe="p", case=f"case{at}", rank=0, value=1.0, unit="ns", better="lower") for at in range(3)]
    out = compare([run(*rows)], [run(*rows)]).out
    assert out.count("NEW/BASE") == 1 and all(f"p case{at}" in out for at in range(3))


def test_a_probe_without_a_figure_is_no_pass_even_without_a_baseline(compare):
    sound = ProbeRow(probe="p", case="sound", rank=0, value=1.0, unit="ns", better="lower")
    noisy = ProbeRow(probe="p", case="noisy", rank=0, unit="ns", better="lower", status="inconclusive", reason="noise")
    assert [compare([run(*base)], [run(sound, noisy)]).code for base in ([sound], [sound, noisy])] == [5, 5]


def test_other_kinds_know_which_way_is_worse(compare):
    def probe(value, better):
        return [run(ProbeRow(probe="p", rank=0, value=value, better=better), command="probe")]

    def link(speed):
        return [run(LinkRow(src_rank=0, dst_rank=1, bw_GBps=speed), command="links")]

    assert [compare(probe(10.0, way), probe(20.0, way)).code for way in ("higher", "lower")] == [0, 1]
    assert [compare(link(10.0), link(speed)).code for speed in (20.0, 5.0)] == [0, 1]


def sampled(busbw, spread, seed, count=15):
    rng, usual = random.Random(seed), row(busbw)
    samples = tuple(usual.time_us * (1 + spread * rng.uniform(-1, 1)) for _ in range(count))
    return row(busbw, samples_us=samples, spread_pct=100 * spread, blocks=count, worst_us=max(samples))


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_the_noise_of_the_new_run_is_no_excuse(compare, suffix):
    said = compare([run(sampled(400, 0.005, 1))], [run(sampled(260, 0.10, 2))], suffix=suffix)
    assert said.code == 1 and "wider spread" in said.out
    assert compare([run(sampled(400, 0.005, 1))], [run(sampled(400 / 58, 0.9, 2))], suffix=suffix).code == 1


def test_a_very_noisy_baseline_does_not_pass_a_far_slower_run(compare):
    assert compare([run(sampled(400, 0.9, 1))], [run(sampled(400 / 58, 0.9, 2))]).code == 1


def test_a_slow_group_in_the_new_run_is_inconclusive(compare):
    usual = row().time_us
    flapping = row(samples_us=(usual,) * 7 + (5 * usual,) * 3)
    said = compare([run(sampled(400, 0.005, 1))], [run(flapping)])
    assert said.code == 5 and "to decide" in said.out


def test_the_latest_run_is_judged_and_never_against_itself(compare, tmp_path):
    assert compare([run(row(400))], [run(row(400)), run(row(400)), run(row(20))]).code == 1
    old, new = run(row(400)), run(row(200))
    assert compare([old, new], [new]).code == 1
    assert cli("compare", save(tmp_path / "history.jsonl", old, new)).code == 1
    assert compare([new], [new]).code == 5


def test_a_count_of_wrong_elements_is_wrong_data_whatever_the_status(compare):
    assert compare([run(row())], [run(row(wrong=7))]).code == 4


def test_a_latest_run_that_broke_before_its_first_row_fails_unless_another_is_picked(compare):
    good, broken = run(row()), run(end=None)
    assert compare([run(row())], [good, broken]).code == 1
    assert compare([run(row())], [good, broken], "--new-run", good[0].run_id).code == 0
