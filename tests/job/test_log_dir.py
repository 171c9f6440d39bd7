"""--log-dir, and the line that points to it."""

from tests.support.harness import FILES

TWO_ROWS = ["--size", "1K,2K", "-n", 2, "--timeout", 4, *FILES]


def test_a_crash_leaves_its_whole_traceback_and_the_line_says_where(job, tmp_path):
    text = "first" + " filler" * 200 + " last"
    without = job(TWO_ROWS, inject=f"faults:fail:{text}")
    assert without.code == 3 and "--log-dir DIR" in without.err and " last" not in without.err
    result = job([*TWO_ROWS, "--log-dir", "logs"], inject=f"faults:fail:{text}")
    assert result.code == 3 and "see logs/rank1.log" in result.err and "Traceback" not in result.err
    log = (tmp_path / "logs/rank1.log").read_text()
    assert "Traceback" in log and text in log and "preparing all_reduce float sum 1K" in log
    assert "BROKE" in (tmp_path / "logs/rank0.log").read_text()


def test_a_librarys_own_output_goes_to_its_ranks_log_and_still_to_stderr(job, tmp_path):
    result = job([*TWO_ROWS, "--log-dir", "logs"], inject="faults:print_as_a_library:1:NET/IB found nothing")
    assert result.code == 0 and "NET/IB found nothing" in result.err, result
    assert ["NET/IB" in (tmp_path / f"logs/rank{rank}.log").read_text() for rank in (0, 1)] == [False, True]


def test_a_hang_leaves_the_stack(job, tmp_path):
    result = job([*TWO_ROWS, "--log-dir", "logs"], inject="faults:hang_inside:1:2048")
    assert result.code == 3 and "faults.py" in (tmp_path / "logs/rank1.log").read_text(), result


def test_a_folder_that_cannot_be_made_is_refused_in_one_line(job, tmp_path):
    (tmp_path / "file").write_text("")
    result = job([*TWO_ROWS, "--log-dir", "file/logs"])
    assert result.code == 2 and result.err.count("\n") == 1 and "--log-dir file/logs cannot be written" in result.err
