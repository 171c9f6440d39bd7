"""`ccbench report` and the fit."""

import json
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.sweep.fit import fit
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.core.errors import Finding
from ccbench.core.statement import Statement
from ccbench.read import read_results
from ccbench.results import csv_format
from ccbench.results.records import CheckRow
from ccbench.results.stored import StoredRun
from tests.support import nccl_logs as nccl
from tests.support.pages import TimedFabric, cluster
from tests.support.stored_runs import cli, row, run, save

EVIL = "=<img src=x onerror=\"document.title='owned'\"></text></svg>$\\frac{$|`\x1b[2J"
SIZES = [4**power for power in range(2, 16)]


def sweep(GBps=100, **fields):
    return [row(size * 1.875 / (20 + size / GBps / 1e3) / 1e3, size, **fields) for size in SIZES]


@given(st.floats(1, 1000), st.floats(0.1, 500))
def test_the_fit_finds_the_model_that_made_the_times(latency_us, GBps):
    model = fit([(size, latency_us + size / GBps / 1e3) for size in SIZES])
    assert (model.latency_us, model.algbw_GBps) == pytest.approx((latency_us, GBps))
    assert model.half_size_bytes / model.time_us(model.half_size_bytes) / 1e3 == pytest.approx(GBps / 2)


@pytest.mark.parametrize(
    "points", [[(8, 1.0), (2**30, 9.0)], [(8, 20.1), (16, 20.0), (32, 20.2)], [(1, 3.0), (2, 2.0), (3, 1.0)]]
)
def test_no_fit_is_made_up_from_sizes_that_do_not_show_one(points):
    assert fit(points) is None


def test_the_table_has_the_rows_and_the_fit(tmp_path):
    said = cli("report", save(tmp_path / "a.jsonl", run(*sweep())))
    assert said.code == 0 and said.out.startswith("MEASURED: 14 rows")
    assert re.search(r"1G +10757\.42 .* 187\.15 +0 +ok", said.out) and re.search(
        r"20\.00 +100\.00 +1\.907 MiB +0% +187\.15 +1\.9 MiB", said.out
    )


PASSED, FAILED = CheckRow(check="c"), CheckRow(check="c", status="slow")


@pytest.mark.parametrize(
    ("runs", "word"),
    [
        ([run(PASSED)], "PASS"),
        ([run(row())], "MEASURED"),
        ([run(PASSED, FAILED)], "FAIL"),
        ([run(FAILED), run(PASSED)], "PASS"),
        ([run(FAILED), run(PASSED, hosts="cc")], "FAIL"),
        ([run(PASSED, end=None)], "INCOMPLETE"),
        ([run(PASSED), run(row(status="wrong"))], "WRONG DATA"),
        ([run(PASSED, Finding(topic="x", text="y", exit_code=1))], "FAIL"),
    ],
)
def test_the_verdict_comes_first_and_is_never_better_than_any_run_in_force(tmp_path, runs, word):
    assert cli("report", save(tmp_path / "a.jsonl", *runs)).out.startswith(f"{word}: ")


def test_a_long_table_keeps_its_bad_rows(tmp_path):
    rows = [row(size=size) for size in range(1, 4100)] + [row(status="wrong", reason="the needle")]
    out = cli("report", save(tmp_path / "a.jsonl", run(*rows))).out
    assert "the needle" in out and "100 more rows are not shown" in out


def test_csv_converts_a_log_and_appends(tmp_path):
    (log := tmp_path / "=peer.log").write_text("\n".join(nccl.log()))
    ours, out = save(tmp_path / "a.jsonl", run(row())), tmp_path / "out.csv"
    assert [cli("report", source, "--csv", out).code for source in (log, ours, out)] == [0, 0, 2]
    first, second = read_results(out)
    assert first.complete and second.complete and ",'=peer.log," in out.read_text()
    assert [(r.placement, r.time_us) for r in first.rows] == [
        (r.placement, r.time_us) for r in read_results(log)[0].rows
    ]


@given(
    st.lists(st.tuples(st.none() | st.floats(-1e12, 1e12), st.text("a%,\"=' \n", max_size=3)), min_size=1, max_size=4)
)
def test_converting_writes_what_a_run_would(cells):
    rows = tuple(row(size=at + 1, time_us=figure or None, reason=text) for at, (figure, text) in enumerate(cells))
    first, names = run(*rows)[0], csv_format.columns(SweepRow)
    converted = "".join(csv_format.csv_lines(StoredRun(run=first, rows=rows), SweepRow, names, ","))
    assert converted == "".join(csv_format.csv_row(first, row, names) for row in rows)


