"""A stage may be chosen from earlier results, and may fail without ending the launch."""

import sys

import pytest

from tests.support.harness import MPIRUN

CHOOSER = [sys.executable, "-m", "tests.support.chooser"]


@pytest.mark.parametrize("backend", ["gloo", "mpi"])
def test_an_error_a_death_and_a_hang_each_cost_only_their_stage(command, backend):
    result = command(
        [*CHOOSER, backend, "ok", "same-ok", "raise", "die", "hang", "ok", "set"], env={"GLOO_STEP": "user"}
    )
    assert result.code == 0 and not result.left, result
    first, same, *failed, last, other = (line.split()[1:] for line in result.out.splitlines())
    assert failed == [["raise", "error", "1"], ["die", "lost", "1"], ["hang", "stuck"]], result
    assert first[2] == same[2] != last[2], "only a stage that can follow keeps the workers"
    assert (first[1], other[1]) == ("None", "set")


def test_a_lost_supervisor_ends_the_launch(command):
    result = command([*CHOOSER, "gloo", "ok", "orphan", "ok"])
    assert result.code == 3 and "rank 1" in result.err and len(result.out.splitlines()) == 1, result


@pytest.mark.parametrize(("step", "said"), [("same-raise", "ZeroDivisionError"), ("ok", "can start MPI only once")])
def test_a_launcher_s_mpi_is_not_started_twice(command, step, said):
    result = command([*MPIRUN, 2, *CHOOSER, "mpi", "ok", "same-ok", step, "ok"])
    assert result.code == 3 and said in result.err and len(result.out.splitlines()) == 2, result
