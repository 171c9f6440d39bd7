"""`ccbench report` on the logs of failed jobs: the first real error, who waited, or where the log ends."""

import tracemalloc

import pytest

from ccbench.benchmarks.registry import assess_all, assess_stored
from ccbench.cli.options import read_runs
from ccbench.hardware.job_log import JobLogReader
from tests.support import nccl_logs
from tests.support.harness import SHARED
from tests.support.stored_runs import cli

TRACEBACK = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "    main()"]
SIGTERM = (
    "W0131 19:28:05.000 7 torch/distributed/elastic/multiprocessing/api.py:8] Sending process 9 closing signal SIGTERM"
)
CLOSED = "socketProgress: Connection closed by remote peer n2<4000>"
MEMLOCK = "Call to ibv_reg_mr failed with error Cannot allocate memory"
STEPS = [f"step {step} | loss 2.3" for step in range(300)]


def info(rank, message):
    """Each rank has a host of its own."""
    return f"n{rank}:10:11 [0] NCCL INFO {message}"


def warn(rank, message):
    return f"n{rank}:10:11 [0] misc/x.cc:7 NCCL WARN {message}"


def failed(rank, message):
    return [warn(rank, message), info(rank, "transport/net.cc:80 -> 2")]


def comm(step, ranks=(0, 1), size=2):
    return [info(r, f"comm 0x{r}a rank {r} nranks {size} cudaDev 0 busId 1 commId 0x5 - {step}") for r in ranks]


def timeout(rank, call="SeqNum=7, OpType=ALLREDUCE, NumelIn=8, NumelOut=8", in_group=None):
    return (
        f"[rank{rank}]:[E131 19:28:05.1 ProcessGroupNCCL.cpp:607] [Rank {rank if in_group is None else in_group}] "
        f"Watchdog caught collective operation timeout: WorkNCCL({call}, Timeout(ms)=600000) ran for 600001 ms"
    )


def all_reduce(rank, count):
    buffers = "sendbuff 0x1 recvbuff 0x1"
    return info(rank, f"AllReduce: opCount 0 {buffers} count {count} datatype 7 op 0 root 0 comm 0x{rank}a [nranks=3]")


class Answer:
    def __init__(self, *names):
        said = cli("report", *names)
        assert said.code == 0, said.err
        runs = read_runs([str(name) for name in names], None, None, library_logs=True)
        verdict = assess_all(runs).verdict
        self.headline = f"{verdict.word}: {verdict.text}"
        self.printed = said.out
        self.text = "\n".join([self.headline, *(finding.text for stored in runs for finding in stored.findings)])
        self.blamed = [host for stored in runs for host in assess_stored(stored).blamed]


@pytest.fixture
def answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def answer(*lines):
        (tmp_path / "job.log").write_text("\n".join(lines) + "\n")
        return Answer("job.log")

    return answer


def test_the_cause_is_quoted_though_its_consequences_come_first(answer):
    harmless = warn(0, "Failed to open libibverbs.so[.1]")
    got = answer(*comm("Init START"), harmless, *failed(0, CLOSED), *failed(1, "it broke"), SIGTERM)
    assert got.headline.startswith("FAIL: rank 1 on n1 failed first, with an error that has no known cause: ")
    assert 'job.log line 6: "misc/x.cc:7 it broke"' in got.printed
    assert "likely consequence: rank 0 on n0, job.log line 4" in got.printed
    assert "harmless: rank 0 on n0, job.log line 3" in got.text and got.blamed == []


def test_a_host_is_blamed_for_a_fault_of_its_own_and_not_for_one_that_all_have(answer):
    assert answer(*failed(0, CLOSED), *failed(1, MEMLOCK)).blamed == ["n1"]
    everywhere = answer(*failed(0, MEMLOCK), *failed(1, MEMLOCK))
    assert everywhere.blamed == [] and "logged on n0, n1" in everywhere.headline
    assert answer(*failed(1, "Duplicate GPU detected : rank 0 and rank 1")).blamed == []


def test_two_hosts_may_each_have_a_fault(answer):
    got = answer(*failed(0, MEMLOCK), *failed(1, "Cuda failure 802 'system not yet initialized'"), *failed(2, CLOSED))
    assert got.blamed == ["n0", "n1"] and "n1 failed too" in got.printed


