"""`accept --without-blamed` on real NCCL ranks that share one GPU."""

import pytest

from tests.support.harness import FILES
from tests.support.scans import HOSTS

pytestmark = pytest.mark.gpu
SUITE = "checks: [{name: scan, links: {size: 1M, iters: 2}}]"


@pytest.mark.parametrize("backend", ["nccl", "nccl-direct"])
def test_the_rest_carry_right_data_without_the_host_of_rank_0(job, tmp_path, backend):
    (tmp_path / "suite.yaml").write_text(SUITE)
    arguments = ["accept", "suite.yaml", "--without-blamed", "--share-device", "--backend", backend, *FILES]
    result = job(arguments, 4, inject="links_faults:corrupt:0", hosts=HOSTS, timeout=40)
    assert result.code == 4 and not result.left, result
    again = [row for row in result.records("link") if row["stage"] == "scan (without the blamed hosts)"]
    assert {(row["src_host"], row["status"], row["wrong"]) for row in again} == {(host, "ok", 0) for host in "bcd"}
    assert result.rows[-1]["reason"].startswith("ranks shared a device"), "which is all that fails it now"
