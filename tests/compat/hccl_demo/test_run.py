"""The hccl_demo drop-in."""

import re
import shlex
import shutil

import pytest

from ccbench.cli.main import dispatch
from ccbench.compat.hccl_demo import flags as hccl_flags
from ccbench.compat.hccl_demo.scale_validation import of_drop_in
from ccbench.core.errors import UsageError
from tests.support.harness import CCBENCH, FILES, NETLAB, free_port

DEMO = ["hccl_demo", "--backend", "gloo", *FILES]
NUMBER = r"(\d+\.\d{6})"
BLOCK = re.compile(
    rf"#+\n\[BENCHMARK\] (\w+)\(dataSize=(\d+), count=(\d+), dtype=(\w+), iterations=(\d+)\)\n"
    rf"\[BENCHMARK\]     NW Bandwidth   : {NUMBER} GB/s\n\[BENCHMARK\]     Algo Bandwidth : {NUMBER} GB/s\n#+\n"
)
# From hccl_demo.cpp: the name in the headline, and NW over algo bandwidth on three ranks.
CALLS = {
    "broadcast": ("hcclBroadcast", 1),
    "all_reduce": ("hcclAllReduce", 4 / 3),
    "reduce_scatter": ("hcclReduceScatter", 2 / 3),
    "all_gather": ("hcclAllGather", 2),
    "reduce": ("hcclReduce", 1),
    "all2all": ("hcclAlltoAll", 2 / 3),
}
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")


def close(value):
    return pytest.approx(value, rel=1e-5, abs=3e-6)


def result_lines(folder):
    return [line.split(",") for line in (folder / "demo.csv").read_text().splitlines()]


def values(line="", **environ):
    return hccl_flags.read(line.split(), environ).settings.values


def test_the_defaults_are_hccl_demos():
    found = values(CCBENCH_ITERS="3", CCBENCH_TEST="reduce")
    assert [found[key] for key in ("test", "size", "iters", "dtype")] == [("broadcast",), (2**25,), 1000, ("float",)]


@pytest.mark.parametrize("size", ["32m", "32M", "33554432", "33554432b", "33554432B", "0.03125G"])
def test_spellings_of_a_size(size):
    assert values(f"--size {size}", HCCL_SIZE_RANGE_MIN="8")["size"] == (2**25,)


def test_units_are_hccl_demos():
    assert values("--timeout 2")["deadline"] == 120 and values("--timeout 0")["deadline"] is None
    assert values("--size_range 1k 1m --size_range_inc 3")["factor"] == 8
    assert [values(f"--scaleout_bw {rate}")["scaleout_bw"] for rate in ("12.5G", "12500000000")] == [12.5, 12.5]
    assert not values(DISABLE_PROC_AFFINITY="1")["affinity"] and values(DISABLE_PROC_AFFINITY="0")["affinity"]


def test_the_result_variable_names_hccl_demos_csv_and_not_ours():
    request = hccl_flags.read([], {"HCCL_DEMO_RESULT_CSV": "demo.csv"})
    assert (request.result_csv, request.settings.values["csv"]) == ("demo.csv", None)