def test_a_peer_that_crashed_is_no_fault_of_the_network(answer):
    unanswered = "NET/IB : Got completion from peer 10.0.0.2<1> with status=12 opcode=0 len=0 vendor err 129 (Recv)"
    got = answer(*failed(0, unanswered), *TRACEBACK, "KeyError: 'labels'")
    assert "line 6: \"KeyError: 'labels'\"" in got.headline and "over RDMA" not in got.text


def test_torch_s_rank_gets_its_host_from_nccl_s_lines_only_where_they_number_the_whole_job(answer):
    ecc = "[rank1]: RuntimeError: CUDA error: uncorrectable ECC error encountered"
    assert answer(*comm("Init COMPLETE"), ecc).blamed == ["n1"]
    in_some_group = f"[E x.cpp:9] [Rank 1] NCCL watchdog thread terminated with exception: {ecc.partition('r: ')[2]}"
    assert answer(*comm("Init COMPLETE"), in_some_group).blamed == []
    second_group = [line.replace("n0", "n2").replace("n1", "n3") for line in comm("Init COMPLETE")]
    got = answer(*comm("Init COMPLETE"), *second_group, ecc)
    assert got.blamed == [] and got.headline.startswith("FAIL: rank 1 failed first")


def test_a_launcher_s_label_stands_for_its_host_and_a_source_file_for_none(answer):
    ecc = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    assert answer(f"10.0.0.2: {info(1, 'Using network IB')}", f"10.0.0.2: {ecc}").blamed == ["n1"]
    assert "task 3 on n1" in answer(f"[1,3]<stdout>:{info(1, 'Using network IB')}", f"[1,3]<stderr>:{ecc}").headline
    assert answer(*TRACEBACK, f"ERROR 01-31 19:28:05 [core.py:238] {ecc}").blamed == []


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ([timeout(0), timeout(1), timeout(3)], "rank 2 logged no timeout"),
        ([*comm("Init COMPLETE", range(4), 4), *map(timeout, range(3))], "rank 3 on n3 logged no timeout"),
        ([timeout(r, "SeqNum=7, OpType=_ALLGATHER_BASE, NumelIn=2, NumelOut=8") for r in range(3)], "rank 3 logged no"),
        ([timeout(0), timeout(1, "SeqNum=7, OpType=BROADCAST, NumelIn=8, NumelOut=8")], "made different calls"),
        ([timeout(0), timeout(1)], "does not show who was late"),
        ([timeout(7)], "does not show who was late"),
        ([timeout(0), timeout(1), timeout(3, in_group=2)], "does not show who was late"),
        ([timeout(r, f"SeqNum=7, OpType=ALLTOALL_BASE, NumelIn={r}, NumelOut=8") for r in (0, 1)], "does not show who"),
    ],
)
def test_a_timeout_points_to_the_silent_rank_and_blames_no_host(answer, lines, told):
    got = answer(*lines, "[rank0]: RuntimeError: the teardown failed", SIGTERM)
    assert got.headline.startswith("FAIL") and "timed out in" in got.headline
    assert told in got.headline and got.blamed == []


