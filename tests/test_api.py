"""What `import ccbench` offers, on a process group of one rank."""

import os
import threading

import pytest
import torch
import torch.distributed as dist

import ccbench
from ccbench.backends import torch_internals
from ccbench.backends.torch_distributed import TorchCommunicator
from ccbench.benchmarks.preflight import worker
from ccbench.benchmarks.preflight.row import PreflightRow
from ccbench.job import within_budget
from ccbench.job.recorder import Recorder
from ccbench.verdict.assessment import Assessment, Symptom


@pytest.fixture
def group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: ccbench.sweep("scale_validation"), "scale_validation"),
        (lambda: ccbench.sweep(process_group="world"), "process_group='world'"),
        (lambda: ccbench.read_results(None), "None is no path"),
    ],
)
def test_bad_input_is_a_usage_error(group, call, said):
    with pytest.raises(ccbench.UsageError, match=said):
        call()


def test_the_rows_of_an_mpi_process_group_say_mpi(group, monkeypatch):
    """No wheel of torch is built with MPI, so gloo answers to its name."""
    assert [row.backend for row in ccbench.sweep(size=8, iters=1)] == ["gloo"]
    monkeypatch.setattr(dist, "get_backend", lambda _: "mpi")
    monkeypatch.setattr(dist, "get_backend_config", lambda _: "cpu:mpi,cuda:mpi")
    assert [row.backend for row in ccbench.sweep(size=8, iters=1)] == ["mpi"]


@pytest.fixture
def hang():
    """A function that blocks until it is released, or the test ends. Its `release` waits for preflight's threads."""
    released = threading.Event()

    def block(*_):
        released.wait()

    def release():
        released.set()
        for thread in threading.enumerate():
            if thread.name == "ccbench preflight":
                thread.join(30)

    block.release = release
    yield block
    release()


def torch_variables():
    return [os.environ.get(f"TORCH_NCCL_{name}") for name in ("ASYNC_ERROR_HANDLING", "ENABLE_MONITORING")]


def test_torch_never_aborts_our_groups_and_the_jobs_variables_stay(group, monkeypatch):
    monkeypatch.setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
    monkeypatch.delenv("TORCH_NCCL_ENABLE_MONITORING", raising=False)
    seen, new_group = [], torch_internals.new_group
    monkeypatch.setattr(torch_internals, "new_group", lambda *how: seen.append(torch_variables()) or new_group(*how))
    assert ccbench.preflight(60).word == "PASS"
    assert seen == [["0", "0"]] and torch_variables() == ["1", None]


def test_a_communicator_that_hangs_in_its_first_barrier_is_aborted(group, hang, monkeypatch):
    aborted = threading.Event()
    monkeypatch.setattr(TorchCommunicator, "barrier", lambda self: hang)
    monkeypatch.setattr(TorchCommunicator, "abort", lambda self: aborted.set())
    assert ccbench.preflight(3).word == "INCONCLUSIVE" and aborted.wait(5)


def test_a_worker_that_hangs_leaves_the_job_as_it_was_and_starts_no_gemm(group, hang, monkeypatch):
    matmul, gemms = torch.backends.cuda.matmul, []
    dist.group.WORLD.bound_device_id = bound = torch.device("cpu", 0)

    def hang_halfway(device):
        dist.group.WORLD.bound_device_id = None
        matmul.allow_bf16_reduced_precision_reduction = False
        os.environ["TORCH_NCCL_ENABLE_MONITORING"] = "0"
        hang()
        return ""

    before = torch_variables()
    monkeypatch.setattr(worker, "lack_of_gemms", hang_halfway)
    monkeypatch.setattr(worker, "gemms_on", gemms.append)
    assert ccbench.preflight(4).word == "INCONCLUSIVE"
    assert dist.group.WORLD.bound_device_id == bound and matmul.allow_bf16_reduced_precision_reduction
    hang.release()
    assert torch_variables() == before and not gemms


def test_a_stand_in_for_a_late_judge_does_not_lose_wrong_data(group, hang, monkeypatch):
    wrong = Assessment(symptoms=[Symptom("wrong", "wrong", "the GEMM was wrong")])
    monkeypatch.setattr(worker._PreflightSteps, "gemm", lambda self: PreflightRow.of("gemm", wrong))
    monkeypatch.setattr(Recorder, "finish", hang)
    verdict = ccbench.preflight(4)
    assert (verdict.word, verdict.text) == ("WRONG DATA", "the GEMM was wrong")


def test_stand_ins_take_turns_and_a_large_job_stops_measuring_earlier():
    turns = [within_budget.Schedule.of(0, 10, rank, 4096) for rank in (0, 1, 2, 4095)]
    assert 10 < turns[0].stand_in_at < turns[1].stand_in_at < turns[2].stand_in_at < turns[3].stand_in_at < 10.5
    assert turns[0].post_position_at < within_budget.Schedule.of(0, 10, 0, 8).post_position_at - 1


def test_the_missing_ranks_are_found_among_those_that_posted():
    store, keys = dist.HashStore(), [str(rank) for rank in range(37)]
    posted = [key for key in keys if key not in ("0", "20", "36")]
    store.multi_set(posted, posted)
    assert within_budget._keys_present(store, keys) == posted