def test_a_csv_holds_one_kind_of_row(tmp_path):
    mixed = save(tmp_path / "a.jsonl", run(row()), run(LinkRow(src_rank=0, dst_rank=1), command="links"))
    assert "--rows" in cli("report", mixed, "--csv", tmp_path / "out.csv").err
    assert cli("report", mixed, "--csv", tmp_path / "out.csv", "--rows", "links").code == 0
    assert read_results(tmp_path / "out.csv")[0].run.command == "links"


def test_a_forgotten_file_name_costs_no_results(tmp_path):
    first, second = (save(tmp_path / name, run(row())) for name in ("a.jsonl", "b.jsonl"))
    assert cli("report", "--html", first, second).code == 2 and read_results(first)[0].complete


def test_names_stay_text_in_markdown_and_on_a_terminal(tmp_path):
    results = save(tmp_path / "a.jsonl", run(row(), label=EVIL))
    markdown = cli("report", results, "--markdown").out
    assert "\\<img" in markdown and "\\|\\`" in markdown and not re.search(r"(?<!\\)[<`]", markdown)
    assert "\x1b" not in markdown + cli("report", results).out


def test_reading_needs_neither_torch_nor_a_plotting_library(tmp_path):
    results = save(tmp_path / "a.jsonl", run(row()))
    (suite := tmp_path / "s.yaml").write_text("checks: [{size: 1G}]")
    commands = [
        ["report", results],
        ["compare", results, save(tmp_path / "b.jsonl", run(row()))],
        ["accept", suite, "--results", results],
    ]
    script = (
        "import sys; sys.modules.update(torch=None, matplotlib=None, numpy=None);"
        "from ccbench.cli.main import dispatch;"
        f"sys.exit(max(map(dispatch, {json.dumps(commands, default=str)})))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_a_collapse_is_pointed_out_and_not_fitted(tmp_path):
    sizes = [2**power for power in range(16, 33)]
    rows = [
        row(size=s, time_us=(t := 70_000.0 if 2**21 <= s <= 2**23 else 100 + s / 96e3), busbw_GBps=s / t / 1e3)
        for s in sizes
    ]
    out = cli("report", save(tmp_path / "a.csv", run(*rows))).out
    assert "dip in all_reduce" in out and "all ok" not in out and "Fit:" not in out


def test_an_osu_log_without_its_rank_count_has_a_row_for_each_size(tmp_path):
    title = "# OSU MPI All-to-All Personalized Exchange Latency Test v7.5\n# Size       Avg Latency(us)\n"
    (tmp_path / "osu.log").write_text(f"{title}1   11.25\n1024   33.50\n65536   99.75\n")
    out = cli("report", tmp_path / "osu.log").out
    assert all(time in out for time in ("11.25", "33.50", "99.75"))


SLOW = Finding.of("slow_host", Statement("b is slow", "12 GB/s, where a reaches 48"), hosts=("b",), exit_code=1)


def test_a_finding_is_three_lines_and_is_said_once(tmp_path):
    out = cli("report", save(tmp_path / "a.jsonl", run(row(), SLOW))).out
    assert out.startswith("FAIL: b is slow\n  evidence: 12 GB/s, where a reaches 48\n  to do:    exclude")
    assert out.count("b is slow") == 1 and out.splitlines()[-1] == "FAIL: 1 host blamed; held to no speed limit"


@pytest.mark.parametrize("width", [80, 120])
def test_the_text_fits_the_terminal_and_the_files_do_not_depend_on_it(tmp_path, monkeypatch, width):
    wrong = row(size=2**31, status="wrong", wrong=3, reason=20 * "a long reason ")
    results = save(tmp_path / "a.jsonl", run(*sweep(), wrong, SLOW), cluster(tmp_path, TimedFabric(4).host(2, 0.25)))

    def files():
        written = [cli("report", results, *flags).out for flags in (["--markdown"], ["--html", "-"])]
        return [re.sub("Made by ccbench.*", "", text) for text in written]

    monkeypatch.setenv("COLUMNS", "1000")
    wide = files()
    monkeypatch.setenv("COLUMNS", str(width))
    out = cli("report", results).out
    assert max(map(len, out.splitlines())) <= width and re.search(r"2G +10066\.33 .* 3 +wrong", out)
    assert files() == wide
