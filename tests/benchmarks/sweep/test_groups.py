"""--pairs, --group, --split and --data-csv of `ccbench run`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccbench.cli.main import dispatch
from ccbench.compat.hccl_demo.run import box_pairs
from ccbench.core.errors import UsageError
from tests.support.harness import FILES

QUICK = ["--size", "4K", "-n", 2, "-w", 0, *FILES]
HOSTS = ["a.rack1", "a.rack1", "a.rack2", "a.rack2"]


def values(path):
    return [float(line) for line in path.read_text().splitlines()]


def test_fan_in_is_counted_and_each_message_arrives(job, tmp_path):
    result = job(["send_recv", "--pairs", "0,2,1,2", "--data-csv", "data", *QUICK], 4)
    (row,) = result.rows
    assert (result.code, row["group"], row["status"]) == (0, "pairs:0>2,1>2", "ok"), result
    assert float(row["busbw_GBps"]) == pytest.approx(2 * 4096 / float(row["time_us"]) / 1e3, 1e-5)
    (output,) = (tmp_path / "data").glob("*_output_*")
    assert output.name == "send_recv_float_4K_out_output_2.csv"
    assert values(output) == [rank + 4 * (i % 13) for rank in (0, 1) for i in range(1024)]


@pytest.mark.parametrize(
    ("fault", "said"), [("faults:lose:1", "from rank 1"), ("drop_in_faults:swap_senders:2", "it is rank 1's data")]
)
def test_wrong_data_under_pairs_names_the_receiver_and_the_sender(job, fault, said):
    result = job(["send_recv", "--pairs", "0,2,1,2", *QUICK], 3, inject=fault)
    (row,) = result.rows
    assert result.code == 4 and row["reason"].startswith("rank 2 ") and said in row["reason"], result


def test_a_group_runs_alone_and_its_root_is_a_rank_of_the_job(job, tmp_path):
    arguments = ["reduce", "--group", "2,0", "--root", 2, "-d", "bfloat16", "--data-csv", "data", *QUICK]
    result = job(arguments, 3, inject="faults:raise_at:1:4096")
    (row,) = result.rows
    assert (result.code, row["group"], row["nranks"], row["root"]) == (0, "ranks:0,2", "2", "2"), result
    files = {path.stem.partition("_in_")[2]: values(path) for path in (tmp_path / "data").iterdir()}
    assert set(files) == {"input_0", "input_2", "output_2"}
    assert files["output_2"] == [a + b for a, b in zip(files["input_0"], files["input_2"], strict=True)]
    assert files["output_2"][:3] == [1, 5, 9]


def test_split_by_node_finds_the_bad_node_and_the_slow_one(job):
    hosts = [*HOSTS, "b", "b"]
    result = job(["--split", "node", *QUICK], 6, hosts=hosts, inject="drop_in_faults:slow_and_flip:4:0.25:3")
    assert result.code == 4, result
    rows = [(row["group"], row["hosts"], row["nranks"], row["status"]) for row in result.rows]
    assert rows == [("node:0", "a.rack1", "2", "ok"), ("node:1", "a.rack2", "2", "wrong"), ("node:2", "b", "2", "ok")]
    assert "rank 3 on a.rack2" in result.rows[1]["reason"]
    assert [float(row["time_us"]) >= 250_000 for row in result.rows] == [False, False, True]


@pytest.mark.parametrize(
    ("rule", "groups"),
    [
        pytest.param("rail", [("rail:0", "2"), ("rail:1", "2")], marks=pytest.mark.lab),
        pytest.param("mod:3", [("mod:0", "2"), ("mod:1", "1"), ("mod:2", "1")], marks=pytest.mark.lab),
        ("div:3", [("div:0", "3"), ("div:1", "1")]),
    ],
)
def test_every_test_in_groups_of_any_size(job, rule, groups):
    result = job(["all", "--split", rule, *QUICK], 4, hosts=HOSTS)
    assert result.code == 0, result
    assert [(row["group"], row["nranks"], row["status"]) for row in result.rows] == [(*g, "ok") for g in groups] * 11
    assert all(row["busbw_GBps"] == "" for row in result.rows if row["nranks"] == "1")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("send_recv --pairs 0,4", "names rank 4; the job's ranks are 0 to 3"),
        ("send_recv --pairs 0,1,2", "odd number"),
        ("send_recv --pairs 0,1 --group 1,2", "names rank 0, outside --group 1,2"),
        ("all_reduce --pairs 0,1", "is for send_recv"),
        ("reduce --group 1,2 --root 0", "names rank 0, outside --group 1,2"),
        ("--group 0,4", "names rank 4"),
        ("--group 0,1 --split node", "exclude each other"),
        ("--split mod:0", "write node, rail"),
    ],
)
def test_refusals(flags, said):
    with pytest.raises(UsageError, match=said):
        dispatch([*flags.split(), "--nranks", "4", "--device", "cpu", "--dry-run"])


@pytest.mark.lab
def test_a_data_folder_that_cannot_be_made_is_refused_before_the_run(job, tmp_path):
    (tmp_path / "taken").touch()
    result = job(["--data-csv", "taken", *QUICK], 1)
    assert (result.code, result.out) == (2, "") and "--data-csv taken cannot be used as a folder" in result.err, result


def test_hccl_demos_pairs():
    assert box_pairs(dict.fromkeys(range(5), 0)) == ((0, 1), (1, 0), (2, 3), (3, 2), (4, 4))
    assert box_pairs({rank: rank // 2 for rank in range(6)}) == ((0, 2), (1, 3), (2, 4), (3, 5), (4, 0), (5, 1))


@given(st.lists(st.integers(0, 3), min_size=1, max_size=24))
def test_each_rank_sends_once_and_receives_once_whatever_the_boxes(boxes):
    pairs = box_pairs(dict(enumerate(boxes)))
    assert [sorted(side) for side in zip(*pairs, strict=True)] == [list(range(len(boxes)))] * 2
    assert len(set(boxes)) == 1 or all(src == dst or boxes[src] != boxes[dst] for src, dst in pairs)
