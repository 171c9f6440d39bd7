"""What keeps the host's scheduler and its neighbours out of a figure."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch.distributed as dist

from ccbench.backends.accelerators import CPU
from ccbench.backends.device import current_device
from ccbench.backends.torch_distributed import TorchBackend
from ccbench.job.control import Control
from ccbench.job.progress import Progress
from ccbench.measure import settle
from tests.support.harness import FILES


class Host:
    """A fake clock, and a core whose gauge reads `slowdown(now)` times its best."""

    def __init__(self, monkeypatch, slowdown):
        self.now = 0.0
        monkeypatch.setattr(settle, "time", self)
        monkeypatch.setattr(settle, "gauge_s", lambda: 1e-5 * slowdown(self.now))
        monkeypatch.setattr(settle, "move", lambda: self.sleep(settle.NAP_S))
        self.core = settle.Core()

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def row(self, blocks=5, waits=True):
        """The seconds that it waited."""
        self.core.begin_row(waits)
        began = self.now
        for _ in range(blocks):
            self.core.settle()
        return self.now - began


@pytest.mark.parametrize("slowdown", [lambda now: 1, lambda now: 2, lambda now: 1 if now < 0.1 else 1.3])
def test_an_even_speed_or_the_end_of_a_boost_is_not_waited_for(monkeypatch, slowdown):
    assert Host(monkeypatch, slowdown).row() == 0


def test_a_slow_spell_is_waited_out_only_where_asked(monkeypatch):
    host = Host(monkeypatch, lambda now: 1.8 if 1 <= now < 1.2 else 1)
    host.row()
    host.now = 1.0
    assert (host.row(waits=False), host.row()) == (0, pytest.approx(0.2, abs=0.001))


def test_a_core_that_stays_slow_costs_a_bounded_wait_and_then_none(monkeypatch):
    host = Host(monkeypatch, lambda now: 1 if now < 0.1 else 1.8)
    waits = [host.row(blocks=40) for _ in range(8)]
    assert max(waits) == pytest.approx(settle.ROW_PATIENCE_S, abs=0.001)
    assert sum(waits) == pytest.approx(settle.MEMORY_S, abs=0.01) and waits[-1] == 0


def test_waiting_for_other_ranks_uses_up_the_patience_too(monkeypatch):
    host = Host(monkeypatch, lambda now: 1 if now < 0.1 else 1.8)
    host.core.begin_row(waits=True)
    host.now = late = host.now + settle.ROW_PATIENCE_S
    host.core.settle()
    assert host.now == late


@pytest.mark.parametrize(
    ("arguments", "waits"),
    [([], True), (["-n", 4], False), (["--duration", 0.1], False), (["--measure", "latency"], False)],
)
def test_only_an_adaptive_bandwidth_row_waits_for_the_core(job, arguments, waits):
    result = job(["--size", 8, *arguments, *FILES], inject="faults:slow_core_after_each_block:0.15")
    assert (float(result.rows[0]["time_us"]) < 150_000) == waits


def test_a_move_tries_every_allowed_cpu_and_keeps_the_binding(monkeypatch):
    allowed, asked, real = os.sched_getaffinity(0), [], os.sched_setaffinity
    monkeypatch.setattr(settle, "NAP_S", 0)
    monkeypatch.setattr(os, "sched_setaffinity", lambda pid, cpus: (asked.append(cpus), real(pid, cpus)))
    for _ in range(30 * len(allowed)):
        settle.move()
    assert set().union(*asked[::2]) == allowed == os.sched_getaffinity(0) and {len(cpus) for cpus in asked[::2]} == {1}


def test_only_gloos_own_threads_get_the_batch_policy():
    choose = [sys.executable, "-c", "import os; os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))"]
    if os.sched_getscheduler(0) != os.SCHED_OTHER or subprocess.run(choose, capture_output=True).returncode:
        pytest.skip("a policy was chosen for the tests, or the system has only one")

    def threads():
        return {int(task.name) for task in Path("/proc/self/task").iterdir()}

    before = threads()
    comm = TorchBackend(current_device(CPU, 0), Control(dist.HashStore(), 0, 1, Progress())).connect([0])
    policies = {os.sched_getscheduler(thread) for thread in threads() - before}
    comm.close()
    assert (policies, os.sched_getscheduler(0)) == ({os.SCHED_BATCH}, os.SCHED_OTHER)
