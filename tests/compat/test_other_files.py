"""The results of rccl-tests and of Ascend's hccl_test, gzipped logs, and folders."""

import gzip
import json

import pytest

from ccbench.read import read_results
from tests.support.harness import SHARED
from tests.support.stored_runs import cli

HEADER = "numCycle,collective,ranks,rankspernode,gpusperrank,size,type,redop,inplace,time,algbw,busbw,#wrong"
CSV = [HEADER, '0,"AllGather",2,16,8,1,1048576,"half","none",1,50.0,20.97,19.66,"3"']
RESULT = {"numCycle": 0, "name": "AllGather", "nodes": 2, "ranks": 16, "ranksPerNode": 8, "gpusPerRank": 1}
RESULT |= {"size": 2**20, "type": "half", "redop": "none", "inPlace": 1, "time": 50, "algBw": 20.97, "busBw": 19.66}
HCCL_TEST = [
    "mpirun -n 4 ./bin/all_reduce_test -b 1M -e 1M -d fp16 -o max",
    "data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:",
    "1000000 | 100.00 | 9.31323 | success",
    "2000000 | 100.00 | 18.6265 | failed",
]


@pytest.mark.parametrize("lines", [CSV, ["[", json.dumps(RESULT | {"wrong": "3"}), "]"]])
def test_rccl_tests_results(read, lines):
    [row] = read(lines)[0].rows
    assert (row.test, row.nranks, row.dtype, row.placement, row.size_bytes) == ("all_gather", 16, "half", "in", 2**20)
    assert (row.backend, row.time_us, row.busbw_GBps, row.status, row.wrong) == ("rccl-tests", 50, 19.66, "wrong", 3)


@pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared/cases")
@pytest.mark.parametrize("name", ["rccl.csv", "rccl.json", "rccl-no-banner.log"])
def test_real_files_of_rccl_tests(name):
    row = read_results(SHARED / "cases" / name, test="all_reduce")[0].rows[0]
    assert (row.backend, row.test, row.size_bytes, row.nranks) == ("rccl-tests", "all_reduce", 2**30, 8)
    assert (row.time_us, row.busbw_GBps) == pytest.approx((4038.8, 465.25), rel=1e-5)


def test_hccl_test_s_bandwidth_is_worked_out_in_our_units(read):
    right, wrong = read(HCCL_TEST)[0].rows
    assert (right.test, right.dtype, right.op, right.nranks, right.status) == ("all_reduce", "half", "max", 4, "ok")
    assert (right.algbw_GBps, right.busbw_GBps, wrong.status) == (10, 15, "wrong")


def test_a_folder_holds_gzipped_logs_and_one_that_broke(tmp_path):
    (tmp_path / "a.log.gz").write_bytes(gzip.compress("\n".join(HCCL_TEST).encode()))
    (tmp_path / "b.log").write_text("Segmentation fault\n")
    whole, broken = read_results(tmp_path)
    assert len(whole.rows) == 2 and not broken.complete and broken.source.endswith("b.log")


def test_a_gzipped_file_that_is_cut_short_gets_one_line(tmp_path):
    (path := tmp_path / "a.log.gz").write_bytes(gzip.compress("\n".join(HCCL_TEST).encode())[:-20])
    said = cli("report", path)
    assert said.code == 2 and said.err.count("\n") == 1 and "a.log.gz" in said.err


def test_hccl_demo_s_older_flags(job):
    flags = ["--test", "broadcast", "--size", "1K", "--loop", 2, "--broadcast_root", 1, "--csv_path", "old.csv"]
    result = job(["hccl_demo", *flags, "--nranks", 2, "--backend", "gloo", "--csv", "rows.csv"])
    assert result.code == 0 and result.rows[0]["root"] == "1", result
    assert (result.folder / "old.csv").read_text().startswith("broadcast")
