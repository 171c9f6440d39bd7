"""Replays on real gloo and MPI ranks, and real jobs' traces."""

import subprocess
import sys

import pytest
import torch.distributed

from ccbench.benchmarks.registry import assess_stored
from ccbench.read import read_results
from ccbench.verdict.assessment_column import assessment_in
from tests.support import harness
from tests.support import simulated_job as simulated
from tests.support.harness import CCBENCH, FILES, MPIRUN, ROOT
from tests.support.replays import EVERY_CALL, analysed, implied_code
from tests.support.stored_runs import cli

SMALL = "nranks: 2\nstep:\n  - {test: all_reduce, size: 4K, repeat: 40}\n  - {test: all_gather, size: 2K}\n"
QUICK = ["--samples", 1, "--sched-batch", *FILES]
RECORDS_GLOO = hasattr(torch._C._distributed_c10d, "_dump_fr_trace")
needs_recorder = pytest.mark.skipif(not RECORDS_GLOO, reason="this torch has no flight recorder for gloo")


@pytest.fixture
def workload(tmp_path):
    def write(text):
        (tmp_path / "job.yaml").write_text(text)
        return "job.yaml"

    return write


def test_every_kind_of_call_on_overlapping_groups(job, workload):
    result = job(["replay", workload(EVERY_CALL), *QUICK], 4)
    assert result.code == 0 and len(result.rows) == EVERY_CALL.count("test:"), result
    assert all(row["wrong"] == "0" and float(row["time_us"]) > 0 < float(row["step_us"]) for row in result.rows)
    assert [row["nranks"] for row in result.rows if row["test"] == "all_reduce"] == ["2", "2", "3"]


def test_on_mpi(command, workload):
    pytest.importorskip("mpi4py")
    result = command([*MPIRUN, 2, *CCBENCH, "replay", workload(SMALL), "--backend", "mpi", "--samples", 2, *FILES])
    assert result.code == 0 and [row["wrong"] for row in result.rows] == ["0", "0"], result


def test_a_flipped_bit_is_found_in_every_kind_of_call(job, workload):
    result = job(["replay", workload(EVERY_CALL), *QUICK], 4, inject="faults:flip:1")
    assert result.code == 4 and " wrong\n" in result.out, result
    assert {row["test"] for row in result.rows if row["status"] == "ok"} == {"barrier"}


def test_a_bit_that_flips_once_within_the_step(job, workload):
    result = job(["replay", workload(SMALL), *QUICK], inject="faults:flip_once_while_timing:1")
    assert result.code == 4 and [row["status"] for row in result.rows] == ["wrong", "ok"]
    assert "rank 1 " in result.rows[0]["reason"] and "offset 5" in result.rows[0]["reason"]


def test_small_calls_gain_from_larger_buckets_and_are_rescaled(job, workload):
    result = job(
        ["replay", workload(SMALL.replace("40", "12")), "--samples", 6, *FILES],
        3,
        inject="faults:sleep_before_each:all:0.01",
    )
    assert result.code == 0 and "rescaled from 2 ranks to 3" in result.out, result
    assert [row["size_bytes"] for row in result.rows] == ["4096", "2052"]
    assert "buckets" in [finding["topic"] for finding in result.records("finding")]


@pytest.mark.parametrize(
    ("text", "said"),
    [(EVERY_CALL, "cannot be rescaled to 2"), ("nranks: 2\nstep: [{test: all_reduce, size: 1T}]", "are free on")],
    ids=["ranks", "memory"],
)
def test_all_ranks_refuse_what_cannot_run(job, workload, text, said):
    result = job(["replay", workload(text)])
    assert result.code == 2 and result.err.count(said) == 1, result


def test_a_suite_gives_one_verdict_live_and_from_files(job, workload, tmp_path, monkeypatch):
    check = f"replay: {{workload: {workload(SMALL)}, samples: 1}}"
    suite = f"checks:\n- {{name: loose, {check}, max_step_us: 1e9}}\n- {{name: tight, {check}, max_step_us: 1}}\n"
    (tmp_path / "suite.yaml").write_text(suite)
    live = job(["accept", "suite.yaml", "--sched-batch"])
    assert job(["replay", "job.yaml", *QUICK]).code == 0
    monkeypatch.chdir(tmp_path)
    for judged in (live, *(cli("accept", "suite.yaml", "--results", name) for name in FILES[1::2])):
        assert judged.code == 1 and "PASS  loose" in judged.out and "FAIL  tight" in judged.out, judged
    assert "replayed all_reduce" in cli("report", "rows.csv").out
    workload(SMALL.replace("40", "41"))
    assert "no replay of job.yaml" in cli("accept", "suite.yaml", "--results", "run.jsonl").out


def gloo_dumps(folder, transfer_us):
    """Of a job on four hosts, in whose step 0 sends to 1 while 2 sends to 3. `transfer_us` is by sender."""
    step = [("send_recv", [(0, 1), (2, 3)], 4096), ("barrier", [(0, 1, 2, 3)], 0)]
    records = simulated.run(4, step, transfer_us=lambda group, _: transfer_us[group[0]] if len(group) == 2 else 100)
    for path in simulated.write_dumps(folder, records).iterdir():
        path.write_text(path.read_text().replace("nccl:", "gloo:"))
    return folder


