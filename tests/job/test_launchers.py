"""Who a rank is and where rank 0 can be met, when several launchers have left their variables."""

import socket

import psutil
import pytest

from ccbench.core.errors import UsageError
from ccbench.job.launch import whole_job
from ccbench.job.launchers import detect
from ccbench.job.listener import listen
from tests.support.harness import CCBENCH, FILES, MPIRUN, free_port, wait_until
from tests.support.sweeps import QUICK, assert_checked

ALONE = {"RANK": "0", "WORLD_SIZE": "1", "LOCAL_RANK": "0"}
MASTER = {"MASTER_ADDR": "gpu03"}
SMALL = ["--size", "1K", *QUICK]


def srun(rank, node="gpu03", local_rank=0):
    place = {"PROCID": rank, "LOCALID": local_rank, "STEP_NUM_TASKS": 4, "JOB_ID": 77, "STEP_ID": 0}
    variables = {f"SLURM_{name}": str(value) for name, value in place.items()}
    return variables | {"SLURM_STEP_NODELIST": "gpu[03-04]", "SLURMD_NODENAME": node}


def open_mpi(rank, namespace="prterun-gpu03-5@1"):
    place = {"RANK": rank, "SIZE": 2, "LOCAL_RANK": 0, "LOCAL_SIZE": 1}
    return {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in place.items()} | {"PMIX_NAMESPACE": namespace}


