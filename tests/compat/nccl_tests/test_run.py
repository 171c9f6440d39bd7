"""The nccl-tests drop-in on real ranks."""

import json
import re
import shutil
from statistics import fmean

import pytest

from ccbench.read import read_results
from tests.support.harness import CCBENCH, FILES, MPIRUN, TORCHRUN
from tests.support.nccl_layout import ORACLE, figures, oracle_commands, table, what_ran

GLOO = ["--backend", "gloo", *FILES]
ONE_SIZE = ["-b", "64K", "-e", "64K", "-n", 2]
# From the GetBw function of each of nccl-tests' sources: algBW over size / time, and busBW over algBW.
FACTORS = {
    "all_reduce": lambda n: (1, 2 * (n - 1) / n),
    "hypercube": lambda n: ((n - 1) / n, 1),
    **dict.fromkeys(["broadcast", "reduce", "send_recv"], lambda n: (1, 1)),
}
IN_EVERY_RUN = ("all_gather-3.log", "all_reduce-json-2.log")
ALSO_ON_MPI = ("reduce_scatter-3.log", "alltoallv-3.log", "hypercube-4.log", "all_reduce-all-types-2.log")
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")


def shape(value):
    """A JSON document without its values."""
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items() if key not in ("ccbench", "env", "nccl_version")}
    return shape(value[0]) if isinstance(value, list) else isinstance(value, str)


@pytest.mark.parametrize(
    ("log", "nranks", "words", "backend"),
    [
        pytest.param(*each, backend, marks=[pytest.mark.lab] * (each[0] not in IN_EVERY_RUN or backend == "mpi"))
        for each in oracle_commands()
        for backend in ["gloo", *["mpi"] * (each[0] in ALSO_ON_MPI)]
    ],
)
def test_it_prints_what_the_real_nccl_tests_printed(job, ccbench, log, nranks, words, backend):
    theirs = (ORACLE / log).read_text()
    if "8G" in words:  # more than a CPU's memory need hold
        words = [word.replace("8G", "128M") for word in words]
        theirs = re.sub(r"(?m)^ +(536870912|2147483648|8589934592) .*\n", "", theirs)
        theirs = theirs.replace("8589934592", str(2**27))
    if backend == "gloo":
        result = job([*words, *GLOO], nranks)
    else:
        result = ccbench(*words, "--backend", "mpi", "--nranks", nranks, *FILES)
    assert result.code == 0, result
    left_out = re.findall(r"(?m)^# (\w+) (\w*) ?is left out", result.out)
    named = [line for line in table(theirs) if any({*filter(None, words)} <= {*line.split()} for words in left_out)]
    assert what_ran(result.out) == [line[:52] for line in table(theirs) if line not in named]
    if not named:
        wrong = [[cells[3], cells[7]] for cells in figures(theirs)]
        assert [[cells[3], cells[7]] for cells in figures(result.out)] == wrong
    for line in theirs.splitlines():
        if line.startswith("#") and not re.search("nccl-tests version|Rank|Avg bus|Writing JSON", line):
            assert line in result.out.splitlines()
    for row in (row for row in result.rows if row["busbw_GBps"]):
        alg_factor, bus_factor = FACTORS.get(row["test"], lambda n: (1, (n - 1) / n))(nranks)
        algbw = alg_factor * int(row["size_bytes"]) / float(row["time_us"]) / 1e3
        assert [float(row["algbw_GBps"]), float(row["busbw_GBps"])] == pytest.approx([algbw, algbw * bus_factor], 1e-5)
    if "-J" in words:
        ours, real = (json.loads((folder / words[-1]).read_text()) for folder in (result.folder, ORACLE))
        assert shape(ours) == shape(real)
        assert ours["config"] | {"devices": 0, "parallel_init": "false"} == real["config"] | {"devices": 0}


