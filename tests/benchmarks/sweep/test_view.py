"""The sweep's table fits the terminal, and keeps the columns that matter for the run."""

from itertools import product

import pytest

from ccbench.benchmarks.sweep.view import SweepTable
from ccbench.settings.implementations import names_of
from tests.support.stored_runs import row, run

LONG_NAMES = [f"kernels/a_fused_all_reduce_with_a_long_name_v{version}.py" for version in (1, 2)]
WIDEST = {"size": 2**34, "iters": 20480, "library_us": 9.123, "worst_us": 1234567.0, "spread_pct": 123.4, "nhosts": 512}
WIDEST |= {"efficiency_pct": 100.0, "algorithm": "COLLNET_DIRECT", "protocol": "SIMPLE", "channels": 32}
UNMEASURED = dict.fromkeys(["time_us", "p99_us", "spread_pct", "algbw_GBps", "busbw_GBps"])


@pytest.fixture
def shown(monkeypatch, capsys):
    def lines(columns, settings, **fields):
        monkeypatch.setenv("COLUMNS", str(columns))
        group = "switch:12" if "split" in settings else "all"
        rows = []
        for impl in names_of(settings.get("impl", ())) or [""]:
            rows.append(row(impl=impl, group=group, **WIDEST))
            rows.append(row(impl=impl, group=group, status="unsupported", reason="it is too small", **UNMEASURED))
        view = SweepTable()
        for record in run(*rows, settings=settings, **fields):
            view(record)
        return capsys.readouterr().out.splitlines()

    return lines


def headings(lines):
    return next(line for line in lines if "size(B)" in line).split()


@pytest.mark.parametrize("columns", [80, 120])
def test_no_row_is_folded_whatever_the_flags(shown, columns):
    modes = [{}, {"impl": LONG_NAMES}, {"explain": True}]
    groups = [{}, {"split": "switch"}, {"scale": [2, "all"]}]
    for mode, group, measure, placement in product(modes, groups, ["bw", "latency"], [None, "both"]):
        if "impl" in mode and "scale" in group:  # these exclude each other
            continue
        lines = shown(columns, mode | group | {"measure": measure, "placement": placement})
        assert max(map(len, lines)) <= columns
        table = [line.split() for line in lines if line.endswith((" ok", "unsupported"))]
        assert {len(cells) for cells in table} == {len(headings(lines))}, "\n".join(lines)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, "library(us) algBW(GB/s) busBW(GB/s)"),
        ({"measure": "latency"}, "library(us) p99(us)"),
        ({"split": "switch"}, "group library(us) busBW(GB/s)"),
        ({"scale": [2, "all"]}, "hosts library(us) busBW(GB/s) efficiency"),
        ({"explain": True}, "busBW(GB/s) algorithm protocol channels"),
        ({"impl": LONG_NAMES}, "impl library(us) busBW(GB/s)"),
    ],
)
def test_what_was_asked_for_stays_at_80_columns(shown, settings, kept):
    assert {"size(B)", "time(us)", "status", *kept.split()} <= set(headings(shown(80, settings)))


def test_long_names_stay_apart_when_they_are_abbreviated(shown):
    lines = shown(80, {"impl": LONG_NAMES})
    assert [line.split()[0] for line in lines if line.endswith(" ok")] == ["a_fused_all_re~1", "a_fused_all_re~2"]
    assert "# a_fused_all_re~2 stands for a_fused_all_reduce_with_a_long_name_v2" in lines
    assert not any("~" in line for line in shown(120, {"impl": LONG_NAMES}))


def test_a_soak_says_which_figures_are_of_its_first_pass(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    view = SweepTable()
    passes = [row(time_us=time_us, cycle=cycle) for cycle, time_us in enumerate([3000.0, 1000.0, 2000.0])]
    for record in run(*passes, settings={"duration": 3}):
        view(record)
    first, every = capsys.readouterr().out.split("in the first pass")[1].split("in all passes")
    assert "smallest latency: 3000 us" in first
    _, _, passes, *times_us = every.splitlines()[2].split()
    assert (passes, list(map(float, times_us))) == ("3", pytest.approx([3000, 2000, 1000], rel=2e-3))