def gloo_error(rank, text="Timed out waiting 8000ms for recv operation to complete"):
    return f"[rank{rank}]: RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] {text}"


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ([gloo_error(3), gloo_error(0), gloo_error(2)], "rank 1 logged no error"),
        ([gloo_error(3), gloo_error(0), gloo_error(2, "Connection closed by peer [::1]:4")], "rank 1 logged no error"),
        ([gloo_error(0), gloo_error(1)], "flight recorder's dumps"),
        ([gloo_error(7)], "flight recorder's dumps"),
        ([*map(gloo_error, (0, 2, 3)), gloo_error(1).removeprefix("[rank1]: ")], "flight recorder's dumps"),
        ([f"[rank{r}]: RuntimeError: Socket Timeout" for r in (0, 2, 3)], "read that peer's log"),
    ],
)
def test_a_timeout_of_gloo_points_to_the_silent_rank_too(answer, lines, told):
    got = answer(*lines, SIGTERM)
    assert got.headline.startswith("FAIL") and told in got.headline and got.blamed == []


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ([SIGTERM, "E0131 api.py:8] failed (exitcode: -9) local_rank: 1 (pid: 8)"], "ended from outside"),
        ([SIGTERM, "E0131 api.py:8] failed (exitcode: -11) local_rank: 1 (pid: 8)"], "exitcode: -11"),
        ([SIGTERM], "no rank logged why"),
        (failed(0, CLOSED), "lost a peer"),
        (
            failed(0, "socketStartConnect: Connect to 10.0.0.2<1> failed : Software caused connection abort"),
            "no answer",
        ),
        (["n1:5:6 [0] include/socket.h:3 WARN it broke", "n1:5:6 [0] INFO bootstrap.cu:28 -> 2"], "it broke"),
        (["RuntimeError: NCCL Error 2: unhandled system error"], "run with NCCL_DEBUG=INFO"),
        (
            [" 7:   what():  NCCL error in: x.cpp:7, invalid usage", " 7: Last error:", " 6: hi", " 7: no vNic"],
            '"no vNic"',
        ),
        (["Duplicate GPU detected : rank 1 and rank 0", "ncclInvalidUsage: This usually"], "chose the same GPU"),
        ([*TRACEBACK, "OSError: Failed to connect to hub.example: Connection timed out"], "no answer from a peer"),
        ([*[warn(0, f"noise {n}") for n in range(20)], *failed(0, "the real one")], "line 21"),
    ],
)
def test_a_log_with_little_in_it_gets_what_it_shows(answer, lines, told):
    got = answer(*lines)
    assert got.headline.startswith("FAIL") and told in got.headline and got.blamed == []


def test_an_exception_that_was_caught_long_before_is_not_the_cause(answer):
    caught = [*TRACEBACK, "torch.OutOfMemoryError: CUDA out of memory."]
    got = answer(*caught, *STEPS, timeout(0))
    assert "timed out in" in got.headline and "since the job went on: job.log line 4" in got.text
    assert answer(*caught, *STEPS).headline.startswith("INCONCLUSIVE")
    assert "CUDA or HIP ran out of memory" in answer(*(caught + STEPS) * 10, *caught).headline


@pytest.mark.parametrize(
    "lines",
    [
        [*comm("Init START"), *failed(0, "a plugin did not start"), *comm("Init COMPLETE"), *STEPS],
        [*comm("Init COMPLETE"), warn(0, "something new"), info(0, "Connected all rings"), info(0, "x.cc:4 -> 3")],
        [*comm("Init COMPLETE"), *failed(0, CLOSED), *comm("Destroy COMPLETE")],
        [*comm("Init COMPLETE"), "Exception ignored in: <function f>", *TRACEBACK, "AttributeError: gone"],
        [*comm("Init COMPLETE"), "UserWarning: no extension, ImportError: libtorch_cuda.so lacks CUDA", *STEPS],
        [*comm("Init COMPLETE"), info(0, "Channel 00/1 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA")],
        [warn(0, 'Missing "iommu=pt" from kernel command line')],
    ],
)
def test_a_healthy_job_is_called_neither_failed_nor_hung(answer, lines):
    got = answer(*lines)
    assert got.headline.startswith("INCONCLUSIVE") and "the log ends" not in got.headline and got.blamed == []


@pytest.mark.parametrize(
    ("lines", "place", "usual_cause"),
    [
        (
            comm("Init START", (0, 1), 4),
            "first meet over TCP: job.log line 2; it shows only ranks 0-1 of 4",
            "firewall",
        ),
        ([*comm("Init START"), *(info(r, "Setting affinity for GPU 0") for r in (0, 1))], "graph search", "TOPO_FILE"),
        (
            [*comm("Init START"), info(1, "Channel 00/02 : 0 1"), *comm("Init COMPLETE", [0])],
            "while connecting transports: job.log line 3; rank 1 on n1 stopped there, and others got further",
            "NCCL_IB_HCA",
        ),
        (comm("Init COMPLETE"), "before any sign that the first collective ended", "ACS"),
        ([*comm("Init COMPLETE"), *STEPS], "mid-run", "ccbench replay"),
        (
            [*comm("Init START"), "slurmstepd: error: *** JOB 1 ON n0 CANCELLED AT 19:28 DUE TO TIME LIMIT"],
            "boots",
            "fire",
        ),
        ([*nccl_logs.preamble(), *nccl_logs.table()], "mid-run", "ccbench replay"),
    ],
)
def test_a_log_that_just_stops_is_told_where(answer, lines, place, usual_cause):
    got = answer(*lines)
    assert place in got.text and usual_cause in got.text.partition("if the job hung")[2] and got.blamed == []


