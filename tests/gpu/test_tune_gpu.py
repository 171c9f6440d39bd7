"""`ccbench tune` on real NCCL ranks, which share one GPU."""

import pytest

from tests.support.harness import FILES

pytestmark = pytest.mark.gpu

SHARED = ["--backend", "nccl-direct", "--share-device", "--nranks", 2, "-n", 3, "-w", 0]


@pytest.mark.without_mps
def test_it_finds_simple_proves_it_from_the_log_and_survives_what_nccl_cannot_do(ccbench, tmp_path):
    vary = ["--vary", 'NCCL_PROTO=[Simple, "^LL,LL128,Simple"]', "--export", "best.sh", "--tuner-file", "tuner.csv"]
    result = ccbench("tune", "--size", "2M", *SHARED, *vary, *FILES, env={"NCCL_PROTO": "LL", "NCCL_ALGO": "Ring"})
    assert result.code == 0, result
    current, simple, impossible = result.rows
    assert (current["protocol"], simple["protocol"], simple["algorithm"]) == ("LL", "SIMPLE", "RING"), result
    assert simple["best"] == "1" and impossible["status"] == "unsupported", result
    assert "export NCCL_PROTO=Simple\n" in (tmp_path / "best.sh").read_text()
    lines = [line.split(",") for line in (tmp_path / "tuner.csv").read_text().splitlines() if line[0] != "#"]
    assert len({line[0] for line in lines}) == 5 and all(int(line[5]) > 0 for line in lines)
    tuned = next(line for line in lines if line[0] == "allreduce" and int(line[1]) <= 2**21 <= int(line[2]))
    assert tuned[3:6] == ["ring", "simple", simple["channels"]]


def test_the_default_search_starts_and_keeps_to_its_budget_on_a_workload(ccbench, tmp_path):
    (tmp_path / "step.yaml").write_text("nranks: 2\nstep:\n- {test: all_reduce, dtype: float, size: 64K}\n")
    result = ccbench("tune", "--workload", "step.yaml", *SHARED[:5], "--budget", 14, *FILES)
    assert result.code == 5 and result.records("outcome")[0]["elapsed_s"] < 18, result
    assert sum(row["status"] == "ok" for row in result.rows) > 1 and "is not proven" not in result.out, result


def test_ll_is_the_quicker_protocol_for_small_messages_over_p2p(ccbench, real_times, p2p):
    vary = ["--vary", "NCCL_PROTO=LL", "--budget", 40]
    result = ccbench("tune", "--size", "1K", *SHARED[:5], *vary, *FILES, env=p2p | {"NCCL_PROTO": "Simple"})
    assert result.code == 0 and [(row["protocol"], row["best"]) for row in result.rows][1] == ("LL", "1"), result
