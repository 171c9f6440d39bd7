"""`ccbench links` on real gloo and MPI ranks, with faults injected."""

from itertools import permutations

import pytest

from ccbench.read import read_results
from tests.support.harness import CCBENCH, FILES, MPIRUN
from tests.support.links_fabric import judged
from tests.support.scans import HOSTS, excluded, named, with_status

SCAN = ["links", "--size", "64K", "-n", 1, "--exclude-file", "bad", *FILES]
# So that a busy machine slows nothing down enough.
ANY_LATENCY = ["--tolerance", "99.99"]
ANY_SPEED = ["--scaleup-bw", "1B/s", "--scaleout-bw", "1B/s", *ANY_LATENCY]


def test_a_healthy_scan_has_each_ordered_pair_once_and_holds_no_more_as_it_goes(job, tmp_path):
    (tmp_path / "bad").write_text("earlier\n")
    result = job([*SCAN, *ANY_SPEED], 4, hosts=["a", "a", "b", "b"], inject="links_faults:note_resources")
    assert (result.code, named(result), excluded(result)) == (0, [], ""), result
    assert [(int(row["src_rank"]), int(row["dst_rank"])) for row in result.rows] == list(permutations(range(4), 2))
    assert [row["path"] for row in result.rows[:3]] == ["scaleup", "rail", "cross"]
    for row in result.rows:
        assert (row["status"], row["wrong"], row["size_bytes"], row["rows_planned"]) == ("ok", "0", "65536", "12")
        assert float(row["bw_GBps"]) > 0 and float(row["latency_us"]) > 0
        # The two ranks of a host share its NIC.
        assert row["concurrent"] == ("2" if row["path"] == "scaleup" else "1")
    assert "no slow link among 12 pairs" in result.out and "--exclude" not in result.out
    assert result.out.endswith("held to --scaleup-bw 1B/s and --scaleout-bw 1B/s; exit 0\n")
    files = [int(line.split()[0]) for line in (tmp_path / "held-1").read_text().splitlines()]
    assert len(files) == 3 and files[2] <= files[1]
    assert not any("NCCL" in name for name in result.records("run")[0]["tuning"])


def test_a_slow_sender_is_named_and_timed_to_arrival_and_the_files_give_the_same_verdict(job):
    result = job(
        [*SCAN, "--scaleout-bw", "240kB/s", *ANY_LATENCY], 4, hosts=HOSTS, inject="links_faults:late:2>any:0.3"
    )
    assert (result.code, named(result), excluded(result)) == (1, [("slow_host", [2], ["c"])], "c\n"), result
    assert with_status(result, "slow") == {(2, 0), (2, 1), (2, 3)}
    assert "host c is slow over the network when sending" in result.out and "--exclude=c\n" in result.out
    assert "kB/s in 3 pairs" in result.out and "% of --scaleout-bw 240kB/s" in result.out and "GB/s" not in result.out
    assert all(float(row["bw_GBps"]) <= 65536 / 0.3 / 1e9 for row in result.rows if row["src_rank"] == "2")
    alone = [sample for sample in result.records("link_sample") if sample["phase"] == "alone"]
    assert len({sample["dst_rank"] for sample in alone}) >= 2 and {sample["concurrent"] for sample in alone} == {1}
    for name in ("rows.csv", "run.jsonl"):
        (stored,) = read_results(result.folder / name)
        assert not stored.lacks and judged(stored.rows, scaleout_bw=240e-6).blamed == ("c",)


def test_a_rank_that_corrupts_data_is_named(job):
    result = job([*SCAN, *ANY_SPEED], 3, hosts=HOSTS, inject="links_faults:corrupt:1")
    assert (result.code, named(result), excluded(result)) == (4, [("wrong_host", [1], ["b"])], "b\n"), result
    assert with_status(result, "wrong") == {(0, 1), (2, 1)}
    assert "first at offset 77" in result.out and "one bit is flipped" in result.out
    assert "6 rows (4 ok, 2 wrong)" in result.out


def test_a_transfer_that_delivers_nothing_is_wrong_unless_unchecked(job, tmp_path):
    result = job([*SCAN, *ANY_SPEED], 2, hosts=HOSTS, inject="links_faults:deliver_nothing:1>0")
    assert (result.code, named(result)) == (4, [("wrong_undecided", [0, 1], [])]), result
    assert "nothing was written" in result.out and "with more hosts" in result.out
    (tmp_path / "rows.csv").unlink()
    result = job([*SCAN, *ANY_SPEED, "--no-check"], 2, hosts=HOSTS, inject="links_faults:deliver_nothing:1>0")
    assert [(row["status"], row["wrong"]) for row in result.rows] == [("unchecked", "")] * 2
    assert result.out.splitlines()[-1].startswith("UNCHECKED")


def test_the_scan_goes_on_past_a_host_that_cannot_connect(job):
    result = job([*SCAN, *ANY_SPEED], 4, hosts=HOSTS, inject="links_faults:unreachable:0")
    assert (result.code, named(result), excluded(result)) == (1, [("failed_host", [0], ["a"])], "a\n"), result
    assert with_status(result, "ok") == set(permutations((1, 2, 3), 2))
    assert {(row["bw_GBps"], row["status"]) for row in result.rows if row["src_rank"] == "0"} == {("", "failed")}


