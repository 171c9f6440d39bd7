"""`preflight` on real NCCL ranks that share one GPU."""

import sys

import pytest

from tests.support.harness import CCBENCH, FILES, ROOT, TORCHRUN
from tests.support.scans import HOSTS, excluded

pytestmark = pytest.mark.gpu
TRAIN = ROOT / "examples/train_ddp.py"
PREFLIGHT = ["preflight", "--share-device", "--ignore", "gpu_processes,memlock,shm"]
SHARING = {"NCCL_MULTI_RANK_GPU_ENABLE": 1, "NCCL_MAX_CTAS": 8}


def test_one_rank_reports_what_its_communicator_holds(job):
    result = job(["preflight", *PREFLIGHT[2:], *FILES], 1)
    assert result.code == 0 and int(result.rows[1]["communicator_bytes"]) > 2**20, result
    assert "TFLOP/s" in result.rows[2]["result"]


@pytest.mark.parametrize("backend", ["nccl", "nccl-direct"])
def test_a_rank_that_corrupts_data_is_named(job, backend):
    arguments = [*PREFLIGHT, "--backend", backend, "--budget", 30, "--exclude-file", "bad"]
    result = job(arguments, 4, hosts=HOSTS, inject="links_faults:corrupt:2")
    assert (result.code, excluded(result)) == (4, f"{HOSTS[2]}\n"), result


def test_a_ddp_script_trains_after_the_command(command, p2p):
    guarded = ["--no-python", *CCBENCH, *PREFLIGHT, "--", sys.executable, TRAIN]
    result = command([*TORCHRUN, 4, *guarded], env=p2p | SHARING)
    assert result.code == 0 and "trained on 4 ranks" in result.out, result


def test_a_ddp_script_trains_after_its_own_call(command, p2p):
    result = command([*TORCHRUN, 4, TRAIN, "--preflight"], env=p2p | SHARING)
    assert result.code == 0 and result.out.startswith("PASS") and "trained on 4 ranks" in result.out, result
