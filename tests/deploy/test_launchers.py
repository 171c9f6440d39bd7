"""`accept smoke` on several hosts under each real launcher, with no MASTER_PORT.

MPICH and OMPI5 name the folders of those two, as made by `micromamba create -p FOLDER -c conda-forge mpich`.
"""

import os
import shlex
from pathlib import Path

import pytest

from tests.support import slurm_lab
from tests.support.harness import ROOT

pytestmark = pytest.mark.lab
SMOKE = ["ccbench", "accept", "smoke", "--jsonl", "run.jsonl", "--exclude-file", "bad-hosts", "--timeout", "60"]
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
TWO_HOSTS = ["node0", "node1"]


@pytest.fixture(scope="module")
def cluster():
    with slurm_lab.cluster(3) as slurm:
        yield slurm


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.reset()


def assert_passed(result, launcher, hosts):
    assert result.code == 0 and not result.left and result.out.count("PASS: 2 of 2 checks passed") == 1, result
    (run,) = result.records("run")
    assert (run["launcher"], [rank["host"] for rank in run["ranks"]]) == (launcher, hosts)
    assert (result.folder / "bad-hosts").read_text() == ""


@pytest.mark.parametrize("plugin", ["none", "pmi2", "cray_shasta"])
def test_srun(slurm, command, plugin):
    result = command(slurm.inside("srun", f"--mpi={plugin}", "--nodes", 2, "--ntasks-per-node", 2, *SMOKE))
    assert_passed(result, "srun", ["node0", "node0", "node1", "node1"])


def test_srun_with_rank_0_not_on_the_first_listed_host(slurm, command, tmp_path):
    hosts = ["node2", "node0", "node1", "node0"]
    (tmp_path / "order").write_text("\n".join(hosts))
    srun = ["srun", "--distribution=arbitrary", "--ntasks", 4, *SMOKE]
    assert_passed(command(slurm.inside(*srun), env={"SLURM_HOSTFILE": "order"}), "srun", hosts)


def test_the_sbatch_script(slurm, tmp_path):
    result = slurm.submit(tmp_path, "--nodes", 2, "--ntasks-per-node", 1, ROOT / "deploy/slurm/accept.sbatch")
    assert result.code == 0 and "PASS: 2 of 2 checks passed; 2 ranks on 2 hosts" in result.out, result


def installed(variable):
    """Its launcher, and what makes mpi4py load its library."""
    if not (folder := os.environ.get(variable)):
        pytest.skip(f"{variable} names no folder in which that MPI is installed")
    library = next(Path(folder, "lib").glob("libmpi.so.??"))
    return Path(folder, "bin/mpiexec"), {"MPI4PY_LIBMPI": library}


MEETINGS = pytest.mark.parametrize("meeting", [{}, {"MASTER_ADDR": "node0"}], ids=["through MPI", "MASTER_ADDR"])


@MEETINGS
@pytest.mark.parametrize("mpi", ["the system's", "OMPI5", "MPICH"])
def test_mpirun_inside_sbatch(slurm, tmp_path, mpi, meeting):
    """Open MPI starts its daemons as a step, so that only the other nodes have a step's variables."""
    mpirun, env = installed(mpi) if mpi.isupper() else ("mpirun", {})
    script = shlex.join([str(mpirun), *SMOKE])
    result = slurm.submit(tmp_path, "--nodes", 2, "--ntasks-per-node", 1, "--wrap", script, env=AS_ROOT | env | meeting)
    assert_passed(result, "mpiexec" if mpi == "MPICH" else "mpirun", TWO_HOSTS)


@MEETINGS
def test_mpichs_mpiexec(slurm, command, meeting):
    mpiexec, env = installed("MPICH")
    options = ["-launcher", "rsh", "-launcher-exec", slurm.remote_shell, "-hosts", "node0,node1", "-n", 2]
    assert_passed(command(slurm.inside(mpiexec, *options, *SMOKE), env=env | meeting), "mpiexec", TWO_HOSTS)


def test_mpichs_mpiexec_in_a_pod_that_has_rank(slurm, command):
    mpiexec, env = installed("MPICH")
    result = command(slurm.inside(mpiexec, "-n", 2, *SMOKE), env=env | {"RANK": 0, "WORLD_SIZE": 1})
    assert_passed(result, "mpiexec", ["node0", "node0"])


@MEETINGS
def test_open_mpi_5(slurm, command, meeting):
    mpirun, env = installed("OMPI5")
    options = ["--prtemca", "plm_ssh_agent", slurm.remote_shell, "--host", "node0,node1", "-n", 2]
    options += [word for name in ("PATH", "PYTHONPATH", *env, *meeting) for word in ("-x", name)]
    result = command(slurm.inside(mpirun, *options, *SMOKE), env=AS_ROOT | env | meeting)
    assert_passed(result, "mpirun", TWO_HOSTS)


@pytest.mark.parametrize(
    "meeting",
    ["--node-rank $SLURM_NODEID --master-addr node0", "--rdzv-backend c10d --rdzv-endpoint node0 --rdzv-id 7"],
    ids=["static", "c10d"],
)
def test_torchrun(slurm, command, meeting):
    torchrun = f"exec torchrun --nnodes 2 {meeting} --no-python {shlex.join(SMOKE)}"
    assert_passed(command(slurm.inside("srun", "--nodes", 2, "sh", "-c", torchrun)), "torchrun", TWO_HOSTS)
