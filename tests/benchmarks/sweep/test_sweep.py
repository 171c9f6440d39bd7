"""Healthy sweeps on real gloo and MPI ranks, under each launcher."""

import shutil
import sys

import pytest

from ccbench.core.dtypes import DTYPES
from tests.support.harness import CCBENCH, FILES, MPIRUN, ROOT, TORCHRUN
from tests.support.sweeps import QUICK, assert_checked

EVERYTHING = ["all", "--size", "20,1000,1200001", "--placement", "both", *QUICK]
LAUNCHES = {
    "gloo, no launcher": lambda n: [*CCBENCH, "--nranks", n],
    "gloo, torchrun": lambda n: [*TORCHRUN, n, "-m", "ccbench"],
    "gloo, mpirun": lambda n: [*MPIRUN, n, *CCBENCH],
    "mpi, mpirun": lambda n: [*MPIRUN, n, *CCBENCH, "--backend", "mpi"],
    "mpi, no launcher": lambda n: [*CCBENCH, "--backend", "mpi", "--nranks", n],
}
ALWAYS = {("gloo, no launcher", 2), ("gloo, mpirun", 2), ("mpi, mpirun", 3), ("mpi, no launcher", 1)}


@pytest.mark.parametrize("nranks", [1, 2, 3, 4])
def test_every_test_on_gloo(job, nranks):
    assert_checked(job([*EVERYTHING, "--root", nranks - 1], nranks), nranks)


@pytest.mark.parametrize(
    ("launch", "nranks"),
    [
        pytest.param(launch, nranks, marks=() if (launch, nranks) in ALWAYS else pytest.mark.lab)
        for launch in LAUNCHES
        for nranks in (1, 2, 3, 4)
    ],
)
def test_every_test_under_each_launcher(command, launch, nranks):
    result = command([*LAUNCHES[launch](nranks), *EVERYTHING, "--root", nranks - 1])
    assert_checked(result, nranks)
    assert {row["backend"] for row in result.rows} == {launch.partition(",")[0]}
    lines = (result.folder / "rows.csv").read_text().splitlines()
    assert sum(line.startswith("test,") for line in lines) == 1
    assert all(None not in row and None not in row.values() for row in result.rows)


def test_torchrun_runs_the_folder_of_the_checkout(command, tmp_path):
    shutil.copytree(ROOT / "ccbench", tmp_path / "ccbench", ignore=shutil.ignore_patterns("__pycache__"))
    # srun started torchrun as its one task: Slurm's variables are not ours.
    env = {"HCCL_TEST": "all_gather", "HCCL_DEMO_TEST_SIZE": 1024, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}
    result = command([*TORCHRUN, 2, "ccbench", *FILES], env | {"PYTHONPATH": ""})
    assert_checked(result, 2, ["all_gather"])
    assert [row["size_bytes"] for row in result.rows] == ["2048"]
    assert "a rank's input" in result.out and "launcher: torchrun" in result.out


def test_ranks_of_several_hosts_meet_through_mpi(command):
    elsewhere = ["env", "OMPI_COMM_WORLD_LOCAL_SIZE=1"]
    assert_checked(command([*MPIRUN, 2, *elsewhere, *CCBENCH, "--size", 8, *QUICK]), 2, ["all_reduce"])


@pytest.mark.parametrize("backend", ["gloo", "mpi"])
def test_the_device_is_chosen_before_mpi_or_a_process_group_starts(command, tmp_path, backend):
    argv = [*MPIRUN, 2, "env", "OMPI_COMM_WORLD_LOCAL_SIZE=1", *CCBENCH, "--backend", backend, "--size", 8, *QUICK]
    assert command(argv, inject="faults:tell_what_had_started_when_the_device_was_opened").code == 0
    assert [path.read_text() for path in tmp_path.glob("opened-*")] == ["[False, False]"] * 2


def test_every_dtype_and_op_on_gloo(job):
    result = job(["reduce_scatter", "all_to_allv", "-d", "all", "-o", "all", "--size", 4000, *QUICK], 3)
    assert_checked(result, 3, ["reduce_scatter", "all_to_allv"])
    assert {row["dtype"] for row in result.rows if (row["test"], row["status"]) == ("all_to_allv", "ok")} == set(DTYPES)
    summed = {row["dtype"] for row in result.rows if (row["op"], row["status"]) == ("sum", "ok")}
    assert summed == set(DTYPES) - {"uint32", "uint64", "f8e4m3", "f8e5m2"}


def test_every_dtype_and_op_on_mpi(ccbench):
    result = ccbench("all_reduce", "all_gather", "-d", "all", "-o", "all", "--size", 4000, "--backend", "mpi", *QUICK)
    assert_checked(result, 2, ["all_reduce", "all_gather"])
    assert {row["dtype"] for row in result.rows if (row["test"], row["status"]) == ("all_gather", "ok")} == set(DTYPES)
    assert {row["status"] for row in result.rows if row["op"] and row["dtype"] == "bfloat16"} == {"unsupported"}


