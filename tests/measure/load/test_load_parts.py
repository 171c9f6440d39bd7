"""The load's operands, its columns, and their way through stored runs."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ccbench.accept import suite as suites
from ccbench.benchmarks.links import BENCHMARK as LINKS
from ccbench.benchmarks.links.row import LinkRow
from ccbench.hardware.nvml import SensorReading
from ccbench.job import bounded_run
from ccbench.measure.load.monitor import Monitor
from ccbench.measure.load.operands import MOST_DEPTH, FirstProduct, GemmShape, operands
from ccbench.measure.load.thread import Reading
from ccbench.measure.load.timeline import MOST_LINES, LoadSummary
from ccbench.results.compute_column import ComputeFault, format_faults
from ccbench.results.records import Outcome, RankInfo, Run
from ccbench.results.stored import StoredRun
from ccbench.verdict.compute import wrong_compute
from tests.support.harness import ROOT
from tests.support.stored_runs import G, cli, row, run, save

EXACT = FirstProduct(0, 0)
RANKS = [RankInfo(rank=rank, host=host, device_name="NVIDIA H100") for rank, host in enumerate("ab")]
FLIPPED_ON_B = format_faults([ComputeFault("b", 9, 5000, 1, 0, 7, 15, 15, "H100")])


def test_the_product_is_exact_in_bfloat16_in_any_order():
    left, right, product = operands(GemmShape(48, MOST_DEPTH))
    terms = left[:, :, None].astype(np.int64) * right[:, None, :]
    assert (terms.sum(0) == product).all() and product.all()
    assert max(terms.clip(min=0).sum(0).max(), -terms.clip(max=0).sum(0).min()) < 2**24
    a, b = (torch.from_numpy(own).to(torch.bfloat16) for own in (left, right))
    assert FirstProduct.of((a.T @ b).float().numpy(), product).wrong == 0
    for operand in (a, b):  # every bit of the mantissa toggles, and so does the sign
        assert all(0.1 < (operand.view(torch.int16) >> bit & 1).float().mean() < 0.9 for bit in (*range(1, 7), 15))
        assert (operand.view(torch.int16) & 1).any()


def test_a_multiplier_that_is_always_wrong_does_not_cancel_its_own_error():
    left, right, product = operands(GemmShape(48, MOST_DEPTH))
    terms = left[:, :, None].astype(np.int64) * right[:, None, :]
    terms[3::16] = np.sign(terms[3::16]) * (abs(terms[3::16]) | 1)  # a stuck bit in one lane of sixteen
    assert (terms.sum(0) != product).mean() > 0.9


def test_rates_sensors_and_throttling_over_a_long_soak():
    def readings(second):
        """From the first hour on, rank 1 is hot and does half as much."""
        hot_s = max(0, second - 3600)
        sensors = SensorReading(1400, 0x44 if hot_s else 0x04, 690, 88 if hot_s else 70)
        cool = Reading(second, 1000 * second, 0, EXACT, SensorReading(1700, 0x04, 700, 65))
        return [cool, Reading(second, 1000 * second - 500 * hot_s, 0, EXACT, sensors)]

    monitor, summary = Monitor(RANKS, 6 * 10**11, readings(0)), LoadSummary()
    for second in range(10, 8000, 10):
        monitor.hear(readings(second))
        summary.see(row(400 if second <= 3600 else 300, **monitor.columns(False) | {"load_elapsed_s": second}))
    _, first, *_, last = lines = [finding.text for finding in summary.conclude(None)]
    assert len(lines) == 1 + MOST_LINES
    assert first.endswith("rank 0), 400.0 GB/s, 695 W, 70 C; throttled by power_cap")
    assert last == (
        "load 1:59:28: 450.0 TFLOP/s (lowest 300.0, rank 1), 300.0 GB/s, 695 W, 88 C; "
        "throttled by hw_thermal, power_cap"
    )


def test_a_long_soak_keeps_every_wrong_device_in_few_rows(monkeypatch):
    monkeypatch.setattr(bounded_run, "MOST_REPEATS", 2)
    ranks = [*RANKS, replace(RANKS[0], rank=2, host="c")]
    monitor, kept = Monitor(ranks, 1, [Reading(0, 0, 0, EXACT, None)] * 3), bounded_run.BoundedRun(False)
    for at in range(1, 2000):
        monitor.hear([Reading(at, 9 * at, changed, EXACT, None) for changed in (0, at, int(at > 1500))])
        kept.add(row(load="gemm", cycle=at, **monitor.columns(False)))
    rows = kept.stored(Run(run_id="soak", command="run"), Outcome(exit_code=0, text="", complete=True)).measurements
    assert len(rows) < 20 and [symptom.blamed for symptom in wrong_compute(rows)] == [("b",), ("c",)]


@pytest.mark.parametrize(
    ("checksums", "blamed"), [([1, 1, 1, 2], ["d"]), ([1, 1, 2, 2], []), ([1, 2, 3], []), ([1, 2], [])]
)
def test_where_no_device_is_exact_only_a_majority_blames(checksums, blamed):
    peers = len(checksums) - 1
    faults = [ComputeFault("abcd"[rank], rank, 50, 0, 3, own, peers, 0, "X") for rank, own in enumerate(checksums)]
    symptoms = list(wrong_compute([row(wrong_compute=format_faults(faults))]))
    assert [host for symptom in symptoms for host in symptom.blamed] == blamed
    assert {symptom.exit_code for symptom in symptoms} == {4}


def test_a_damaged_cell_is_no_pass():
    (symptom,) = wrong_compute([row(wrong_compute=FLIPPED_ON_B[:20])])
    assert (symptom.exit_code, symptom.blamed) == (4, ())


def accept(tmp_path, check, *runs):
    (suite := tmp_path / "suite.yaml").write_text(f"checks: [{{{check}}}]")
    said = cli("accept", suite, "--results", save(tmp_path / "runs.csv", *runs), "--exclude-file", tmp_path / "bad")
    return said.code, (tmp_path / "bad").read_text()


@pytest.mark.parametrize(("check", "load", "code"), [("gemm", "gemm", 0), ("gemm", "", 1), ("", "gemm", 1)])
def test_a_check_takes_only_rows_of_its_load(tmp_path, check, load, code):
    assert accept(tmp_path, "size: 1G" + (f", load: {check}" if check else ""), run(row(load=load))) == (code, "")


@pytest.mark.parametrize("check", ["size: 1G, load: gemm", "size: 1G"])
def test_no_choice_of_rows_and_no_later_run_hides_a_wrong_gemm(tmp_path, check):
    bad = run(row(load="gemm"), row(size=2 * G, load="gemm", wrong_compute=FLIPPED_ON_B))
    assert accept(tmp_path, check, bad, run(row(load="gemm")), run(row())) == (4, "b\n")


def test_runs_on_pairs_of_hosts_keep_their_wrong_gemm(tmp_path):
    runs = [run(row(hosts=",".join(pair), load="gemm"), hosts=pair) for pair in ("ac", "bc")]
    runs.append(run(row(load="gemm", wrong_compute=FLIPPED_ON_B)))
    said = cli("links", "--results", save(tmp_path / "runs.jsonl", *runs), "--exclude-file", tmp_path / "bad")
    assert (said.code, (tmp_path / "bad").read_text()) == (4, "b\n"), said


def test_compare_says_that_a_loaded_run_is_not_alike(tmp_path):
    files = [save(tmp_path / f"{name}.jsonl", run(row(load=load))) for name, load in (("cold", ""), ("hot", "gemm"))]
    assert "not alike: load " in cli("compare", *files).out


@pytest.mark.parametrize(("load", "topics"), [("", {"slow_everywhere", "high_latency"}), ("gemm", set())])
def test_under_load_a_scan_judges_neither_latency_nor_the_nominal_rate(load, topics):
    def scan(GBps_of):
        ends = [(src, dst) for src in range(4) for dst in range(4) if src != dst]
        same = {"size_bytes": G, "path": "rail", "nominal_GBps": 50.0, "nominal_of": "rdma", "wrong": 0, "load": load}
        rows = [
            LinkRow(
                **{"src_rank": src, "src_node": src, "src_host": "abcd"[src]},
                **{"dst_rank": dst, "dst_node": dst, "dst_host": "abcd"[dst]},
                **{"bw_GBps": GBps_of(src), "latency_us": 400.0 if 1 in (src, dst) else 20.0, **same},
            )
            for src, dst in ends
        ]
        return LINKS.assess_run(StoredRun(run=Run(run_id="", command="links"), rows=tuple(rows)))

    assert {fault.topic for fault in scan(lambda src: 20.0).faults} == topics
    assert "c" in scan(lambda src: 5.0 if src == 2 else 20.0).blamed


def test_the_shipped_suite_soaks_under_load():
    checks = suites.load(suites.find("burn-in")).checks
    assert [(check.plan.load, check.plan.options.duration) for check in checks] == [("gemm", 600), ("gemm", 1200)]


def test_an_unknown_load_is_refused():
    said = cli("run", "--load", "gem")
    assert said.code == 2 and "--load" in said.err and "did you mean gemm?" in said.err


def test_loaded_rows_are_not_appended_to_a_csv_that_would_lose_their_columns(tmp_path, ccbench):
    earlier = min((ROOT / "tests/released").glob("*/run.csv")).read_text()
    (old := tmp_path / "old.csv").write_text(earlier)
    converted = cli("report", save(tmp_path / "hot.jsonl", run(row(load="gemm"))), "--csv", old)
    for said in (converted, ccbench("--device", "cpu", "--load", "gemm", "--csv", old)):
        assert said.code == 2 and "lacks the columns load and wrong_compute" in said.err
    assert old.read_text() == earlier
