"""`ccbench compare HISTORY` on made-up runs."""

import random
from dataclasses import replace
from datetime import date, timedelta

import pytest

from ccbench.benchmarks.links.row import LinkRow
from ccbench.results.records import HostInfo
from tests.support.stored_runs import G, cli, row, run, save

SIZES = [G, G // 2, G // 4]
TREE = {"tuning": {"NCCL_ALGO": "Tree"}}


def nights(slowdowns, changes=None, scatter=0.01, seed=0, sizes=SIZES):
    """A run for each slowdown, which may be one for each size. `changes` has fields from a run's number on."""
    rng, fields, runs = random.Random(seed), {}, []
    for number, slowdown in enumerate(slowdowns, 1):
        fields |= (changes or {}).get(number, {})
        each = slowdown if isinstance(slowdown, tuple) else (slowdown,) * len(sizes)
        rows = [row(400 / own / rng.gauss(1, scatter), size) for own, size in zip(each, sizes, strict=True)]
        started = f"{date(2026, 3, 1) + timedelta(number - 1)}T02:00:00+00:00"
        runs.append(run(*rows, run_id=f"night{number}", started=started, **fields))
    return runs


def stepped(at=20, by=1.1, runs=30):
    return [1] * (at - 1) + [by] * (runs - at + 1)


@pytest.fixture
def compare(tmp_path):
    return lambda runs, *more, suffix=".jsonl": cli("compare", save(tmp_path / f"history{suffix}", *runs), *more)


def words(said):
    return " ".join(said.out.split())


@pytest.mark.parametrize("seed", range(3))
def test_a_step_is_named_with_what_differed_then_and_nothing_that_differed_at_another_time(compare, seed):
    changes = {8: {"versions": {"torch": "2.9"}}, 20: TREE, 26: {"settings": {"iters": 50}}}
    said = compare(nights(stepped(), changes, seed=seed))
    assert said.code == 1 and "slower at run 20 of 30" in said.out and "slow run: night20, 2026-03-20" in said.out
    assert "tuning NCCL_ALGO unset Tree" in words(said) and "torch" not in said.out and "iters" not in said.out


@pytest.mark.parametrize("scatter", [0, 0.01, 0.03])
def test_with_no_step_it_passes_though_a_variable_changed(compare, scatter):
    assert {compare(nights([1] * 30, {20: TREE}, scatter, seed)).code for seed in range(4)} == {0}


@pytest.mark.parametrize(("at", "runs"), [(2, 2), (2, 3), (4, 7), (2, 30), (29, 30), (30, 30)])
def test_a_step_anywhere_in_a_history_of_any_length(compare, at, runs):
    said = compare(nights(stepped(at, 1.15, runs)))
    assert said.code == 1 and f"since run {at} of {runs}" in said.out and "Nothing that the runs record" in said.out


def test_a_csv_is_a_history_too(compare):
    said = compare(nights(stepped(), {20: {"label": "new firmware"}}), suffix=".csv")
    assert said.code == 1 and "since run 20 of 30" in said.out and "label - new firmware" in words(said)


def test_two_steps_of_different_rows_are_told_apart(compare):
    slowdowns = [(1, 1, 1)] * 11 + [(1.2, 1, 1)] * 10 + [(1.2, 1, 1.1)] * 9
    said = compare(nights(slowdowns, {12: TREE, 22: {"versions": {"nccl": "2.29"}}}))
    first, second = said.out.split("1 row got")[1:]
    assert "at run 12" in first and "NCCL_ALGO" in first and "2.29" not in first
    assert "at run 22" in second and "2.29" in second and "NCCL_ALGO" not in second


def test_nights_that_are_slow_by_varying_amounts_do_not_become_the_baseline(compare):
    assert compare(nights([1, 1.01, 1.03, 1.26, 1.34, 1.37, 1.41, 1.36, 1.11, 1.2, 1.43], scatter=0.001)).code in (1, 5)


def test_a_drift_adds_up_though_no_night_is_past_the_tolerance(compare):
    assert compare(nights([1.005**night for night in range(30)])).code == 1


@pytest.mark.parametrize(
    "slowdowns",
    [
        [1] * 15 + [1.5] + [1] * 14,
        [1] * 15 + [0.7] + [1] * 14,
        [1] * 10 + [1.2] * 10 + [1] * 10,
        stepped(by=0.8),
        stepped(by=1.03),
    ],
    ids=["one slow night", "one fast night", "repaired", "faster", "within the tolerance"],
)
def test_what_is_no_regression(compare, slowdowns):
    assert compare(nights(slowdowns)).code == 0


def test_a_gain_that_was_lost_again_is_a_regression(compare):
    assert "since run 21 of 30" in compare(nights([1.2] * 10 + [1] * 10 + [1.2] * 10)).out


def test_wide_scatter_does_not_pass_a_far_slower_run(compare):
    assert {compare(nights(stepped(30, 2.5), scatter=0.15, seed=seed)).code for seed in range(4)} <= {1, 5}


def test_a_variable_of_one_host_is_named_with_that_host(compare):
    runs = nights(stepped())
    odd = (HostInfo(name="a"), HostInfo(name="b", tuning={"NCCL_IB_DISABLE": "1"}))
    runs[19:] = [[replace(first, hosts=odd), *rest] for first, *rest in runs[19:]]
    assert "NCCL_IB_DISABLE unset unset (1 on b)" in words(compare(runs))


def test_a_step_behind_a_broken_run_is_still_found(compare):
    runs = nights(stepped(), {20: TREE})
    runs[18] = runs[18][:1]
    said = compare(runs)
    assert said.code == 1 and ": night20" in said.out and "NCCL_ALGO" in said.out


def test_a_latest_run_that_is_broken_wrong_or_short_never_passes(compare):
    *earlier, (first, *rows, outcome) = nights([1] * 15)
    fewer = [replace(first, rows_planned=2), *rows[:2], replace(outcome, rows=2)]
    wrong = [first, *rows[:2], replace(rows[2], status="wrong"), outcome]
    assert [compare([*earlier, last]).code for last in ([first], [first, *rows], fewer, wrong)] == [1, 1, 1, 4]


def test_a_first_run_decides_nothing(compare):
    links = run(LinkRow(src_rank=0, dst_rank=1, bw_GBps=45.0), command="links", started="2026-04-01T00:00:00+00:00")
    for runs in (nights([1]), [*nights([1] * 3), links]):
        said = compare(runs)
        assert said.code == 5 and "append another run" in said.out


def test_since_accepts_a_step_and_new_run_looks_back(compare):
    runs = nights(stepped())
    codes = [compare(runs, "--since", since).code for since in ("night20", "2026-03-20", "2026-03-10")]
    assert codes == [0, 0, 1] and "--since night20" in compare(runs).out
    assert [compare(runs, "--new-run", last).code for last in ("night19", "night20")] == [0, 1]
    for since in ("night99", "2027-01-01", "2026-13-45"):
        said = compare(runs, "--since", since)
        assert said.code == 2 and since in said.err


def test_labels_select_runs(compare, tmp_path):
    runs = nights([1, 2] * 6, {number: {"label": "tcp" if number % 2 == 0 else "ib"} for number in range(1, 13)})
    assert [compare(runs, "--label", label).code for label in ("ib", "tcp")] == [0, 0]
    assert [compare(runs, "--base-label", a, "--new-label", b).code for a, b in (("ib", "tcp"), ("tcp", "ib"))] == [
        1,
        0,
    ]
    said = compare(runs, "--label", "tpc")
    assert said.code == 2 and "'tpc' is the label of no run" in said.err and "tcp" in said.err
    shown = cli("report", tmp_path / "history.jsonl", "--label", "ib").out
    assert "night11" in shown and "night12" not in shown


@pytest.mark.parametrize("width", [80, 120])
def test_a_regression_fits_the_terminal_with_a_line_for_each_row(compare, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    lines = compare(nights(stepped(), {20: TREE})).out.splitlines()
    assert max(map(len, lines)) <= width and ("busBW" in lines[1]) == (width == 120)
    assert all(line.endswith("REGRESSION since run 20") for line in lines[3:6])
    finding = lines.index("3 rows are slower than before")
    assert [line[:11] for line in lines[finding + 1 : finding + 3]] == ["  evidence:", "  to do:   "]
    assert lines[-1].startswith("REGRESSED: ") and lines[-1].endswith("held to earlier runs within 5% or noise; exit 1")