def test_cycles_roots_timestamps_and_a_limit_that_is_met(job, tmp_path):
    (tmp_path / "out.json").write_text("earlier")
    env = {"NCCL_TESTS_MIN_BW": "0.00001", "NCCL_ALGO": "Ring", "API_PASSWORD": "hunter2"}
    flags = ["-r", "all", "-N", 2, "-S", 1, "-c", 3, "-z", 3, "-J", "out.json"]
    result = job(["broadcast_perf", *ONE_SIZE, *flags, *GLOO], env=env)
    assert result.code == 0, result
    assert [line.split()[-1] for line in what_ran(result.out)] == ["0", "1", "0", "1"]
    assert [(row["cycle"], row["rows_planned"]) for row in result.rows] == [("0", "4")] * 2 + [("1", "4")] * 2
    assert all(re.search(r"  \d{4}-\d\d-\d\d \d\d:\d\d:\d\d$", line) for line in table(result.out))
    assert "broadcast on gloo has only the in-place form: both column groups show it" in result.out
    assert {row["placement"] for row in result.rows} == {"in"}
    mean = float(re.search(r"Avg bus bandwidth    : ([\d.]+) OK", result.out)[1])
    assert mean == pytest.approx(fmean(float(row["busbw_GBps"]) for row in result.rows), 1e-4)
    assert (tmp_path / "out.json").read_text() == "earlier"
    text = (tmp_path / "out.json.0").read_text()
    assert "NCCL_ALGO=Ring" in json.loads(text)["env"] and "hunter2" not in text


def test_a_limit_that_is_missed_fails_also_without_the_table(job, tmp_path):
    arguments = ["all_reduce_perf", *ONE_SIZE, "--backend", "gloo", "--csv", "-", "-J", "out.json"]
    result = job(arguments, env={"NCCL_TESTS_MIN_BW": "5000"})
    assert result.code == 1 and "#" not in result.out, result
    assert json.loads((tmp_path / "out.json").read_text())["average_bus_bandwidth"]["okay"] == "false"


def test_one_rank_passes_no_limit_and_no_check_is_not_ok(job):
    result = job(["sendrecv_perf", *ONE_SIZE, "-c", 0, *GLOO], 1, env={"NCCL_TESTS_MIN_BW": "0.00001"})
    assert result.code == 1 and "NOTHING CROSSES A LINK" in result.out, result
    assert re.search("Avg bus bandwidth .* FAILED", result.out)
    assert [row["status"] for row in result.rows] == ["unchecked"] and figures(result.out)[0][3] == "N/A"


def test_wrong_data_in_a_group_other_than_rank_0s(job):
    arguments = ["all_reduce_perf", "-b", "1K", "-e", "4K", "-f", 4, "-n", 2, *GLOO]
    result = job(arguments, 4, env={"NCCL_TESTS_SPLIT": "MOD 2"}, inject="faults:flip:3:4096")
    assert result.code == 4, result
    assert re.findall(r"Rank +\d Group +(\d)", result.out) == ["0", "1", "0", "1"]
    assert [cells[3] for cells in figures(result.out)] == ["0", result.rows[3]["wrong"]] != ["0", "0"]
    assert "# Out of bounds values : 1 FAILED" in result.out and "group mod:1: rank 3 on" in result.out
    both = fmean(float(row["time_us"]) for row in result.rows[:2])
    assert float(figures(result.out)[0][0]) == pytest.approx(both, abs=0.1)


def test_a_broken_run_has_no_footer(job, tmp_path):
    arguments = ["all_gather_perf", "-b", "1K", "-e", "4K", "-f", 4, "-n", 2, "-J", "out.json", *GLOO]
    result = job(arguments, inject="faults:raise_at:1:4096")
    assert result.code == 3 and len(table(result.out)) == 1, result
    assert "Out of bounds" not in result.out and result.out.splitlines()[-1].startswith("# BROKE")
    document = json.loads((tmp_path / "out.json").read_text())
    assert "out_of_bounds" not in document and "ECC" in document["errors"][0]


def test_the_cpu_must_be_asked_for(job, ccbench):
    for result in (job(["all_reduce_perf"]), ccbench("all_reduce_perf", "-g", 8), ccbench("hccl_demo")):
        assert (result.code, result.out) == (2, ""), result
        assert len(result.err.splitlines()) == 1 and "--backend gloo" in result.err


