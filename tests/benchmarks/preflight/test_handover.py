"""`preflight -- COMMAND`, and `ccbench.preflight()`: the job that follows finds all as its launcher left it."""

import json
import sys

import pytest

from tests.support import earlier
from tests.support.harness import CCBENCH, MPIRUN, ROOT, TORCHRUN, free_port

TRAIN = [sys.executable, ROOT / "examples/train_ddp.py"]
GUARD = [*CCBENCH, "preflight", "--device", "cpu", "--"]
DESCRIBE = "env | sort; ulimit -n; grep -E 'Sig(Ign|Blk)|Cpus_allowed:' /proc/self/status; ls /proc/self/fd"


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
def test_a_ddp_script_trains_after_it(command, launcher):
    launch = [*TORCHRUN, 2, "--no-python"] if launcher == "torchrun" else [*MPIRUN, 2]
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()} if launcher == "mpirun" else {}
    result = command([*launch, *GUARD, *TRAIN], env=meeting)
    assert result.code == 0 and result.out.endswith("trained on 2 ranks: loss 0.0000\n"), result


def test_a_ddp_script_trains_after_its_own_call(command):
    result = command([*TORCHRUN, 2, TRAIN[1], "--preflight"])
    assert result.code == 0 and result.out.startswith("PASS") and "loss 0.0000" in result.out, result


def test_the_job_has_the_launchers_environment_limits_and_exit_code(command):
    describe = ["sh", "-c", f"({DESCRIBE}) > $0; exit 7"]
    as_rank = ["env", "--ignore-signal=INT", "prlimit", "--nofile=256:4096"]
    env = {"RANK": 0, "WORLD_SIZE": 1, "LC_ALL": "C.UTF-8"}
    plain = command([*as_rank, *describe, "plain"], env=env)
    guarded = command([*as_rank, *GUARD[:-1], "--deadline", 100, "--", *describe, "guarded"], env=env)
    assert plain.code == guarded.code == 7, guarded
    assert (plain.folder / "guarded").read_text() == (plain.folder / "plain").read_text()


def test_with_no_launcher_the_job_runs_once_and_is_no_rank(command):
    result = command([*GUARD, "sh", "-c", "echo rank=$RANK"])
    assert result.code == 0 and result.out.count("rank=") == 1 and result.out.endswith("rank=\n"), result


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--", "no-such-program"], "'no-such-program' is not on PATH"),
        (["--"], "there is no command after --"),
        (["--backend", "mpi", "--", "true"], "one start of MPI"),
        (["--budget", "0.1"], "too short"),
        (["--size", "9T"], "--size 9T"),
    ],
)
def test_what_cannot_work_is_refused(ccbench, words, said):
    result = ccbench("preflight", *words)
    assert result.code == 2 and said in result.err and result.err.count("\n") == 1, result


def test_the_jobs_flags_are_not_taken_for_ours(ccbench, tmp_path):
    (page := tmp_path / "page.html").write_text(success := earlier.successes()["html"])
    result = ccbench("preflight", "--budget", "soon", "--", "true", "--html", "page.html", "--budget", 1)
    assert result.code == 2 and result.err.count("\n") == 1 and page.read_text() == success, result


@pytest.mark.parametrize(
    ("fault", "words", "blamed"),
    [
        ("none", {"PASS"}, []),
        ("corrupt", {"WRONG DATA"}, ["c"]),
        ("hang", {"INCOMPLETE"}, []),
        ("absent", {"INCOMPLETE"}, ["c"]),
        ("crawl", {"INCONCLUSIVE"}, []),
        ("slow_judge", {"INCONCLUSIVE"}, []),
        ("frozen", {"INCONCLUSIVE"}, []),
    ],
)
def test_inside_a_job_all_ranks_get_one_verdict_and_the_group_stays_usable(command, fault, words, blamed):
    result = command([*TORCHRUN, 4, ROOT / "tests/support/preflight_job.py", fault])
    assert result.code == 0, result
    ranks = [json.loads((result.folder / f"rank{rank}.json").read_text()) for rank in range(4)]
    assert ranks == [ranks[0]] * 4 and ranks[0]["total"] == 10
    for word, _, stops_job, named, hosts in ranks[0]["said"]:
        assert word in words and stops_job == (word not in ("PASS", "INCONCLUSIVE")) and set(hosts) == set("abcd")
        assert named == blamed, ranks[0]
    is_unknown = fault in ("hang", "slow_judge", "frozen")
    assert (result.folder / "bad").read_text().split() == (["unknown"] if is_unknown else blamed)


@pytest.mark.parametrize("fault", ["no_folder", "read_only"])
def test_a_file_that_rank_0_cannot_write_is_refused_on_every_rank(command, fault):
    result = command([*TORCHRUN, 2, ROOT / "tests/support/preflight_refused_job.py", fault])
    assert result.code == 0, result
    said = {(result.folder / f"rank{rank}.txt").read_text() for rank in range(2)}
    assert len(said) == 1 and "out/bad" in said.pop(), result
