"""Other projects' parsers of nccl-tests, unchanged, on our output. Only their frameworks are stood in for."""

import os
import runpy
import sys
from collections import namedtuple
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from tests.support import harness

# SuperBench's cuda_nccl_bw_performance.py, and PerfKitBenchmarker's nccl_benchmark.py and regex_util.py.
PARSERS = Path(os.environ.get("PEER_PARSERS") or harness.SHARED / "peer-parsers")
SWEEP = "--minbytes 8 --maxbytes 8M --stepfactor 16 --ngpus 1 --nthreads 1 --iters 3 --backend gloo"
COLUMNS = {"time": "time_us", "algbw": "algbw_GBps", "busbw": "busbw_GBps"}
OTHERS = ["broadcast", "all_reduce", "reduce", "reduce_scatter", "alltoall", "sendrecv"]
pytestmark = pytest.mark.skipif(
    not PARSERS.exists(), reason="needs the parsers in ../shared/peer-parsers or $PEER_PARSERS"
)


@pytest.fixture(
    scope="module",
    params=["all_gather -c 0", *(pytest.param(test, marks=pytest.mark.lab) for test in OTHERS)],
)
def result(request, tmp_path_factory):
    test, *flags = request.param.split()
    result = harness.job(tmp_path_factory.mktemp("run"), [f"{test}_perf", *flags, *SWEEP.split(), *harness.FILES])
    assert result.code == 0, result
    return result


def rows_of(result, placement):
    """Where there is one form only, both column groups show it."""
    return [row for row in result.rows if row["placement"] == placement] or result.rows


def as_printed(text):
    return pytest.approx(float(text or 0), abs=0.0051, rel=1e-5)


@pytest.mark.parametrize("placement", ["out", "in"])
def test_superbench(result, placement, monkeypatch):
    for name in ("", ".common", ".common.utils", ".benchmarks", ".benchmarks.micro_benchmarks"):
        monkeypatch.setitem(sys.modules, f"superbench{name}", MagicMock(MicroBenchmarkWithInvoke=object))
    benchmark = runpy.run_path(str(PARSERS / "cuda_nccl_bw_performance.py"))["CudaNcclBwBenchmark"]
    found = {}
    arguments = SimpleNamespace(operation="op", in_place=placement == "in", log_raw_data=False)
    own = SimpleNamespace(_args=arguments, _result=MagicMock(add_result=found.__setitem__))
    assert benchmark._process_raw_result(own, 0, result.out)
    rows = [row for row in rows_of(result, placement) if row["size_bytes"] != "0"]
    assert len(rows) >= 5
    assert found == {
        f"op_{row['size_bytes']}_{k}": as_printed(row[ours]) for row in rows for k, ours in COLUMNS.items()
    }


def test_perfkitbenchmarker(result, monkeypatch):
    framework = MagicMock(regex_util=SimpleNamespace(**runpy.run_path(str(PARSERS / "regex_util.py"))))
    framework.sample.Sample = namedtuple("Sample", "metric value unit metadata")
    for name in ("absl", "perfkitbenchmarker", "perfkitbenchmarker.linux_packages"):
        monkeypatch.setitem(sys.modules, name, framework)
    metadata = {}
    samples, _ = runpy.run_path(str(PARSERS / "nccl_benchmark.py"))["MakeSamplesFromOutput"](metadata, result.out)
    assert (metadata["maxBytes"], metadata["iters"]) == (str(2**23), "3")
    assert [key for key in metadata if key.startswith("Rank")] == ["Rank  0", "Rank  1"]
    for placement, title in (("out", "Out of place"), ("in", "In place")):
        for kind, column in (("algorithm", "algbw_GBps"), ("bus", "busbw_GBps")):
            found = [(s.metadata["size"], s.value) for s in samples if s.metric == f"{title} {kind} bandwidth"]
            assert found == [(row["size_bytes"], as_printed(row[column])) for row in rows_of(result, placement)]
    (mean,) = (sample.value for sample in samples if sample.metric == "avg_busbw")
    assert mean == pytest.approx(fmean(float(row["busbw_GBps"] or 0) for row in result.rows), 1e-4)
