"""Each fault that the check is there to catch, injected into real ranks."""

import pytest

from ccbench.collectives.definitions import STANDARD_TESTS
from tests.support.harness import FILES
from tests.support.stored_runs import cli
from tests.support.sweeps import QUICK


def faults_of(result):
    assert result.code == 4, result
    assert result.out.splitlines()[-1].startswith("WRONG DATA")
    return [row["faults"] for row in result.records("sweep")]


@pytest.mark.parametrize("test", ["all_reduce", "all_gather"])
def test_a_bit_flipped_once_in_a_timed_block(job, test):
    result = job([test, "--size", "64K", "-n", 4, *FILES], 3, inject="faults:flip_once_while_timing:2", hosts="abc")
    ((fault,),) = faults_of(result)
    assert [fault[key] for key in ("rank", "host", "check", "offset", "wrong")] == [2, "c", "timed", 5, 1]
    assert "one bit is flipped" in fault["cause"] and fault["expected"] != fault["found"]
    assert "rank 2 on c" in result.out


def test_wrong_data_at_one_size_on_one_rank(job):
    result = job(["-b", "1K", "-e", "8K", *QUICK], 3, inject="faults:flip:1:4096")
    assert [bool(faults) for faults in faults_of(result)] == [False, False, True, False]
    assert [row["wrong"] for row in result.rows] == ["0", "0", "1", "0"]


def test_wrong_elements_are_summed_over_the_ranks(job):
    assert job(["--size", "1K", "-n", 1, "-w", 0, *FILES], 3, inject="faults:flip:all").rows[0]["wrong"] == "3"


@pytest.mark.parametrize(("fault", "fate"), [("lose", "is missing"), ("count_twice", "was counted twice")])
def test_a_rank_lost_or_counted_twice_is_named(job, fault, fate):
    arguments = ["all_reduce", "reduce_scatter", "reduce", "-d", "float,bfloat16,int8", "--size", "16,64K", *QUICK]
    for faults in faults_of(job(arguments, 4, inject=f"faults:{fault}:2")):
        assert faults and all(f"rank 2's contribution {fate}" in fault["cause"] for fault in faults)


def test_swapped_chunks(job):
    result = job(
        ["all_gather", "all_to_all", "all_reduce", "--size", 13 * 48, *QUICK], 3, inject="faults:swap_chunks:1:3"
    )
    gathered, exchanged, reduced = (faults[0] for faults in faults_of(result))
    for fault in (gathered, exchanged):
        assert (fault["rank"], fault["offset"]) == (1, 0)
        assert fault["cause"] == "it should have come from rank 0, but it is rank 1's data, misplaced"
    # The chunks are a multiple of 13 elements, which the ramp cannot see.
    assert (reduced["rank"], reduced["check"]) == (1, "exact")


def test_operations_that_do_nothing(job):
    result = job(["all", "--size", "48,4K", "--placement", "both", *QUICK], 3, inject="faults:do_nothing")
    measured = [row for row in result.rows if row["status"] != "unsupported"]
    assert faults_of(result) and {row["status"] for row in measured} == {"wrong"}
    assert {row["test"] for row in measured} == set(STANDARD_TESTS)
    assert "nothing was written there" in result.out and "left the barrier before" in result.out
    assert "peak busBW" not in result.out


def test_wrong_data_on_mpi_exits_4_through_mpirun(ccbench):
    result = ccbench("--backend", "mpi", "--size", "1K", *QUICK, inject="faults:flip:1")
    assert faults_of(result)[0][0]["rank"] == 1


@pytest.mark.parametrize("size", ["4K", 4 * 3001])
def test_wrong_data_that_follows_the_count_names_the_library_and_no_host(job, tmp_path, size):
    result = job(["--size", size, *QUICK], inject="faults:drop_the_remainder:all")
    (row,) = result.rows
    assert faults_of(result) and row["reason"].startswith(f"gloo is wrong at the count {row['wrong_at_count']} each")
    assert int(row["wrong_at_count"]) % 2 and [each["status"] for each in result.records("host_verdict")] == ["pass"]
    assert "from the library, and from no host" in cli("report", tmp_path / "rows.csv").out


@pytest.mark.parametrize("fault", ["flip_once_at_an_odd_count:1", "flip:1"])
def test_wrong_data_that_does_not_follow_the_count_is_still_the_host_s(job, fault):
    result = job(["--size", "4K", *QUICK], inject=f"faults:{fault}")
    assert faults_of(result) and not result.rows[0]["wrong_at_count"]
    assert [each["status"] for each in result.records("host_verdict")] == ["blamed"]


def test_a_count_that_other_hosts_get_right_is_the_host_s_fault(job):
    arguments = ["--size", "4K", "--split", "node", *QUICK]
    result = job(arguments, 3, inject="faults:drop_the_remainder:2", hosts="abc")
    assert result.code == 4 and result.rows[2]["wrong_at_count"], result
    assert [each["host"] for each in result.records("host_verdict") if each["status"] == "blamed"] == ["c"]
