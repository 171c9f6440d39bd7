"""`ccbench report --prometheus` on made-up runs."""

from itertools import permutations

import pytest

from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.probes.row import ProbeRow
from ccbench.core.errors import Finding
from ccbench.report import prometheus
from ccbench.results.records import CheckRow
from tests.support.metrics import by_label, has_figures, samples, verdict
from tests.support.stored_runs import cli, row, run, save

BUS = "bus_bandwidth_bytes_per_second"


@pytest.fixture
def export(tmp_path):
    def export(*runs):
        said = cli("report", save(tmp_path / "runs.jsonl", *runs), "--prometheus", tmp_path / "night.prom")
        assert said.code == 0, said
        return tmp_path / "night.prom"

    return export


def test_figures_are_in_base_units(export):
    copy = ProbeRow(probe="copy", rank=0, host="a", value=2500.0, unit="GB/s", better="higher")
    gemm = ProbeRow(probe="gemm", rank=0, host="a", value=700.0, unit="TFLOP/s", better="higher")
    l2 = ProbeRow(probe="l2", rank=0, host="a", value=150.0, unit="ns", better="lower")
    file = export(run(row(400), copy, gemm, l2, started="2026-01-01T00:00:00+00:00"))
    assert by_label(file, BUS, "point") == {"1G": 400e9}
    assert by_label(file, "time_seconds", "kind") == pytest.approx({"sweep": row(400).time_us / 1e6, "probe": 150e-9})
    assert by_label(file, "bandwidth_bytes_per_second", "host") == {"a": 2.5e12}
    assert by_label(file, "operations_per_second", "series") == {"gemm": 7e14}
    assert by_label(file, "run_start_timestamp_seconds", "file") == {"night": 1767225600}


def test_a_soak_gives_its_median_and_its_worst_and_wrong_data_no_figure(export):
    file = export(run(*(row(speed) for speed in (400, 100, 390)), row(900, status="wrong")))
    assert by_label(file, BUS, "statistic") == {"median": 390e9, "worst": 100e9} and verdict(file) == "wrong_data"


def test_each_night_continues_the_same_series(export):
    def series(**fields):
        return [(sample.name, sample.labels) for sample in samples(export(run(row(), **fields)))]

    assert series(label="one", started="2026-01-01T00:00:00") == series(label="two", started="2026-01-02T00:00:00")


def test_links_grow_with_the_hosts_and_not_with_the_pairs(export):
    def link(src, dst):
        ends = {"src_rank": src, "dst_rank": dst, "src_host": f"n{src}", "dst_host": f"n{dst}"}
        return LinkRow(**ends, path="rail", size_bytes=2**20, bw_GBps=5.0 if (src, dst) == (3, 4) else 45.0)

    file = export(run(*(link(*pair) for pair in permutations(range(20), 2)), command="links"))
    assert len(samples(file, "ccbench_bandwidth_bytes_per_second")) == 2 * 20
    worst = by_label(file, "bandwidth_bytes_per_second", "host", statistic="worst")
    assert {host: value for host, value in worst.items() if value != 45e9} == {"n3": 5e9}


def test_figures_past_the_limit_are_counted(export, monkeypatch):
    monkeypatch.setattr(prometheus, "MOST_FIGURES", 10)
    file = export(run(*(row(size=8 * count) for count in range(1, 18))))
    assert file.read_text().count("\nccbench_time_seconds{") == 2 * 10
    assert 'ccbench_figures_left_out{file="night"} 7.0' in file.read_text()


def test_checks_and_blamed_hosts(export):
    name = 'a "quoted"\nname\\'
    file = export(
        run(CheckRow(check=name, margin_pct=12.0), CheckRow(check="x", status="slow", margin_pct=-30.0, hosts="b"))
    )
    assert verdict(file) == "fail" and by_label(file, "host_blamed", "host") == {"a": 0, "b": 1}
    assert list(by_label(file, "check_passed", "check").values()) == [1, 0]
    assert list(by_label(file, "check_margin_ratio", "check").values()) == [0.12, -0.3]
    assert verdict(export(run(CheckRow(check="x", status="inconclusive")))) == "inconclusive"


def test_a_run_replaces_only_those_on_its_own_hosts(export):
    bad = run(row(100), Finding(topic="slow_host", text="slow", hosts=("b",), exit_code=1))
    file = export(bad, run(row(400)))
    assert (verdict(file), by_label(file, BUS, "point")) == ("measured", {"1G": 400e9})
    file = export(bad, run(row(400, hosts="c,d"), hosts="cd"))
    assert verdict(file) == "fail" and by_label(file, "host_blamed", "host") == {"a": 0, "b": 1, "c": 0, "d": 0}


@pytest.mark.parametrize("hosts", ["ab", ""])
def test_a_latest_run_that_broke_leaves_no_good_value(export, hosts):
    file = export(run(row(), hosts="ab"), run(hosts=hosts, end=None))
    assert verdict(file) == "incomplete" and not has_figures(file) and not by_label(file, "host_blamed", "host")


def test_results_that_cannot_be_read_leave_no_good_value(export, tmp_path):
    file = export(run(row()))
    assert cli("report", tmp_path / "absent.jsonl", "--prometheus", file).code == 2
    assert verdict(file) == "incomplete" and not has_figures(file)


def test_another_programs_file_is_left_alone(tmp_path):
    (other := tmp_path / "apt.prom").write_text("apt_upgrades_pending 3\n")
    said = cli("report", save(tmp_path / "runs.jsonl", run(row())), "--prometheus", other)
    assert said.code == 2 and other.read_text() == "apt_upgrades_pending 3\n"
