"""The sweep on real NCCL ranks that share one GPU. An operation then takes milliseconds, so there are few."""

import time

import pytest

from tests.support.harness import FILES
from tests.support.sweeps import QUICK, assert_checked

pytestmark = pytest.mark.gpu
BACKENDS = ["nccl", "nccl-direct"]


def shared(backend):
    return ["--backend", backend, "--share-device"]


@pytest.mark.parametrize("graph", [0, 2])
@pytest.mark.parametrize("nranks", [2, 4])
@pytest.mark.parametrize("backend", BACKENDS)
def test_every_test(job, backend, nranks, graph):
    placement = ["--placement", "both"] if nranks == 2 else []
    result = job(["all", "--size", 600100, "--root", 1, "--graph", graph, *placement, *shared(backend), *QUICK], nranks)
    assert_checked(result, nranks)
    assert {(row["backend"], row["shared_device"], row["graph"]) for row in result.rows} == {(backend, "1", str(graph))}


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_dtype_and_op(job, backend):
    arguments = ["all_reduce", "all_gather", "-d", "all", "-o", "all", "--size", 4000, "-n", 1, "-w", 0, *FILES]
    result = job([*arguments, *shared(backend)], 3)
    assert_checked(result, 3, ["all_reduce", "all_gather"])
    lacking = {row["dtype"] for row in result.rows if row["status"] == "unsupported"}
    assert lacking == ({"uint32", "uint64"} if backend == "nccl" else set())


def test_latency_from_a_graph(job):
    result = job(["send_recv", "--size", 64, "--measure", "latency", "--graph", 1, *shared("nccl-direct"), *QUICK])
    assert_checked(result, 2, ["send_recv"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_rank_and_counts_past_32_bits(job, backend):
    result = job(["all", "-d", "uint8", "--size", "64,4.5G", "--backend", backend, *QUICK], 1)
    assert_checked(result, 1)
    assert max(int(row["count"]) for row in result.rows) == 9 * 2**29


def test_a_bare_command_finds_the_gpu(ccbench):
    result = ccbench("all_gather", "-e", "1K", *FILES)
    assert_checked(result, 1, ["all_gather"])
    (run,) = result.records("run")
    assert run["backend"] == "nccl" and run["versions"]["nccl"] and run["versions"]["driver"]
    assert run["ranks"][0]["pci"] in result.out and run["ranks"][0]["uuid"]
    assert "NOTHING CROSSES A LINK" in result.out


def test_info_lists_the_gpu(job):
    result = job(["info"], 1)
    assert result.code == 0 and "a run would use: nccl on cuda" in result.out and "cuda:0" in result.out


@pytest.mark.without_mps
def test_two_ranks_on_one_gpu_are_refused(job):
    result = job(["--size", 8], env={"CUDA_VISIBLE_DEVICES": 0})
    assert result.code == 2
    assert result.err.count("has 2 ranks and 1 device") == 1 and "--share-device" in result.err


@pytest.mark.without_mps
def test_a_sweep_that_cannot_fit_is_refused(job):
    result = job(["all_gather", "-b", "1M", "-e", "1024G"], 1)
    assert result.code == 2
    assert "--max-size 1024G needs 2 TiB on each device" in result.err and "G fits" in result.err


def test_a_flipped_bit_is_located(job):
    result = job(["--size", "1M", *shared("nccl-direct"), *QUICK], inject="faults:flip:1")
    assert result.code == 4
    assert "rank 1 " in result.rows[0]["reason"] and "offset 5:" in result.rows[0]["reason"]


@pytest.mark.parametrize(
    ("backend", "rank", "signal", "fate"),
    [
        ("nccl", 2, "SIGKILL", "died"),
        ("nccl", 0, "SIGSTOP", "fell silent"),
        ("nccl-direct", 0, "SIGKILL", "died"),
        ("nccl-direct", 2, "SIGSTOP", "fell silent"),
    ],
)
@pytest.mark.without_mps
def test_a_lost_rank_is_named(job, backend, rank, signal, fate):
    began = time.monotonic()
    arguments = ["--size", "1K,2K", "--timeout", 6, *shared(backend), *QUICK]
    result = job(arguments, 4, inject=f"faults:signal_at:{rank}:{signal}:worker:2048")
    assert result.code == 3 and not result.left, result
    assert f"rank {rank} on" in result.err and f"(cuda:0) {fate}" in result.err, result
    assert [row["status"] for row in result.rows] == ["ok"]
    assert result.records()[-1]["ranks"] == [rank]
    print(f"{backend} {signal}: {time.monotonic() - began:.1f} s", result.err)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.without_mps
def test_a_worker_that_is_slow_to_die_is_named_and_not_the_peers_that_lose_it(job, backend):
    result = job(["--size", "1K,2K", *shared(backend), *QUICK], 4, inject="faults:die_slowly:2:2048:3")
    assert result.code == 3 and "(cuda:0) died" in result.err and "by SIGKILL" in result.err, result
    assert result.records()[-1]["ranks"] == [2]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.without_mps
def test_a_run_ends_though_its_worker_can_never_be_reaped(ccbench, backend):
    arguments = "--backend", backend, "--nranks", 1, "--size", "1K,2K", *QUICK
    result = ccbench(*arguments, inject="faults:die_slowly:0:2048:600", timeout=120)
    assert result.code == 3 and "killed by SIGKILL" in result.err, result


def test_the_awkward_counts_show_the_averages_of_nccl_2_28_9(job):
    result = job(["-o", "avg", "-b", "1M", "-e", "256M", "--backend", "nccl-direct", *QUICK], 1)
    if (version := result.records("run")[0]["versions"]["nccl"]) != "2.28.9":
        pytest.skip(f"this is NCCL {version}")
    assert result.code == 4 and "nccl-direct 2.28.9 is wrong at the count" in result.out, result
    assert [verdict["status"] for verdict in result.records("host_verdict")] == ["pass"]
