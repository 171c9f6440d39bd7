"""Real jobs on NCCL ranks that share one GPU, recorded in every format and replayed there."""

import subprocess
import sys

import pytest

from tests.support import harness
from tests.support.harness import FILES, ROOT
from tests.support.replays import EVERY_CALL, analysed, implied_code

pytestmark = pytest.mark.gpu
SHARED = ["--share-device", "--samples", 1, *FILES]


def record(folder, name, *more, nranks=2):
    (folder / "log").mkdir()
    port, argv = harness.free_port(), [sys.executable, "-m", "tests.support.training_job", name, folder, *more]
    common = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,COLL", "NCCL_SOCKET_IFNAME": "lo"}
    common |= {"TORCH_NCCL_ENABLE_TIMING": 1, "NCCL_DEBUG_FILE": folder / "log/nccl.%p.log"}
    variables = (harness.rank_variables(r, nranks, port) | {"NCCL_HOSTID": f"rank-{r}"} for r in range(nranks))
    ranks = [
        subprocess.Popen([*argv, "--backend", "nccl"], cwd=ROOT, env=harness.environment(common | own))
        for own in variables
    ]
    try:
        assert [rank.wait(120) for rank in ranks] == [0] * nranks
    finally:
        for rank in ranks:
            rank.kill()


def test_fsdp_gives_one_workload_from_every_format_and_replays(job, tmp_path):
    record(tmp_path, "fsdp", "--width", "512")
    found = {way: analysed(tmp_path / way) for way in ("profiler", "dump", "dump-json", "log")}
    assert len({each.workload for each in found.values()}) == 1
    layer = 2 * 512 * 512 * 4
    for way, each in found.items():
        steps = 4 if way == "profiler" else 6
        assert each.amounts["all_gather", "all", layer] == (6 * steps, 6)
        assert each.amounts["reduce_scatter", "all", layer] == (3 * steps, 3)
    result = job(["replay", tmp_path / "dump", "--backend", "nccl", *SHARED])
    print(result.out, found["log"].workload)
    assert result.code == implied_code(result), result  # ranks that share a GPU wait for each other's turn
    assert all(row["wrong"] == "0" and float(row["time_us"]) > 0 for row in result.rows)


def test_batched_sends_give_one_workload_from_every_format(tmp_path):
    record(tmp_path, "pipeline", nranks=3)
    found = [analysed(tmp_path / way) for way in ("profiler", "dump", "log")]
    (workload,) = {each.workload for each in found}
    assert all(row["observed_us"] for each in found[:2] for row in each.rows)
    assert all(f"pairs: '{pair}'" in workload for pair in ("0>1", "1>0", "1>2", "2>1"))


def test_the_rank_that_stays_away_is_named(tmp_path):
    record(tmp_path, "ddp", "--hang", "1=absent")
    assert analysed(tmp_path / "dump").blamed[0] == ("missing_rank", [1])


@pytest.mark.parametrize("backend", ["nccl", "nccl-direct"])
def test_every_kind_of_call_on_overlapping_groups(job, tmp_path, backend):
    (tmp_path / "job.yaml").write_text(EVERY_CALL)
    result = job(["replay", "job.yaml", "--backend", backend, "--bucket", 0, *SHARED], 4)
    assert result.code == 0 and [row["wrong"] for row in result.rows] == ["0"] * EVERY_CALL.count("test:"), result