def test_a_job_that_ended_is_given_no_causes_of_a_hang(answer):
    assert "hung" not in answer(*comm("Init COMPLETE"), *comm("Destroy COMPLETE")).text


def test_coll_lines_show_the_rank_that_made_another_call(answer):
    setup, first = comm("Init COMPLETE", range(3), 3), [all_reduce(rank, 8) for rank in range(3)]
    got = answer(*setup, *first, all_reduce(0, 8), all_reduce(1, 4), all_reduce(2, 8), timeout(0))
    assert got.headline.startswith("FAIL: rank 1 made a different call") and got.blamed == []
    assert answer(*setup, *first, *first).headline.startswith("INCONCLUSIVE")
    assert "calls were not compared" in answer(*setup, *first, first[0][:70]).text


def test_each_broken_table_of_a_file_gets_its_own_error(answer):
    broken = [*nccl_logs.preamble(), "node1: Test CUDA failure common.cu:9 'system not yet initialized'"]
    got = answer(warn(0, "long ago"), *nccl_logs.log(), *broken, " .. node1 pid 4: Test failure common.cu:8")
    assert got.headline.startswith("INCOMPLETE") and "fabric manager is not running" in got.headline
    assert f"job.log line {1 + len(nccl_logs.log()) + len(broken)}:" in got.headline
    assert "long ago" not in got.text and got.blamed == ["node1"]


def test_between_files_the_earlier_error_is_first_and_a_quiet_file_is_only_named(tmp_path):
    for name, text in {
        "a.log": f"[2026-01-31 19:28:09] {warn(0, MEMLOCK)}",
        "b.log": "\n".join(f"[2026-01-31 19:28:05] {line}" for line in failed(1, "it broke")),
        "c.log": STEPS[0],
    }.items():
        (tmp_path / name).write_text(text)
    for names in ([tmp_path], sorted(tmp_path.iterdir())):
        got = Answer(*names)
        assert "b.log line 1" in got.headline and f"not judged: {tmp_path / 'c.log'}" in got.printed


def test_a_cut_log_beside_results_gets_its_error(tmp_path):
    (tmp_path / "good.log").write_text("\n".join(nccl_logs.log()))
    (tmp_path / "cut.log").write_text("\n".join(failed(1, MEMLOCK)))
    assert "n1 failed first: memory cannot be pinned for RDMA: cut.log line 1" in Answer(tmp_path).text


def test_a_progress_bar_shifts_no_line_number_and_a_secret_is_masked(answer):
    got = answer("10%\r20%\r30%", "[rank0]: RuntimeError: login failed with password=hunter2hunter2")
    assert "job.log line 2:" in got.headline and "hunter2" not in got.text + got.printed


def test_memory_does_not_grow_with_the_length_of_a_log():
    def peak_bytes(count):
        reader = JobLogReader()
        tracemalloc.start()
        for number in range(count):
            for text in (*failed(0, f"error {number}"), warn(1, f"noise {number}"), f"[rank0]: KeyError: {number}"):
                reader.see(number, text)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak_bytes(10)  # compiles the patterns
    assert peak_bytes(1000) < peak_bytes(50) + 50_000


SHARED_LOGS = {
    "cases/failures/nvls-fabric-manager-restarted": (["rank 1 on n1", "line 12:", "without a GPU reset"], ["n1"]),
    "cases/failures/nvls-multicast-401": (["line 5:", "NVLS multicast could not be set up"], ["n1"]),
    "cases/failures/fabric-manager-802": (["line 4:", "fabric manager is not running"], ["n2"]),
    "cases/failures/roce-rails-not-routed": (["line 6:", "NCCL_CROSS_NIC=0"], []),
    "cases/failures/roce-network-unreachable": (["n2 failed", "line 11:", "no route"], ["n2"]),
    "cases/failures/ib-collective-mismatch": (["line 6:", "sizes and NCCL settings", "relaxed ordering"], []),
    "cases/failures/efa-register-host-memory": (["n2 failed", "line 5:", "cannot register more host memory"], []),
    "cases/failures/efa-old-libfabric": (["line 5:", "EFA installer 1.29.1"], []),
    "cases/failures/driver-too-old": (["line 4:", "driver is too old"], ["n1"]),
    "cases/failures/driver-too-old-nccl-tests": (["line 5:", "driver is too old"], []),
    "cases/failures/rccl-ipc-handle": (["line 8:", "(IPC)"], []),
    "cases/failures/watchdog-timeout": (["line 1)", "rank 2 logged no timeout"], []),
    "cases/failures/watchdog-ecc-error": (["rank 12 failed", "GPU's memory"], []),
    "cases/failures/watchdog-kernel-fault": (["rank 1 failed", "kernel faulted, which is no fault of the network"], []),
    "cases/failures/duplicate-gpu-2.30": (["rank 0 on n1", "line 5:", "two ranks chose the same GPU"], []),
    "real/mlperf-v5.1/h200-nccl-2.25-vnic-error": (['line 4: "NET/IB : Requested properties for vNic 10'], []),
}


