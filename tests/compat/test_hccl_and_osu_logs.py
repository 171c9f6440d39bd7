"""Logs of hccl_demo and the OSU benchmarks, made here in the layouts that their sources print."""

import pytest

from ccbench.core.errors import UsageError
from tests.support.nccl_logs import log as nccl_log


def block(name, algo, nw, size=2**25):
    return [
        "#" * 40,
        f"[BENCHMARK] hccl{name}(dataSize={size}, count={size // 4}, dtype=float, iterations=10)",
        f"[BENCHMARK]     NW Bandwidth   : {nw:.6f} GB/s",
        f"[BENCHMARK]     Algo Bandwidth : {algo:.6f} GB/s",
        "#" * 40,
    ]


def verdict(rank, word, size=2**25):
    return f"rank={rank} size={size} <float> Input Buffer [0 8 ...] Output Buffer [28 92 ...] which is {word}."


def test_all_gather_is_brought_to_our_size_and_algbw(read):
    [row] = read(block("AllGather", 30, 210))[0].rows
    assert (row.test, row.nranks, row.size_bytes, row.count, row.placement) == ("all_gather", 8, 2**28, 2**23, "out")
    assert (row.algbw_GBps, row.busbw_GBps, row.time_us) == pytest.approx((240, 210, 2**25 / 30e3))


def test_reduce_scatter_keeps_its_size_and_counts_a_share(read):
    [row] = read(block("ReduceScatter", 80, 70))[0].rows
    assert (row.nranks, row.size_bytes, row.count, row.op) == (8, 2**25, 2**20, "sum")


def test_a_broadcast_takes_its_rank_count_from_the_runner_or_the_user(read):
    lines = block("Broadcast", 50, 50)
    assert [read(lines, nranks=n)[0].rows[0].nranks for n in (None, 4)] == [None, 4]
    attributes = ["Welcome to HCCL demo", "\x1b[36mnranks               = 16\x1b[0m", "test_root            = 3"]
    [row] = read([*attributes, *lines])[0].rows
    assert (row.nranks, row.root) == (16, 3)


def test_only_a_verdict_makes_a_row_checked(read):
    lines = block("AllReduce", 100, 175)
    assert [run.rows[0].status for run in read([verdict(0, "fine"), *lines, *lines])] == ["ok", "unchecked"]
    assert read([verdict(0, "fine"), *lines, verdict(5, "bad")])[0].rows[0].status == "wrong"


def test_the_first_releases_printed_one_bandwidth_in_megabytes(read):
    lines = [
        "[BENCHMARK] hcclAllReduce(src!=dst, count=1000000, dtype=fp32, iterations=10)",
        "[BENCHMARK]     Bandwidth     : 70000.000 MB/s",
    ]
    [row] = read(lines, nranks=8)[0].rows
    assert (row.size_bytes, row.busbw_GBps, row.algbw_GBps) == pytest.approx((4_000_000, 70, 40))


SUMMARY = [
    "Processing data_size 1024",
    "Processing data_size 1048576",
    "[BANDWIDTH SUMMARY REPORT]",
    "(src!=dst, collective=all_reduce, iterations=10)",
    "",
    "size   count   type   redop   time   algoBW   nw_bw",
    "(B)   (elements)   (ms)   (GB/s)   (GB/s)",
    "1024      256      float   max   0.020480 ms   0.050000 GB/s   0.087500 GB/s",
    "1048576   262144   float   max   0.052429 ms   20.000000 GB/s 35.000000 GB/s",
]


@pytest.mark.parametrize(
    "spell", [str, lambda line: line.replace(" ms", "").replace(" GB/s", ""), "[1,0]<stdout>:{}".format]
)
def test_a_summary_with_and_without_units(read, spell):
    [run] = read([spell(line) for line in SUMMARY])
    assert run.complete
    assert [(row.nranks, row.op, row.busbw_GBps) for row in run.rows] == [(8, "max", 0.0875), (8, "max", 35)]
    assert run.rows[0].time_us == pytest.approx(20.48)


