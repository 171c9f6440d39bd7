"""The path, --explain and `require:` against what real NCCL ranks log."""

import re

import pytest

from tests.support.harness import FILES
from tests.support.sweeps import QUICK

pytestmark = pytest.mark.gpu
SHARING = ["--share-device", "--nranks", 2]


@pytest.mark.parametrize(("backend", "protocol"), [("nccl-direct", "LL"), ("nccl-direct", "Simple"), ("nccl", "LL")])
def test_the_path_and_the_choices_agree_with_the_log_of_the_timed_calls(ccbench, tmp_path, backend, protocol):
    env = {"NCCL_PROTO": protocol, "NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "TUNING", "NCCL_DEBUG_FILE": "nccl.%p"}
    result = ccbench("--size", "1K,256K", "--explain", "--backend", backend, *SHARING, *QUICK, env=env)
    assert result.code == 0 and len(result.rows) == 2, result
    log = (tmp_path / f"nccl.{result.records('run')[0]['ranks'][0]['pid']}").read_text()
    for row in result.rows:
        calls = re.findall(rf"AllReduce: {row['size_bytes']} Bytes -> Algo (\w+) proto (\w+) .*(\d+)\.\.(\d+)}}", log)
        logged = {(algorithm, proto, str(int(last) - int(first) + 1)) for algorithm, proto, first, last in calls}
        assert logged == {(row["algorithm"], row["protocol"], row["channels"])} and row["protocol"] == protocol.upper()
        assert (row["network"], row["gpudirect"], row["nvls"]) == ("Socket", "no", "no")
    assert "via NET/Socket/0" in log and "GDRDMA" not in log and " 0 nvls channels" in log
    assert "path: network Socket; NICs lo; GPUDirect off; no NVLS" in result.out


def test_sockets_do_not_pass_for_ib(ccbench, tmp_path):
    checks = (f"  - {{size: 1K, iters: 2, require: {{network: {network}}}}}\n" for network in ("IB", "Socket"))
    (tmp_path / "suite.yaml").write_text("backend: nccl-direct\nchecks:\n" + "".join(checks))
    result = ccbench("accept", "suite.yaml", *SHARING, *FILES)
    assert result.code == 1 and [row["status"] for row in result.rows] == ["failed", "ok"], result
    assert "NCCL INFO" not in result.err + result.out


def test_a_timed_call_logs_nothing(ccbench, tmp_path):
    lines = []
    for iterations in (2, 40):
        flags = ["-b", "1K", "-e", "1K", "-n", iterations, "-g", 2, "--share-device", "--log-dir", iterations]
        assert ccbench("all_reduce_perf", *flags, env={"NCCL_DEBUG_SUBSYS": "ALL"}).code == 0
        lines.append((tmp_path / f"{iterations}/rank0.log").read_text().count("NCCL INFO"))
    assert lines[0] == lines[1] > 0


@pytest.mark.without_mps
def test_nccl_s_warning_is_passed_on_with_its_fix(ccbench):
    result = ccbench("--size", "1K", "--backend", "nccl-direct", *SHARING, *QUICK, inject="path_faults:share_a_host")
    assert result.code == 3 and "NCCL WARN Duplicate GPU" in result.err and "chose the same GPU" in result.err, result
