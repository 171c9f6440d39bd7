"""`ccbench moe` on ranks that share one GPU."""

from importlib.util import find_spec

import pytest

from tests.support.harness import FILES, ROOT

pytestmark = pytest.mark.gpu
PLAIN = ROOT / "examples/plain_moe.py"
QUICK = ["moe", "-n", 3, "-w", 1, "--share-device", *FILES]


def statuses(result):
    return {(row["impl"], row["status"]) for row in result.rows}


def test_all_that_ship_and_a_file_have_right_data(job, real_times):
    shape = ["--tokens", "3,128", "-d", "bf16,fp8", "--routing", "zipf:1", "--expert-groups", 8, "--top-groups", 4]
    result = job([*QUICK, "--impl", f"all_to_all,nccl-direct,deep_ep,{PLAIN}", *shape], 4)
    deep_ep = "ok" if find_spec("deep_ep") else "unsupported"
    right = {(name, "ok") for name in ("all_to_all", "nccl-direct", PLAIN.stem)}
    assert result.code == 0 and statuses(result) == right | {("deep_ep", deep_ep)}, result


def test_nccl_direct_reuses_a_layout_as_the_job_s_own_backend(job, real_times):
    result = job([*QUICK, "--backend", "nccl-direct", "--tokens", 128, "-d", "fp8", "--cached-layout"])
    assert result.code == 0 and statuses(result) == {("all_to_all", "ok")}, result
    assert all(0 < float(row["wire_GBps"]) < float(row["logical_GBps"]) < 3000 for row in result.rows), result


def test_one_bit_in_one_timed_call_is_wrong_data(job, real_times):
    result = job([*QUICK, "--tokens", 128], inject="moe_faults:flip_bit:1:dispatch:2")
    assert result.code == 4 and [row["wrong"] for row in result.rows] == ["1", "0"], result