@pytest.mark.parametrize(
    "lines", [SUMMARY[:-1], [*SUMMARY[:-1], SUMMARY[-1][:-13]], ["Welcome to HCCL demo", SUMMARY[0]]]
)
def test_a_summary_cut_short_is_incomplete(read, lines):
    assert not read(lines)[0].complete


def test_latency_and_the_result_csv(read):
    runs = read(
        ["all2all,0,bfloat16,4096,10,7.000000 GB/s,8.000000 GB/s", "reduce,0,float,64,10,0.025000 ms,0.020000 ms"]
    )
    assert [(r.test, r.measure, r.time_us) for run in runs for r in run.rows] == [
        ("all_to_all", "bw", 0.512),
        ("reduce", "latency", 25),
    ]


def osu(title, header, *rows):
    return ["", f"# OSU {title} Test v7.4", header, *rows]


ALLTOALL = osu("MPI-CUDA All-to-All Personalized Exchange Latency", "# Size       Avg Latency(us)", "1000       10.00")


@pytest.mark.parametrize("prefix", ["", "0: ", "[1,0]<stdout>:", "12:00:01 [0] "])
def test_osu_sizes_are_brought_to_ours(read, prefix):
    [row] = read([prefix + line for line in ["mpirun -np 4 ./osu_alltoall", *ALLTOALL]])[0].rows
    assert (row.test, row.device, row.nranks, row.size_bytes) == ("all_to_all", "cuda", 4, 4000)
    assert (row.algbw_GBps, row.busbw_GBps, row.status) == (0.4, pytest.approx(0.3), "unchecked")


def test_without_a_rank_count_such_a_size_stays_empty(read):
    [run] = read(ALLTOALL)
    assert (run.rows[0].size_bytes, run.rows[0].busbw_GBps, run.rows[0].time_us) == (None, None, 10)
    assert "--nranks" in run.warnings[0]


def test_megabytes_a_second_are_not_a_latency(read):
    header, row = "# Size      Bandwidth (MB/s)", "1000000    20000.00"
    one, both = read([*osu("MPI Bandwidth", header, row), *osu("MPI Bi-Directional Bandwidth", header, row)])
    assert [(r.group, r.algbw_GBps, r.time_us) for r in (*one.rows, *both.rows)] == [
        ("pairs:0>1", 20, 50),
        ("all", 10, 100),
    ]


def test_datatype_validation_and_tail_latency(read):
    header = "# Size   Avg Latency(us)  P50 Tail Lat(us)  P99 Tail Lat(us)   Validation"
    lines = osu(
        "MPI Allreduce Latency", "# Datatype: MPI_INT.", header, "4  1.50 1.40 2.90 Pass", "8  1.60 1.50 3.00 Fail"
    )
    assert [(r.dtype, r.p99_us, r.status) for r in read(lines)[0].rows] == [("int32", 2.9, "ok"), ("int32", 3, "wrong")]


def test_a_figure_that_was_cut_is_not_a_fast_one(read):
    [run] = read([*ALLTOALL, "2000       1"], nranks=2)
    assert (len(run.rows), run.complete) == (1, False) and "line 5" in run.warnings[0]


def test_tests_that_we_lack_are_left_out_with_a_note(read):
    put = osu("MPI_Put Latency", "# Size   Latency (us)", "1    2.00")
    assert "MPI_Put" in read([*put, *ALLTOALL])[0].warnings[0]
    with pytest.raises(UsageError, match="MPI_Put"):
        read(put)


def test_three_tools_in_one_log(read):
    runs = read([*block("AllReduce", 100, 175), "srun -n 4 osu_alltoall", *ALLTOALL, *nccl_log(), *SUMMARY])
    assert [(run.run.tool, run.run.nranks, len(run.rows), run.complete) for run in runs] == [
        ("hccl_demo", 8, 1, True),
        ("osu", 4, 1, True),
        ("nccl-tests", 8, 6, True),
        ("hccl_demo", 8, 2, True),
    ]