def test_the_scan_goes_on_past_a_pair_that_hangs(job):
    result = job([*SCAN, *ANY_SPEED, "--timeout", 20], 3, hosts=HOSTS, inject="links_faults:swallow:1>2")
    assert (result.code, named(result), excluded(result)) == (1, [("failed_link", [1, 2], [])], ""), result
    assert with_status(result, "failed") == {(1, 2), (2, 1)} and len(with_status(result, "ok")) == 4


@pytest.mark.lab
def test_a_pair_that_cannot_be_given_up_is_a_failed_row_of_a_broken_run(job, tmp_path):
    (tmp_path / "bad").touch()
    result = job([*SCAN, *ANY_SPEED, "--timeout", 15], 3, hosts=HOSTS, inject="links_faults:block:0>1")
    assert (result.code, excluded(result), result.left) == (3, "unknown\n", []), result
    assert with_status(result, "failed") == {(0, 1), (1, 0)} and len(with_status(result, "ok")) == 4


@pytest.mark.parametrize(("signal", "hosts"), [("SIGINT", "unknown\n"), ("SIGKILL", "c\n")])
def test_a_broken_scan_keeps_its_rows_and_leaves_no_all_clear(job, tmp_path, signal, hosts):
    (tmp_path / "bad").write_text("earlier\n")
    result = job(SCAN, 4, hosts=HOSTS, inject=f"links_faults:signal_in_round:2:{signal}:2")
    assert (result.code, excluded(result)) == (3, hosts), result
    assert [row["rows_planned"] for row in result.rows] == ["12"] * 4
    assert "no verdict" in result.out and "no slow link" not in result.out


def test_scale_validation_takes_hccl_demo_s_pairs_and_limit(job):
    env = {"HCCL_TEST": "scale_validation", "HCCL_EXPECTED_SCALEOUT_BW": 5 * 10**12, "HCCL_RANKS_PER_NODE": 2}
    result = job(["--scaleup-bw", "1B/s", *FILES], 4, env | {"HCCL_DEMO_TEST_SIZE": 4096, "HCCL_DEMO_TEST_LOOP": 2})
    assert result.code == 1, result
    assert with_status(result, "ok") == {(0, 1), (1, 0), (2, 3), (3, 2)}
    assert with_status(result, "slow") == {(0, 2), (2, 0), (1, 3), (3, 1)}
    assert "slow everywhere along a rail" in result.out and "0% of scaleout_bw 5000 GB/s" in result.out


def test_on_mpi(command):
    arguments = [*SCAN, *ANY_SPEED, "--backend", "mpi", "--ranks-per-node", 1]
    result = command([*MPIRUN, 3, *CCBENCH, *arguments], inject="links_faults:corrupt:2")
    assert (result.code, [found[:2] for found in named(result)]) == (4, [("wrong_host", [2])]), result
    assert with_status(result, "wrong") == {(0, 2), (1, 2)} and len(with_status(result, "ok")) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--scope", "scaleout"], "--scope scaleout holds no pair"),
        (["--size", "900T"], "--size 900T needs 900 TiB on each rank"),
    ],
)
def test_what_the_ranks_refuse_leaves_no_all_clear(job, tmp_path, arguments, message):
    (tmp_path / "bad").touch()
    result = job(["links", "--exclude-file", "bad", *arguments])
    assert (result.code, excluded(result)) == (2, "unknown\n") and message in result.err, result


def test_rank_0_s_unwritable_exclude_file_sends_all_ranks_home(job):
    result = job(["links", "--exclude-file", "nowhere/bad"])
    assert result.codes == [2, 2] and result.err.count("cannot be written") == 1, result


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["links", "--nranks", 1], "a link needs two ranks"),
        (["links", "--tolerance", "0.15"], "write it with the % sign"),
        (["links", "--exclude-file", "suite.yaml"], "is not a list of hosts"),
        (["links", "--exclude-file", "x", "--csv", "./x"], "give each its own file"),
        (["scale_validation", "all_reduce"], "run it by itself"),
        (["scale_validation", "--dtype", "half"], "has no meaning for scale_validation"),
    ],
)
def test_bad_input_gets_one_line(ccbench, tmp_path, arguments, message):
    (tmp_path / "suite.yaml").write_text("name: mine\n")
    result = ccbench(*arguments)
    assert result.code == 2 and message in result.err and result.err.count("\n") == 1, result
    assert (tmp_path / "suite.yaml").read_text() == "name: mine\n"


def test_a_dry_run_gives_the_coverage(ccbench):
    result = ccbench("links", "--dry-run", "--device", "cpu", "--nranks", 512, "--ranks-per-node", 8)
    assert "7680 of 261632 ordered pairs" in result.out and "in 15 rounds" in result.out, result
    assert "512 of 512 ranks send and receive over the network" in result.out