@pytest.mark.parametrize(
    ("flags", "said"),
    [("-g 2 --nranks 3", "multiple of -g 2"), ("-J no/out.json", "-J 'no/out.json' cannot be written")],
)
def test_refusals_before_any_rank_starts(ccbench, flags, said):
    result = ccbench("all_reduce_perf", "--backend", "gloo", *flags.split())
    assert result.code == 2 and said in result.err, result


def test_each_process_of_a_launcher_starts_its_own_ranks(job):
    result = job(["all_reduce_perf", *ONE_SIZE, "-g", 2, *GLOO], 1)
    assert result.code == 0 and result.rows[0]["nranks"] == "2" and not result.left, result


@pytest.mark.lab
@needs_mpi
@pytest.mark.parametrize(
    ("launcher", "flags", "env", "nranks"),
    [
        ([], "-b 8 -e 1M -f 2 -g 4 --backend gloo", {}, 4),
        ([], "-b 8 -e 1M -f 2 -g 2 -t 2 --backend mpi", {}, 4),
        ([], "-b 8 -e 1M -f 2 -g 4 --backend gloo", {"NCCL_TESTS_SPLIT": "OR 0x1"}, 2),
        ([*MPIRUN, 4, "-N", 4], "-b 8 -e 1M -f 2 -g 1 --backend gloo", {}, 4),
        ([*MPIRUN, 4], "-b 8 -e 1M -f 2 -g 1 --backend gloo", {"NCCL_TESTS_SPLIT": "AND 0x1"}, 2),
        ([*MPIRUN, 2], "-b 8 -e 1M -f 2 -g 2 --backend gloo", {}, 4),
        # Not knowing that they share a host, the processes meet through MPI.
        ([*MPIRUN, 2, "env", "-u", "OMPI_COMM_WORLD_LOCAL_SIZE"], "-b 8 -e 1M -f 2 -g 2 --backend gloo", {}, 4),
        ([*TORCHRUN, 2, "--no-python"], "-b 8 -e 1M -f 2 -g 2 --backend gloo", {}, 4),
    ],
)
def test_the_readmes_commands_and_other_launches(command, launcher, flags, env, nranks):
    result = command([*launcher, *CCBENCH, "all_reduce_perf", *flags.split(), *FILES], env=env)
    assert result.code == 0 and len(table(result.out)) == 18 and result.out.count("#  Rank") == 4, result
    assert {(row["nranks"], row["status"]) for row in result.rows} == {(str(nranks), "ok")}
    assert not result.left


def test_a_sweep_that_cannot_fit_ends_at_the_size_that_does(job):
    arguments = ["all_reduce_perf", "-b", "1M", "-e", "1024G", "-f", 2, "-n", 2, *GLOO]
    result = job(arguments, inject=f"drop_in_faults:free_memory:{20 * 2**20}")
    assert result.code == 0 and "the largest size is lowered to 4M" in result.out, result
    assert [int(row["size_bytes"]) for row in result.rows] == [2**20, 2**21, 2**22]


@pytest.mark.parametrize(("checks", "third"), [pytest.param(2, "burst", marks=pytest.mark.lab), (3, "exact")])
def test_each_check_that_was_asked_for_is_made(job, checks, third):
    result = job(["all_reduce_perf", *ONE_SIZE, "-c", checks, *GLOO], inject="drop_in_faults:flip_after_checks:2")
    assert result.code == 4 and f"wrong in the {third} check" in result.out, result


def test_the_table_has_the_fixed_columns_of_nccl_tests_and_is_read_back(job, tmp_path):
    result = job(["all_gather_perf", "-b", 8, "-e", 512, "-f", 8, "-n", 2, *GLOO], 3)
    assert result.code == 0, result
    assert what_ran(result.out) == [
        "           0             0     float    none      -1",
        "          48             4     float    none      -1",
        "         480            40     float    none      -1",
    ]
    assert "# Out of bounds values : 0 OK" in result.out.splitlines()
    [stored] = read_results(tmp_path / "stdout")
    printed = [float(row["time_us"]) for row in result.rows if row["size_bytes"] != "0"]
    assert [row.time_us for row in stored.rows] == pytest.approx(printed, abs=0.06)
