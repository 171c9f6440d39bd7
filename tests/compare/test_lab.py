"""`ccbench compare HISTORY` on real runs over links of known rate."""

import re

import pytest

from tests.support.stored_runs import cli

pytestmark = pytest.mark.lab
SWEEP = ["all_reduce", "-b", "1M", "-e", "2M", "-n", 5, "-w", 1, "--jsonl", "history.jsonl"]


def test_of_30_runs_the_one_at_which_the_links_got_10_percent_slower_is_named(netlab, tmp_path):
    history, steady = tmp_path / "history.jsonl", tmp_path / "steady.jsonl"

    def measure(runs, rate_mbit, **variables):
        for _ in range(runs):
            result = netlab(["--hosts", 2, "--rate", rate_mbit], SWEEP, env=variables, timeout=330)
            assert result.code in (0, 5), result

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
