"""The drop-ins on one NVIDIA GPU."""

import re

import pytest

from tests.support.harness import FILES
from tests.support.nccl_layout import figures, what_ran

pytestmark = pytest.mark.gpu
TYPES = "int8 uint8 int32 uint32 int64 uint64 half float double bfloat16 f8e4m3 f8e5m2"


def test_every_type_from_0_bytes_on_nccl_direct_in_a_graph(job):
    result = job(["reduce_scatter_perf", "-b", 8, "-e", "2M", "-f", 512, "-d", "all", "-n", 2, "-G", 2, *FILES], 1)
    assert result.code == 0, result
    assert {(row["backend"], row["status"]) for row in result.rows} == {("nccl-direct", "ok")}
    lines = [line.split() for line in what_ran(result.out)]
    assert [(line[2], line[0]) for line in lines] == [
        (t, size) for t in TYPES.split() for size in ("0", "4096", "2097152")
    ]
    assert "has only the" not in result.out and re.search(r"device  0 \[\w{4}:\w\w:\w\w\] NVIDIA", result.out)


def test_two_ranks_from_0_bytes_pass_no_limit_on_a_shared_device(job):
    env = {"NCCL_TESTS_DEVICE": "0", "NCCL_TESTS_MIN_BW": "0.000001"}
    result = job(["alltoallv_perf", "-b", 8, "-e", "32K", "-f", 64, "-n", 2, "--share-device", *FILES], 2, env=env)
    assert result.code == 1 and "pass no speed limit" in result.out, result
    assert [(cells[3], cells[7]) for cells in figures(result.out)] == [("0", "N/A")] * 3


@pytest.mark.without_mps
def test_a_device_that_is_not_there(job):
    result = job(["all_reduce_perf"], 1, env={"NCCL_TESTS_DEVICE": "64"})
    assert result.code == 2 and "device 64" in result.err, result


def test_hccl_demo_with_an_idle_rank(job):
    flags = ["--test", "send_recv", "--ranks_list", "0,1", "--size", "64k", "--loop", 2, "--share-device"]
    result = job(["hccl_demo", *flags, *FILES], 3)
    assert result.code == 0 and (result.rows[0]["backend"], result.rows[0]["status"]) == ("nccl", "ok"), result
    assert re.findall(r"\[BENCHMARK\] (hccl\w+)", result.out) == ["hcclSendRecv_rank_1"]