def shared_answer(name):
    if not (path := SHARED / name).exists():
        pytest.skip(f"{path} is absent")
    return Answer(path)


@pytest.mark.parametrize("name", SHARED_LOGS)
def test_logs_after_public_reports(name):
    got, (parts, blamed) = shared_answer(f"{name}.log"), SHARED_LOGS[name]
    assert [part for part in parts if part not in got.headline] == [] and got.blamed == blamed


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        (
            "real/mlperf-v5.1/mi325x-rccl-2.22.log",
            ["NICs rocep3s0f0+rocep3s0f1, ", "GPUDirect on for 200 of 296 edges"],
        ),
        ("real/mlperf-v5.1/2xb200-nccl-2.25.log", ["NICs mlx5_0, mlx5_2, mlx5_3, ", "mlx5_14; GPUDirect on;"]),
        ("cases/coll-tails", ["no error"]),
    ],
)
def test_real_logs_of_healthy_jobs(name, parts):
    got = shared_answer(name)
    assert got.headline.startswith("INCONCLUSIVE") and "is off" not in got.text
    assert [part for part in parts if part not in got.text] == []


OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"


def test_a_progress_bar_does_not_show_that_the_job_went_on(answer):
    assert "out of memory" in answer(*TRACEBACK, OOM, "\r".join(STEPS), timeout(1)).headline


def test_a_warning_that_the_job_long_outlived_is_not_why_it_ended(answer):
    got = answer(
        warn(0, "NET/OFI Could not find a symbol"), *STEPS, "slurmstepd: error: *** JOB 7 ON n0 CANCELLED AT 10:00 ***"
    )
    assert "CANCELLED" in got.headline


def test_a_spawned_process_that_raised_is_a_failure_whatever_follows(answer):
    wrapper = "torch.multiprocessing.spawn.ProcessRaisedException:"
    got = answer(*TRACEBACK, wrapper, *TRACEBACK, "cv2.error: no image", "resource_tracker: leaked semaphores")
    assert got.headline.startswith("FAIL") and "cv2.error" in got.headline


@pytest.mark.parametrize(("end", "word"), [("Destroy COMPLETE", "INCONCLUSIVE"), ("Abort COMPLETE", "FAIL")])
def test_a_job_that_closed_its_communicators_may_have_survived(answer, end, word):
    assert answer(*comm("Init COMPLETE"), *TRACEBACK, OOM, "done", *comm(end)).headline.startswith(word)


def test_a_program_s_own_label_is_no_host(answer):
    error = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    assert [answer(before, f"n1: {error}").blamed for before in ("step 1", "n0: step 1")] == [[], ["n1"]]


def test_a_rank_within_a_group_is_not_given_as_the_job_s(answer):
    line = "[PG 3 Rank 0] Process group watchdog thread terminated with exception: CUDA error: misaligned address"
    assert "rank 0 of its group" in answer(line).headline


def test_lines_that_ran_into_each_other_make_no_host(answer):
    channels = [info(rank, "Channel 00/0 : 0[0] -> 1[0] via P2P/IPC") for rank in (0, 1)] * 100
    got = answer(*comm("Init START"), *channels, f"x{channels[0]}", *comm("Init COMPLETE"), *comm("Destroy COMPLETE"))
    assert "xn0" not in got.text and "the log ends" not in got.text


def test_a_log_with_only_torch_s_warnings_gets_an_answer(answer):
    assert answer("[W131 19:28:05 ProcessGroupNCCL.cpp:4115] using GPU 0 to perform barrier").headline.startswith(
        "INCONCLUSIVE"
    )