def test_latency_and_adaptive_counts(job):
    result = job(["all_reduce", "barrier", "--size", 8, "--measure", "latency", *FILES])
    assert_checked(result, 2, ["all_reduce", "barrier"])
    for row in result.rows:
        assert row["measure"] == "latency" and row["iters"] == row["blocks"] and int(row["iters"]) >= 5
        assert float(row["time_us"]) <= float(row["p99_us"]) <= float(row["worst_us"])


def test_reduce_gets_fresh_inputs_after_many_iterations(job):
    result = job(["reduce", "--root", 2, "--size", "4K", "-n", 100, "--same-buffers", *FILES], 3)
    assert_checked(result, 3, ["reduce"])
    assert (result.rows[0]["root"], result.rows[0]["iters"]) == ("2", "100")


def test_one_rank_says_that_nothing_crossed_a_link(job):
    result = job(["all_reduce", "all_gather", "--size", "1K", *QUICK], 1)
    assert "NOTHING CROSSES A LINK" in result.out and "--nranks 2" in result.out
    assert [(row["algbw_GBps"] != "", row["busbw_GBps"]) for row in result.rows] == [(False, ""), (True, "")]


def test_unchecked_is_never_ok(job):
    result = job(["--size", 8, "--no-check", *QUICK])
    assert result.code == 0
    assert [(row["status"], row["wrong"]) for row in result.rows] == [("unchecked", "")]
    assert "OK" not in result.out.split("\n#\n")[-1]


def test_a_run_that_measures_nothing_exits_2(job):
    result = job(["-d", "uint32", "--size", 8, *FILES])
    assert result.code == 2
    assert "cannot reduce uint32" in result.rows[0]["reason"]


def test_csv_on_stdout_replaces_the_table(job):
    result = job(["--size", "8,16", "-n", 2, "--csv", "-", "--label", "=cmd()"])
    assert [line.split(",")[0] for line in result.out.splitlines()] == ["test", "all_reduce", "all_reduce"]
    assert ",'=cmd()," in result.out and result.err.startswith("ccbench: OK")


def test_the_header_and_the_record_say_what_ran_where(job, tmp_path):
    (tmp_path / "nccl.conf").write_text("# site defaults\nNCCL_ALGO=Tree\nNCCL_PROTO=LL\n")
    env = {"NCCL_CONF_FILE": tmp_path / "nccl.conf", "NCCL_ALGO": "Ring", "FI_AUTH_KEY": "hush", "API": "hush"}
    result = job(["--size", 8, *QUICK], env=env, hosts=["a.rack1", "a.rack2"], each={1: {"NCCL_PROTO": "Simple"}})
    assert "2 ranks on 2 hosts" in result.out and "NCCL_ALGO=Ring" in result.out
    assert "warning: NCCL_PROTO differs: LL on a.rack1; Simple on a.rack2" in result.out
    assert result.rows[0]["hosts"] == "a.rack1,a.rack2"
    assert "hush" not in result.out + (tmp_path / "run.jsonl").read_text()


@pytest.mark.parametrize("config", sorted((ROOT / "configs/run").glob("*.yaml")), ids=lambda path: path.name)
def test_the_example_configs_run(job, config):
    shorter = ["--duration", 0.5] if config.stem == "soak" else []
    result = job(["--config", config, "--size", "4K", *shorter, *QUICK])
    assert result.code == 0, result
    assert {row["status"] for row in result.rows} == {"ok"}


def test_the_api_runs_inside_an_existing_process_group(command):
    script = """
import ccbench, torch, torch.distributed as dist
dist.init_process_group("gloo")
rows = ccbench.sweep("all_reduce", "all_gather", size=["1K", 64], iters=2) + ccbench.sweep(size=8, check=False, iters=1)
assert [row.status for row in rows] == ["ok"] * 4 + ["unchecked"] and rows[0].busbw_GBps
try:
    ccbench.sweep(sise=8)
except ccbench.UsageError as error:
    print(error)
one = torch.ones(1)
dist.all_reduce(one)
assert one == 2
dist.destroy_process_group()
"""
    result = command([*TORCHRUN, 2, "--no-python", sys.executable, "-c", script])
    assert result.code == 0, result
    assert result.out.count("did you mean size?") == 2


@pytest.mark.lab
@pytest.mark.parametrize("size", ["2G", "4.25G"])
def test_counts_past_32_bits(job, size):
    result = job(["broadcast", "all_reduce", "-d", "uint8", "--size", size, "-n", 1, "-w", 0, *FILES], timeout=600)
    assert_checked(result, 2, ["broadcast", "all_reduce"])
    assert int(result.rows[0]["count"]) == float(size[:-1]) * 2**30


def test_mpi_refuses_counts_past_32_bits(ccbench):
    result = ccbench("-d", "uint8", "--size", "2G", "--backend", "mpi", "--nranks", 1, *FILES)
    assert result.code == 2
    assert "32-bit counts" in result.rows[0]["reason"]