MPICH = {"PMI_RANK": "1", "PMI_SIZE": "2", "MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "1"}


@pytest.mark.parametrize(
    ("environ", "launcher"),
    [
        (open_mpi(1) | ALONE, "mpirun"),
        (MPICH | ALONE, "mpiexec"),
        (MPICH | {"RANK": "0", "WORLD_SIZE": "2"}, "mpiexec"),
    ],
)
def test_a_rank_that_is_left_over_from_a_container_yields_to_mpi(environ, launcher):
    identity = detect(environ | MASTER)
    assert (identity.launcher, identity.rank, identity.size) == (launcher, 1, 2)


def test_mpirun_in_a_container_that_is_rank_0_of_1_makes_one_job(command):
    result = command([*MPIRUN, 2, *CCBENCH, "--backend", "mpi", *SMALL], env=ALONE)
    assert_checked(result, 2, ["all_reduce"])


@pytest.mark.parametrize(
    ("environ", "counts"),
    [
        (srun(1) | ALONE, "WORLD_SIZE=1 .*SLURM_STEP_NUM_TASKS=4"),
        (open_mpi(1) | ALONE | {"WORLD_SIZE": "3"}, "WORLD_SIZE=3 .*OMPI_COMM_WORLD_SIZE=2"),
    ],
)
def test_a_contradiction_is_refused_with_both_counts(environ, counts):
    with pytest.raises(UsageError, match=counts):
        detect(environ | MASTER)


def test_mpirun_inside_slurm_has_one_port_though_only_the_other_nodes_are_in_a_step():
    first = detect(open_mpi(0) | MASTER | {"SLURM_JOB_ID": "77", "SLURM_PROCID": "0"})
    other = detect(open_mpi(1) | MASTER | srun(0, "gpu04"))
    assert first.port == other.port != detect(open_mpi(1, "prterun-gpu03-9@1") | MASTER | srun(0, "gpu04")).port
    assert first.job_id == other.job_id


def test_sruns_plugin_for_cray_is_not_pals():
    identity = detect(srun(3, "gpu04", 1) | {"PALS_RANKID": "3", "PALS_APID": "77.0", "PALS_NODEID": "1"})
    assert (identity.launcher, identity.rank, identity.size, identity.local_rank) == ("srun", 3, 4, 1)


@pytest.mark.parametrize(
    ("nodes", "roles"),
    [
        (["gpu03", "gpu03", "gpu04", "gpu04"], ["", "", "", ""]),
        (["gpu04", "gpu04", "gpu03", "gpu03"], ["calls", "", "keeps", ""]),
    ],
)
def test_the_first_listed_host_points_to_rank_0_where_that_is_elsewhere(nodes, roles):
    assert [detect(srun(rank, node, rank % 2)).redirector for rank, node in enumerate(nodes)] == roles


def test_a_gpu_that_the_scheduler_hides_is_no_ranks_fault(job):
    result = job(SMALL, inject="faults:fail:NCCL error, Cuda failure 101 'invalid device ordinal'", hosts=["a", "b"])
    assert result.code == 3 and "--gpu-bind=none" in result.err and not result.records()[-1]["hosts"], result


@pytest.mark.lab
def test_two_jobs_on_one_master_port_do_not_merge(job):
    each = {0: {"SLURM_JOB_ID": 77}, 1: {"SLURM_JOB_ID": 78}}
    result = job(["accept", "smoke", "--timeout", 3, *FILES], each=each, hosts=["ours", "theirs"])
    assert result.codes == [3, 2] and "another job is using this master port" in result.err, result
    assert "rank 1 never joined" in result.err and "theirs" not in result.out


@pytest.mark.parametrize("master", ["[::1]", pytest.param("::1", marks=pytest.mark.lab)])
def test_the_ipv6_loopback_is_met_and_nothing_else_is_listened_on(job, master):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this host has no IPv6")
    port, addresses = free_port(), set()

    def look(ranks):
        def listens():
            connections = psutil.Process(ranks[0].pid).net_connections()
            addresses.update(each.laddr.ip for each in connections if each.laddr.port == port)
            return addresses

        wait_until(listens, "rank 0 did not listen", every_s=0.01)

    result = job([*SMALL, "--timeout", 30], env={"MASTER_ADDR": master, "MASTER_PORT": port}, meanwhile=look)
    assert result.code == 0 and addresses == {"::1"}, result


def test_no_other_program_gets_the_port_of_a_local_job_before_rank_0_listens():
    port = int(whole_job(2)[0]["MASTER_PORT"])
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(("127.0.0.1", port))
    with pytest.raises(ConnectionRefusedError):  # so a rank can tell that rank 0 has not started
        socket.create_connection(("127.0.0.1", port))
    with listen("127.0.0.1", port, 2), socket.create_connection(("127.0.0.1", port)):
        pass


def test_checks_that_would_start_mpi_twice_are_refused_beforehand(command, tmp_path):
    checks = "  - {name: a, test: barrier}\n  - {name: b, test: barrier, env: {UCX_TLS: tcp}}\n"
    (tmp_path / "suite.yaml").write_text(f"backend: mpi\nchecks:\n{checks}")
    result = command([*MPIRUN, 2, *CCBENCH, "accept", "suite.yaml"])
    assert result.code == 2 and "MPI starts only once" in result.err and not result.out, result


@pytest.mark.lab
def test_a_bad_flag_on_one_rank_is_named_there_and_excludes_no_host(command, tmp_path):
    rank = f"{' '.join(CCBENCH)} accept smoke --timeout 3 --exclude-file bad"
    env = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    result = command(["sh", "-c", f"RANK=1 {rank} --lable x & RANK=0 {rank}; echo $?; wait $!"], env=env)
    assert result.code == 2 and "--lable" in result.err and result.out.endswith("\n3\n"), result
    assert (tmp_path / "bad").read_text() == "unknown\n"


def test_suites_that_differ_between_ranks_are_refused_with_the_key(command, tmp_path):
    for rank, iters in enumerate([3, 4]):
        first = "{name: a name that fills the first sixty characters of both suites, test: barrier}"
        (tmp_path / f"{rank}.yaml").write_text(f"name: s\nchecks: [{first}, {{test: barrier, iters: {iters}}}]\n")
    result = command([*MPIRUN, 2, "sh", "-c", f"exec {' '.join(CCBENCH)} accept $PMIX_RANK.yaml --backend mpi"])
    assert result.code == 2 and "checks.2.iters is 3 on rank 0" in result.err and "but 4 on rank 1" in result.err, (
        result
    )