def test_mpirun_gets_the_arguments_that_are_left_over():
    line = "-n 4 --size_range 8 16 -mpi -host a:2,b:2 --loop=3 -x A=1 -clean"
    request = hccl_flags.read(line.split(), {})
    assert request.for_mpirun == ("-n", "4", "-host", "a:2,b:2", "-x", "A=1")
    assert request.for_ranks == ("--size_range", "8", "16", "--loop=3", "-clean")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("-np 2", "-np is not a flag of hccl_demo, and without -mpi"),
        ("--test gather", "is not a test of hccl_demo"),
        ("--data_type float,half", "takes one"),
        ("--loop 0", "from --loop"),
        ("--size_range 1m 1k", "from --size_range"),
        ("--size_range 1m", "expected 2 arguments"),
        ("--size_range_inc 0", "--size_range_inc '0'"),
        ("--nranks 2 --custom_comm 0,2", "from --custom_comm"),
        ("--nranks 2 --test_root 2", "from --test_root"),
        ("--nranks 2 --test send_recv --ranks_list 0,2", "from --ranks_list"),
        ("--node_id 0", "needs --nranks"),
        ("--node_id 0 -mpi", "keep one"),
        ("--node_id 1 --nranks 4", "pass --ranks_per_node"),
        ("--node_id 0 --nranks 4 --ranks_per_node 2", "set HCCL_COMM_ID"),
        ("--result_csv a.csv --csv a.csv", "its own file"),
        ("--test scale_validation --size_range 1k 1m", "does not apply"),
    ],
)
def test_refusals(flags, said, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=said):
        dispatch(["hccl_demo", "--backend", "gloo", *flags.split()])