def test_a_network_that_is_as_slow_as_in_the_job_because_of_one_host_is_not_healthy(job, tmp_path):
    # Every transfer takes 150 ms, which drowns the noise of loopback, and those from c take 400 ms. The replay counts
    # as unchanged up to 1.25 times the job's 480 ms.
    dumps = gloo_dumps(tmp_path / "dumps", {0: 150_000, 2: 480_000})
    slow_sender = "links_faults:several:late=any>any=0.15:late=2>any=0.25"
    result = job(["replay", dumps, *QUICK], 4, hosts=list("abcd"), inject=slow_sender)
    topics = [finding["topic"] for finding in result.records("finding")]
    assert result.code == 1 and "slow_host" in topics and "healthy" not in topics, result
    assert "--exclude=c\n" in result.out and "the job had this fault too" in result.out, result
    assert [bool(row["link_scan"]) for row in result.rows] == [False, False, True]
    for name in FILES[1::2]:
        (stored,) = read_results(tmp_path / name)
        assert (assess_stored(stored).exit_code, assess_stored(stored).blamed) == (1, ("c",))


def test_a_network_that_is_as_it_was_and_passes_the_scan_is_healthy(job, tmp_path):
    dumps = gloo_dumps(tmp_path / "dumps", {0: 360_000, 2: 360_000})
    result = job(["replay", dumps, *QUICK], 4, hosts=list("abcd"), inject="links_faults:late:any>any:0.3")
    scan = assessment_in(result.rows[-1]["link_scan"], "link_scan")
    assert sorted(scan.hosts) == list("abcd") and "held to the job's own times" in result.out, result
    # On a busy machine the scan may doubt the latency of loopback, which no fault of this test evens out.
    assert result.code == scan.exit_code, result
    assert ("bound by a network that is working" in result.out) == (not scan.faults), result


def test_the_terminal_fits_80_columns(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    records = simulated.run(8, simulated.tp_dp(8), compute_us=lambda rank, _: 3000 + 9000 * (rank == 5))
    lines = cli("replay", "--analyze", simulated.write_profiles(tmp_path, records)).out.splitlines()
    first = lines.index("rank 5 on node5 is a straggler")
    assert [line.split()[0] for line in lines[first + 1 : first + 4]] == ["evidence:", "to", "blamed:"]
    assert max(map(len, lines)) <= 80 and lines[-1].startswith("FAIL: ")


def test_analysis_needs_no_torch(command, tmp_path):
    folder = simulated.write_dumps(tmp_path / "dumps", simulated.run(4, simulated.tp_dp(4)), pickled=True)
    script = "import sys; sys.modules['torch'] = None; from ccbench.cli.main import main; main()"
    result = command([sys.executable, "-c", script, "replay", "--analyze", folder])
    assert result.code == 0 and "all_gather" in result.out and "15.0 ms of transfer" in result.out, result


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A real job of tensor and data parallelism, then one call of every kind, after which rank 2 stays away."""
    folder, port = tmp_path_factory.mktemp("recorded"), harness.free_port()
    # Torch 2.5 runs FSDP only on a GPU, and a hang would leave no dump.
    jobs = ["tp_dp,mixed", folder, "--hang", "2=absent"] if RECORDS_GLOO else ["mixed", folder / "mixed"]
    argv = [sys.executable, "-m", "tests.support.training_job", *jobs]
    variables = (harness.rank_variables(rank, 4, port) | {"OMP_NUM_THREADS": 1} for rank in range(4))
    ranks = [subprocess.Popen(argv, cwd=ROOT, env=harness.environment(own)) for own in variables]
    try:
        assert [rank.wait(300) for rank in ranks] == [0] * 4
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.mark.slow
@needs_recorder
@pytest.mark.parametrize(("way", "steps"), [("profiler", 4), ("dump", 6), ("dump-json", 6)])
def test_a_real_jobs_calls_and_bytes(recorded, way, steps):
    """Three layers of 2 x 64 x 64 floats, halved by tensor parallelism, and a batch of 8."""
    # Torch 2.13's recorder shows the all_reduce that gloo runs, and 2.16's the call that the job made.
    as_called = way == "profiler" or "reduce_scatter" in (recorded / "tp_dp/dump-json/trace_0.json").read_text()
    scatter = "reduce_scatter" if as_called else "all_reduce"
    in_step = {kind: calls for kind, calls in analysed(recorded / "tp_dp" / way).amounts.items() if calls[1]}
    assert in_step == {
        ("all_gather", "mod:2", 16384): (6 * steps, 6),
        (scatter, "mod:2", 16384): (3 * steps, 3),
        ("all_reduce", "div:2", 2048): (5 * steps, 5),
    }


@pytest.mark.slow
@needs_recorder
def test_a_real_hang(recorded):
    found = analysed(recorded / "mixed/dump")
    assert found.code == 1 and found.blamed[0] == ("missing_rank", [2])


def test_a_real_jobs_trace_replays(job, recorded):
    exported = analysed(recorded / "mixed/profiler").workload
    assert "splits: '256,512,768,1K'" in exported and "pairs: '1>2', dtype: float, size: 2560" in exported
    result = job(["replay", recorded / "mixed/profiler", *QUICK], 4)
    assert result.code == implied_code(result) and "in the job:" in result.out, result
    assert len(result.rows) == 14 and all(row["wrong"] == "0" and row["observed_us"] for row in result.rows)


@pytest.mark.lab
@pytest.mark.parametrize("what", [["accuracy"], ["conclusions", "--healthy-runs", 3]], ids=lambda what: what[0])
def test_real_jobs_on_shaped_links(command, netlab, what):
    result = command([sys.executable, ROOT / "perf/replay/on_netlab.py", *what], timeout=1500)
    assert result.code == 0, result
