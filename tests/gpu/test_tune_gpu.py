"""`ccbench tune` on real NCCL ranks, which share one GPU."""

import pytest

from tests.support.harness import FILES

pytestmark = pytest.mark.gpu

SHARED = ["--backend", "nccl-direct", "--share-device", "--nranks", 2, "-n", 3, "-w", 0]


def test_it_finds_simple_proves_it_from_the_log_and_survives_what_nccl_cannot_do(ccbench, tmp_path):
    vary = ["--vary", 'NCCL_PROTO=[Simple, "^LL,LL128,Simple"]', "--export", "best.sh"]
    result = ccbench("tune", "--size", "2M", *SHARED, *vary, *FILES, env={"NCCL_PROTO": "LL", "NCCL_ALGO": "Ring"})
    assert result.code == 0, result
    current, simple, impossible = result.rows
    assert (current["protocol"], simple["protocol"], simple["algorithm"]) == ("LL", "SIMPLE", "RING"), result
    assert simple["best"] == "1" and impossible["status"] == "unsupported", result
    assert "export NCCL_PROTO=Simple\n" in (tmp_path / "best.sh").read_text()
