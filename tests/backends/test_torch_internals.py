"""The public way for each private call, on a torch that has lost them all."""

import sys
from types import SimpleNamespace

import pytest
import torch.distributed as dist

from ccbench.backends import torch_internals
from ccbench.backends.accelerators import CPU
from ccbench.backends.device import current_device
from ccbench.backends.torch_internals import background_error, store_of
from ccbench.core.communicator import NEVER
from ccbench.core.errors import BrokenError
from tests.support.harness import FILES
from tests.support.sweeps import QUICK, assert_checked
from tests.support.vendors import journal

INJECT = "vendors:without_private_calls"


def test_every_collective_on_a_group_whose_ranks_are_not_the_jobs(job):
    result = job(["all", "--size", "1K", "--group", "1,2", "--root", 1, *QUICK], 3, inject=INJECT)
    assert_checked(result, 2)
    assert journal(result, 1) >= {"init_process_group", "all_reduce", "batch_isend_irecv"}


def test_two_checks_and_a_scan_whose_pairs_meet_again_and_again(job, tmp_path):
    sweep = "test: [broadcast, send_recv], size: 1K, iters: 2"
    checks = [
        f"name: all, {sweep}",
        "name: pairs, links: {size: 4K, iters: 1, scope: rail}",
        f"name: nodes, split: node, {sweep}",
    ]
    (tmp_path / "suite.yaml").write_text("checks:\n" + "".join(f"  - {{{check}}}\n" for check in checks))
    result = job(["accept", "suite.yaml", *FILES], 4, inject=INJECT, hosts=["a", "a", "b", "b"])
    assert [row["status"] for row in result.rows if row["check"] != "pairs"] == ["ok", "ok"], result
    assert [row["wrong"] for row in result.records("link")] == [0] * 4


def test_a_second_group_beside_the_first(monkeypatch):
    monkeypatch.setattr(torch_internals, "distributed_c10d", SimpleNamespace())
    device, store = current_device(CPU, 0), dist.HashStore()

    def new_group(name, job_size):
        return torch_internals.new_group(device, store, name, [0], SimpleNamespace(rank=0, size=job_size), NEVER)

    try:
        assert new_group("first", 1) is dist.group.WORLD
        assert dist.get_process_group_ranks(second := new_group("second", 1)) == [0] and second is not dist.group.WORLD
        with pytest.raises(BrokenError, match="two groups of part of the job"):
            new_group("third", 2)
    finally:
        dist.destroy_process_group()


def test_the_store_of_a_group_and_a_backend_that_tells_of_no_errors():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert store_of(dist.group.WORLD).add("calls", 2) == 2
        assert background_error(object(), None) == ""
    finally:
        dist.destroy_process_group()


def test_freeing_a_gloo_group_does_not_deadlock_with_its_threads(command):
    result = command([sys.executable, "-m", "tests.support.late_gloo_threads"])
    assert result.code == 0 and int(result.out) < 20, result  # the threads left, of three for each of 20 groups