def test_clean_deletes_nothing_and_the_list_has_every_test(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.csv").touch()
    assert dispatch(["hccl_demo", "-clean"]) == dispatch(["hccl_demo", "-list"]) == 0
    assert {*CALLS, "send_recv", "scale_validation"} <= {*capsys.readouterr().out.splitlines()}
    assert (tmp_path / "kept.csv").exists()


@pytest.mark.parametrize(
    "test", [pytest.param(test, marks=[pytest.mark.lab] * (test != "all_gather")) for test in CALLS]
)
def test_the_block_and_the_result_csv_count_a_ranks_input(job, tmp_path, test):
    result = job(
        [*DEMO, "--test", test, "--size", 120012, "--loop", 3, "--test_root", 1, "--result_csv", "demo.csv"], 3
    )
    assert result.code == 0, result
    ((call, size, count, dtype, loops, nw, algo),) = BLOCK.findall(result.out)
    (row,) = result.rows
    assert (call, size, count, dtype, loops) == (CALLS[test][0], "120012", "30003", "float", "3")
    assert int(row["size_bytes"]) == 120012 * (3 if test == "all_gather" else 1)
    assert float(algo) == close(120012 / float(row["time_us"]) / 1e3)
    assert float(nw) == close(float(algo) * CALLS[test][1]) == close(float(row["busbw_GBps"]))
    assert result_lines(tmp_path) == [[test, "1", "float", "120012", "3", f"{nw} GB/s", f"{algo} GB/s"]]
    assert result.out.count("which is fine.") == (1 if test == "reduce" else 3)


def test_a_range_of_latencies_in_a_custom_communicator(job, tmp_path):
    (tmp_path / "demo.csv").write_text("earlier\n")
    flags = "--test all_reduce --size_range 32b 1k --size_range_inc 2 --loop 2 --measure latency --reduction_op max"
    more = "--data_type bfloat16 --custom_comm 1,2 --test_root 0 --result_csv demo.csv --data_csv data"
    result = job([*DEMO, *flags.split(), *more.split()], 3)
    assert result.code == 0 and "[LATENCY SUMMARY REPORT]" in result.out and "[BENCHMARK]" not in result.out, result
    summary = re.findall(rf"(?m)^(\d+) +(\d+) +bfloat16 +max +{NUMBER} ms +{NUMBER} ms", result.out)
    assert [line[:2] for line in summary] == [("32", "16"), ("128", "64"), ("512", "256")]
    assert [float(line[2]) for line in summary] == [close(float(row["time_us"]) / 1e3) for row in result.rows]
    assert "no device timer is read" in result.out and "has only the in-place form" in result.out
    written = [["all_reduce", "1", "bfloat16", size, "2", f"{a} ms", f"{b} ms"] for size, _, a, b in summary]
    assert result_lines(tmp_path) == [["earlier"], *written]
    files = {path.name[: -len("_2025-01-01_0000.csv")]: path for path in (tmp_path / "data").iterdir()}
    assert set(files) == {f"HCCL_demo_all_reduce_{side}_{rank}" for side in ("input", "output") for rank in (1, 2)}
    expected = [str(1 + 2 * (i % 13)) for count in (16, 64, 256) for i in range(count)]
    assert files["HCCL_demo_all_reduce_output_1"].read_text().split() == expected


def test_send_recv_crosses_boxes_along_the_rails(job):
    result = job([*DEMO, "--test", "send_recv", "--size", "4k", "--loop", 2], 4, hosts=["a", "a", "b", "b"])
    assert result.code == 0 and result.rows[0]["group"] == "pairs:0>2,1>3,2>0,3>1", result
    assert [block[0] for block in BLOCK.findall(result.out)] == ["hcclSendRecv"] * 4


def test_each_receiver_of_a_ranks_list_reports_its_own_time_and_fan_in(job, tmp_path):
    flags = "--test send_recv --size 1m --loop 1 --ranks_list 0,2,1,2,0,1 --result_csv demo.csv"
    result = job([*DEMO, *flags.split()], 3, inject="drop_in_faults:slow_after:2:0.3")
    assert result.code == 0, result
    one, two = BLOCK.findall(result.out)
    assert (one[0], two[0]) == ("hcclSendRecv_rank_1", "hcclSendRecv_rank_2")
    assert float(one[5]) == float(one[6]) and float(two[5]) == close(2 * float(two[6]))
    assert float(two[6]) <= 2**20 / 0.3e9 < float(one[6])
    assert [line[1] for line in result_lines(tmp_path)] == ["1", "2"]


def test_the_time_is_the_roots(job):
    flags = "--test all_reduce --size 1k --loop 1 --test_root 1"
    result = job([*DEMO, *flags.split()], inject="drop_in_faults:slow_after:1:0.2")
    assert result.code == 0 and float(result.rows[0]["time_us"]) >= 200_000, result


def test_wrong_data_is_bad_and_exits_4(job):
    result = job(
        [*DEMO, "--test", "send_recv", "--ranks_list", "0,1", "--size", "1k", "--loop", 2], inject="faults:flip:1"
    )
    assert result.code == 4 and "which is fine" not in result.out and "failed on correctness" in result.out, result
    assert re.search(r"(?m)^rank=1 size=1024 <float> .* which is bad\.$", result.out)


@pytest.mark.lab
def test_a_size_below_an_element_for_each_rank_is_refused(job):
    result = job([*DEMO, "--test", "reduce_scatter", "--size_range", 4, 64])
    assert result.code == 2 and "(from --size_range) is too small" in result.err, result


@pytest.mark.parametrize(
    ("kind", "flags", "limit"),
    [("GAUDI SEC", [], 12.5), ("GAUDI2C", [], 37.5), ("GAUDI3", [], 75), ("GAUDI3", ["--device", "cpu"], None)],
)
def test_scale_validation_expects_the_rate_of_the_gaudis_generation(tmp_path, kind, flags, limit):
    (gaudi := tmp_path / "sys/class/accel/accel0/device").mkdir(parents=True)
    (gaudi / "device_type").write_text(f"{kind}\n")
    settings = hccl_flags.read(["--test", "scale_validation", *flags], {}).settings
    assert of_drop_in(settings, tmp_path).values["scaleup_bw"] == limit


@pytest.mark.parametrize(("rate", "code"), [("9000G", 1), pytest.param("1K", 0, marks=pytest.mark.lab)])
def test_the_verdict_of_scale_validation_reaches_the_exit_code(job, rate, code):
    flags = ["--test", "scale_validation", "--size", "64k", "--loop", 2, "--scaleout_bw", rate]
    result = job([*DEMO, *flags], hosts=["a", "b"])
    assert result.code == code and "ScaleOut - Expected" in result.out, result
    assert re.findall(r"(\d-->\d): Test failed", result.out) == ["0-->1", "1-->0"] * code
    assert ("Test passed" in result.out) == (not code)


def on_nodes(line, nodes):
    """A shell command that runs the line once for each node, and fails if any does."""
    one = f"{shlex.join([*CCBENCH, *DEMO])} {line} --node_id"
    return ["sh", "-c", f"{one} 1 & {one} 0 && wait $!" if nodes == 2 else f"{one} 0"]


def test_two_nodes_meet_at_the_comm_id(command):
    line = "--test send_recv --nranks 2 --ranks_per_node 1 --size 1k --loop 2 --no_correctness"
    result = command(on_nodes(line, 2), env={"HCCL_COMM_ID": f"127.0.0.1:{free_port()}"})
    assert result.code == 0 and len(BLOCK.findall(result.out)) == 2 and not result.left, result
    assert "which is" not in result.out and result.rows[0]["status"] == "unchecked"


@pytest.mark.lab
@pytest.mark.parametrize(
    ("line", "nodes", "nranks", "rows"),
    [
        ("--nranks 4 --size 1m --test all_reduce --loop 20 --ranks_per_node 4", 1, 4, 1),
        ("--nranks 2 --size 32768b --test all_reduce", 1, 2, 1),
        ("--test all_reduce --nranks 4 --loop 20 --size 1m --ranks_per_node 2", 2, 4, 1),
        ("--nranks 4 --size_range 32b 1m --test all_reduce --loop 1 --ranks_per_node 4", 1, 4, 16),
        ("--nranks 4 --size 32m --test all_reduce --loop 1 --ranks_per_node 4 --custom_comm 0,1", 1, 2, 1),
        ("--test all_reduce --nranks 10 --loop 2 --custom_comm 0,1,8,9", 2, 4, 1),
    ],
)
def test_the_readmes_commands_without_mpi(command, line, nodes, nranks, rows):
    result = command(on_nodes(line, nodes), env={"HCCL_COMM_ID": f"127.0.0.1:{free_port()}"})
    assert result.code == 0 and not result.left, result
    assert [(row["nranks"], row["status"]) for row in result.rows] == [(str(nranks), "ok")] * rows
    assert len(BLOCK.findall(result.out)) == 1 if rows == 1 else "[BANDWIDTH SUMMARY REPORT]" in result.out


@pytest.mark.lab
@needs_mpi
@pytest.mark.parametrize(
    ("line", "nranks"),
    [
        ("-mpi -np 4", 4),
        ("-mpi --hostfile hostfile.txt", 4),
        ("-mpi --host localhost:3 -ignore_mpi_errors -clean", 3),
        ("--custom_comm 0,2 -mpi --hostfile hostfile.txt", 2),
        ("-mpi --nranks 3 --backend mpi", 3),
    ],
)
def test_the_readmes_commands_with_mpi(ccbench, tmp_path, line, nranks):
    (tmp_path / "hostfile.txt").write_text("localhost slots=4\n")
    result = ccbench(*DEMO, "--test", "all_reduce", "--loop", 20, "--size", "1m", *line.split())
    assert result.code == 0 and len(BLOCK.findall(result.out)) == 1 and "launcher: mpirun" in result.out, result
    assert [(row["nranks"], row["status"]) for row in result.rows] == [(str(nranks), "ok")]


@pytest.mark.lab
def test_across_hosts_it_reads_the_rate_of_the_wire(netlab, command):
    demo = shlex.join([*CCBENCH, *DEMO, "--test", "send_recv", "--size", "4m", "--loop", "3", "--nranks", "4"])
    line = f"HCCL_COMM_ID=$MASTER_ADDR:5555 {demo} --ranks_per_node 2 --node_id $RANK --ranks_list 0,2"
    result = command([NETLAB, "--hosts", 2, "--", "sh", "-c", line])
    assert result.code == 0 and result.rows[0]["hosts"] == "node0,node1", result
    assert 0.025 < float(BLOCK.findall(result.out)[0][5]) < 0.05
