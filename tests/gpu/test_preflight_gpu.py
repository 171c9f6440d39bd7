"""`preflight` on real NCCL ranks that share one GPU."""

import sys

import pytest

from tests.support.harness import CCBENCH, FILES, MPIRUN, ROOT, TORCHRUN, free_port
from tests.support.scans import HOSTS, excluded

pytestmark = pytest.mark.gpu
TRAIN = ROOT / "examples/train_ddp.py"
# pytest itself holds a context on the GPU, from earlier tests.
PREFLIGHT = ["preflight", "--share-device", "--ignore", "gpu_processes,memlock,shm"]
# The script has no --share-device, so here too each rank passes for a host, and any NCCL lets them share the GPU.
AS_A_HOST = ["sh", "-c", 'exec env NCCL_HOSTID="rank-$RANK$OMPI_COMM_WORLD_RANK" NCCL_SOCKET_IFNAME=lo "$@"', "sh"]
FOUR_RANKS = {"torchrun": [*TORCHRUN, 4, "--no-python", *AS_A_HOST], "mpirun": [*MPIRUN, 4, *AS_A_HOST]}


def test_one_rank_reports_what_its_communicator_holds(job):
    result = job(["preflight", *PREFLIGHT[2:], *FILES], 1)
    assert result.code == 0 and int(result.rows[1]["communicator_bytes"]) > 2**20, result
    assert "TFLOP/s" in result.rows[2]["result"], result


@pytest.mark.parametrize("backend", ["nccl", "nccl-direct"])
def test_a_rank_that_corrupts_data_is_named(job, backend):
    arguments = [*PREFLIGHT, "--backend", backend, "--budget", 30, "--exclude-file", "bad"]
    result = job(arguments, 4, hosts=HOSTS, inject="links_faults:corrupt:2")
    assert (result.code, excluded(result)) == (4, f"{HOSTS[2]}\n"), result


@pytest.mark.parametrize("launcher", FOUR_RANKS)
def test_a_ddp_script_trains_after_the_command(command, real_times, launcher):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()} if launcher == "mpirun" else {}
    result = command([*FOUR_RANKS[launcher], *CCBENCH, *PREFLIGHT, "--", sys.executable, TRAIN], env=meeting)
    assert result.code == 0 and "trained on 4 ranks" in result.out, result


def test_a_ddp_script_trains_after_its_own_call(command, real_times):
    result = command([*FOUR_RANKS["torchrun"], sys.executable, TRAIN, "--preflight"])
    assert result.code == 0 and result.out.startswith("PASS") and "trained on 4 ranks" in result.out, result
