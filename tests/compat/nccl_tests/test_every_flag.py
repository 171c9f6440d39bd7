"""The flags of nccl-tests and rccl-tests that change how the calls are made, and the programs by their names."""

import os
import re
import sys
from pathlib import Path

import pytest

from ccbench.read import read_results
from tests.support.harness import FILES
from tests.support.nccl_layout import figures, table
from tests.support.stored_runs import cli

ONE_ROW = ["all_reduce_perf", "-b", "4K", "-e", "4K", "-n", 5, "-O", 0, "--backend", "gloo", *FILES]


def timed_calls(job, *flags):
    result = job([*ONE_ROW, *flags], inject="call_counts:note_timed_calls")
    assert result.code == 0 and [row["status"] for row in result.rows] == ["ok"], result
    lines = [line.split() for line in (result.folder / "calls").read_text().splitlines()]
    return [(name, int(address)) for name, address in lines if name != "begin_barrier"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("-m 3", ["all_reduce"] * 15), ("-z 1", ["all_reduce", "barrier"] * 5), ("-z 2", ["all_reduce"] * 5)],
)
def test_the_calls_that_are_timed(job, flags, expected):
    assert [name for name, _ in timed_calls(job, *flags.split())] == expected


def test_u_moves_the_buffers_by_elements(job):
    assert {address % 64 for _, address in timed_calls(job, "-u", 3)} == {12}


def test_c_prints_the_host_s_time_and_i_each_iteration_s(job):
    result = job([*ONE_ROW, "-C", 1, "-I", 1, "-K", 2, "-M", 1, "-y", 1, "-R", 2, "-x", 1])
    assert result.code == 0 and "cputime" in result.out and "memory taken" in result.out, result
    assert "has no symmetric registration" in result.out
    [row] = result.records("sweep")
    assert len(row["iteration_times_us"]) == 5 and 0 < row["issue_us"] <= 2 * row["worst_us"]
    assert result.records("stage")[0]["tuning"]["NCCL_CTA_POLICY"] == "1"
    [read_back] = read_results(result.folder / "stdout")[0].rows
    assert read_back.size_bytes == 4096


def test_b_0_starts_with_a_row_of_no_bytes(job):
    result = job(["all_reduce_perf", "-b", 0, "-e", "2K", "-i", 1024, "-n", 1, "--backend", "gloo"])
    assert [int(line.split()[0]) for line in table(result.out)] == [0, 1024, 2048], result


@pytest.mark.parametrize(("form", "flag"), [("csv", "-x"), ("json", "-X")])
def test_what_we_write_for_rccl_tests_we_read(job, form, flag):
    result = job([*ONE_ROW, "-Z", form, flag, f"out.{form}", "-J", "r.json"])
    [row] = read_results(result.folder / f"out.{form}")[0].rows
    assert (row.test, row.size_bytes, row.nranks, row.placement, row.wrong) == ("all_reduce", 4096, 2, "in", 0)
    assert row.time_us == pytest.approx(float(result.rows[0]["time_us"]))
    assert {row.backend for row in read_results(result.folder / "r.json")[0].rows} == {"gloo"}


@pytest.mark.parametrize("flags", ["-D 1", "-V 8", "-H 1"])
def test_only_nccl_tests_own_kernels_are_refused(flags):
    said = cli("all_reduce_perf", *flags.split(), "--dry-run")
    assert said.code == 2 and flags in said.err


@pytest.mark.parametrize("line", ["all_reduce_perf_mpi -b 8 -e 1K -f 2 -g 2", "hccl_demo --test all_reduce --nranks 2"])
def test_a_dry_run_shows_the_plan_and_starts_nothing(line, monkeypatch):
    monkeypatch.setattr(os, "fork", None)
    said = cli(*line.split(), "--backend", "gloo", "--dry-run")
    assert said.code == 0 and "all_reduce" in said.out


def test_a_shim_and_a_link_run_what_they_are_called(tmp_path, ccbench, command):
    assert ccbench("shims", "my bin").code == 0 and ccbench("shims", "my bin").code == 0
    (tmp_path / "alltoall_perf").symlink_to(Path(sys.executable).with_name("ccbench"))
    for program, test in (("my bin/all_gather_perf_mpi", "all_gather"), ("alltoall_perf", "all_to_all")):
        result = command([tmp_path / program, "-b", "1K", "-e", "1K", "-n", 1, "--backend", "mpi", *FILES])
        assert result.code == 0 and result.rows[-1]["test"] == test and figures(result.out), result


def test_shims_replace_no_real_program(tmp_path):
    (tmp_path / "sendrecv_perf").write_bytes(b"\x7fELF\xff")
    said = cli("shims", tmp_path)
    assert said.code == 2 and re.search("sendrecv_perf.*another program", said.err)
    assert [path.name for path in tmp_path.iterdir()] == ["sendrecv_perf"]
