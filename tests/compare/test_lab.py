"""`ccbench compare HISTORY` on real runs over links of known rate."""

import re
import sys

import pytest

from tests.support.harness import NETLAB
from tests.support.stored_runs import cli

pytestmark = pytest.mark.lab
SWEEP = ["all_reduce", "-b", "512K", "-e", "1M", "-n", 5, "-w", 1, "--jsonl", "history.jsonl"]
# Each run is a process of its own, but torch is loaded only once.
REPEAT = """
import multiprocessing, sys, torch.distributed
from ccbench.cli.main import main
for _ in range(int(sys.argv.pop(1))):
    (run := multiprocessing.get_context("fork").Process(target=main)).start()
    run.join()
    assert run.exitcode in (0, 5)
"""


@pytest.mark.usefixtures("netlab")
def test_of_30_runs_the_one_at_which_the_links_got_10_percent_slower_is_named(command, tmp_path):
    history, steady = tmp_path / "history.jsonl", tmp_path / "steady.jsonl"

    def measure(runs, rate_mbit, **variables):
        lab = [NETLAB, "--hosts", 2, "--rate", rate_mbit, "--timeout", 900, "--"]
        result = command([*lab, sys.executable, "-c", REPEAT, runs, *SWEEP], env=variables, timeout=930)
        assert result.code == 0, result

    measure(19, 110)
    first_19 = history.read_text()
    measure(11, 110, NCCL_IB_HCA="mlx5_0")
    history.rename(steady)
    history.write_text(first_19)
    measure(11, 100, NCCL_IB_HCA="mlx5_0")
    said = cli("compare", history)
    assert said.code == 1 and "slower at run 20 of 30" in said.out, said.out
    assert re.search(r"NCCL_IB_HCA +unset +mlx5_0", said.out), said.out
    said = cli("compare", steady)
    assert said.code == 0, said.out
