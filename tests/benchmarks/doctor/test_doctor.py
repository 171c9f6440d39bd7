"""`ccbench doctor` as real ranks: its files, its launchers, and its check in a suite."""

import shutil

import pytest

from tests.support.harness import CCBENCH, FILES, MPIRUN, TORCHRUN
from tests.support.host_trees import INFINIBAND, port, small_host, write
from tests.support.scans import excluded

HOSTS = ["a", "b", "c"]
TREES = {"hosts": HOSTS, "inject": "host_trees:read_own_tree"}
SAID = "port_rate of mlx5_1:1 is 200 Gb/s, expected 400 Gb/s"


@pytest.fixture(autouse=True)
def trees(tmp_path):
    for host in HOSTS:
        write(small_host(tmp_path / host), {"proc/self/status": "CapEff:\t4000"})
    write(tmp_path / "b", {port("mlx5_1", "rate"): "200 Gb/sec (2X NDR)"})


def test_the_command_a_suite_and_the_files_give_one_verdict(job, ccbench, tmp_path):
    live = job(["doctor", "--exclude-file", "bad", *FILES], 3, **TREES)
    assert (live.code, excluded(live)) == (1, "b\n") and f"b has a slow port\n  evidence: {SAID}\n" in live.out, live
    assert list(live.rows[0])[:4] == ["host", "check", "value", "expected"]
    assert "not checked on any host: pcie_width of mlx5_0, mlx5_1" in live.out
    (tmp_path / "suite.yaml").write_text("checks: [{name: quick, test: barrier, iters: 2}, {name: hosts, doctor: {}}]")
    suite = job(["accept", "suite.yaml", "--jsonl", "suite.jsonl"], 3, **TREES)
    assert "PASS  quick" in suite.out, suite
    (tmp_path / "only.yaml").write_text("checks: [{name: hosts, doctor: {}}]")
    stored = [ccbench("accept", "only.yaml", "--results", name) for name in ("rows.csv", "run.jsonl", "suite.jsonl")]
    for result in (suite, *stored):
        assert result.code == 1 and SAID in result.out and "--exclude=b" in result.out, result
    page = ccbench("report", "rows.csv")
    assert page.out.startswith("FAIL") and SAID in page.out, page


def test_what_a_run_ignored_a_suite_still_judges(job, ccbench, tmp_path):
    write(tmp_path / "c", {f"{INFINIBAND}/mlx5_0/fw_ver": "1.0"})
    live = job(["doctor", "--ignore", "port_rate,firmware", "--exclude-file", "bad", *FILES], 3, **TREES)
    assert (live.code, excluded(live)) == (0, "") and f"ignored on b: {SAID}" in live.out, live
    (tmp_path / "suite.yaml").write_text("checks: [{doctor: {ignore: port_rate}}]")
    stored = ccbench("accept", "suite.yaml", "--results", "rows.csv", "--exclude-file", "bad")
    assert (stored.code, excluded(stored)) == (1, "c\n"), stored


def test_it_needs_no_library_and_no_device(ccbench, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    result = ccbench("doctor", "--backend", "nccl", *FILES, env={"NCCL_SOCKET_IFNAME": "nothing"})
    statuses = {row["status"] for row in result.rows}  # they depend on the machine that runs the test
    expected = 1 if "failed" in statuses else 5 if "inconclusive" in statuses else 0
    assert result.code == expected and "kernel" in {row["check"] for row in result.rows}, result
    assert "1 rank on 1 host" in result.out


@pytest.mark.parametrize("launcher", [pytest.param([*TORCHRUN, 2, "--no-python"], marks=pytest.mark.lab), [*MPIRUN, 2]])
def test_under_a_launcher(command, launcher):
    if not shutil.which(launcher[0]):
        pytest.skip(f"needs {launcher[0]}")
    result = command([*launcher, *CCBENCH, "doctor", "--device", "cpu", *FILES])
    assert [row["job_ranks"] for row in result.rows if row["check"] == "kernel"] == ["2"], result
