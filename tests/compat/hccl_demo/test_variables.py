"""Every field of hccl_demo's EnvData, by its variable, by a flag and in YAML, in `ccbench run`."""

import shlex

import pytest

from tests.support.harness import CCBENCH, FILES, free_port

# The field, its variable's text, and our key with its text. `rank` differs from rank to rank, and has its own test.
REDUCE = {
    "testType": ("HCCL_DEMO_TEST=reduce", "test: reduce"),
    "root": ("HCCL_DEMO_TEST_ROOT=2", "root: 2"),
    "measureType": ("HCCL_DEMO_MEASURE=latency", "measure: latency"),
    "dataType": ("HCCL_DATA_TYPE=bfloat16", "dtype: bfloat16"),
    "sizeMin": ("HCCL_SIZE_RANGE_MIN=64", "min_size: 64"),
    "sizeMax": ("HCCL_SIZE_RANGE_MAX=1024", "max_size: 1K"),
    "sizeInc": ("HCCL_SIZE_RANGE_INC=2", "factor: 4"),
    "redop": ("HCCL_REDUCTION_OP=max", "op: max"),
    "numIters": ("HCCL_DEMO_TEST_LOOP=3", "iters: 3"),
    "dataCSVPath": ("HCCL_DEMO_DATA_CSV=data", "data_csv: data"),
    "resultsCSVPath": ("HCCL_DEMO_RESULT_CSV=rows.csv", "csv: rows.csv"),
    "customComm": ("HCCL_DEMO_CUSTOM_COMM=0,2", "group: 0,2"),
}
SEND = {
    "size": ("HCCL_DEMO_TEST_SIZE=4096", "size: 4K"),
    "ranksList": ("HCCL_RANKS_LIST=0,1", "pairs: 0,1"),
    "useSameBuffers": ("HCCL_DEMO_SAME_BUFFERS=1", "same_buffers: on"),
    "shouldCheckCorrectness": ("HCCL_DEMO_CHECK_CORRECTNESS=0", "check: off"),
    "ranksPerNode": ("HCCL_RANKS_PER_NODE=2", "ranks_per_node: 2"),
}
SCALE = {
    "expectedScaleoutBW": ("HCCL_EXPECTED_SCALEOUT_BW=9000000000000", "scaleout_bw: 9000"),
    "scaleupGroupSize": ("HCCL_SCALEUP_GROUP_SIZE=1", "scaleup_group_size: 1"),
}
NRANKS = {"nranks": ("HCCL_NRANKS=3", "nranks: 3")}
WAYS = ["variable", *(pytest.param(way, marks=pytest.mark.lab) for way in ("flag", "yaml"))]


def written(way, fields, folder):
    """The arguments and the environment that set these fields."""
    variables, lines = zip(*fields.values(), strict=True)
    if way == "variable":
        return [], dict(variable.split("=") for variable in variables)
    if way == "yaml":
        (folder / "fields.yaml").write_text("\n".join(lines))
        return ["--config", str(folder / "fields.yaml")], {}
    arguments = []
    for key, text in (line.replace("_", "-").split(": ") for line in lines):
        arguments += {"on": [f"--{key}"], "off": [f"--no-{key}"]}.get(
            text, [text] if key == "test" else [f"--{key}", text]
        )
    return arguments, {}


@pytest.mark.parametrize("way", WAYS)
def test_the_fields_of_a_collective(job, tmp_path, way):
    arguments, env = written(way, REDUCE, tmp_path)
    result = job(arguments, 3, env=env)
    assert result.code == 0, result
    columns = ("test", "root", "measure", "dtype", "op", "iters", "group", "size_bytes")
    expected = [["reduce", "2", "latency", "bfloat16", "max", "3", "ranks:0,2", size] for size in ("64", "256", "1024")]
    assert [[row[column] for column in columns] for row in result.rows] == expected
    assert len(list((tmp_path / "data").iterdir())) == 3 * 3


@pytest.mark.parametrize("way", WAYS)
def test_the_fields_of_send_recv(job, tmp_path, way):
    arguments, env = written(way, SEND, tmp_path)
    arguments += ["send_recv", "--split", "node", "-n", 2, *FILES]
    result = job(arguments, 4, env=env, inject="drop_in_faults:note_inputs")
    assert result.code == 0, result
    rows = [(row["group"], row["size_bytes"], row["status"]) for row in result.rows]
    assert rows == [(f"node:{node} pairs:0>1", "4096", "unchecked") for node in range(2)]
    assert len((tmp_path / "inputs").read_text().split()) == 1


@pytest.mark.lab
def test_without_same_buffers_there_are_several(job, tmp_path):
    assert job(["send_recv", "--size", "4K", "-n", 2], inject="drop_in_faults:note_inputs").code == 0
    assert len(set((tmp_path / "inputs").read_text().split())) > 1


@pytest.mark.parametrize("way", WAYS)
def test_the_fields_of_scale_validation(job, tmp_path, way):
    arguments, env = written(way, SCALE, tmp_path)
    result = job([*arguments, "scale_validation", "--size", "64K", "-n", 2, "--ranks-per-node", 1, *FILES], env=env)
    assert result.code == 1, result
    assert [(row["path"], row["status"]) for row in result.rows] == [("rail", "slow")] * 2


@pytest.mark.lab
@pytest.mark.parametrize("way", ["variable", "flag", "yaml"])
def test_nranks_alone_starts_so_many(ccbench, tmp_path, way):
    arguments, env = written(way, NRANKS, tmp_path)
    result = ccbench(*arguments, "--size", 8, "-n", 1, "--device", "cpu", *FILES, env=env)
    assert result.code == 0 and result.rows[0]["nranks"] == "3", result


@pytest.mark.lab
@pytest.mark.parametrize("way", ["variable", "flag", "yaml"])
def test_ranks_started_by_hand(command, tmp_path, way):
    lines = []
    for rank in range(2):
        (folder := tmp_path / str(rank)).mkdir()
        fields = {"rank": (f"HCCL_RANK={rank}", f"rank: {rank}"), "nranks": ("HCCL_NRANKS=2", "nranks: 2")}
        arguments, env = written(way, fields, folder)
        words = [*CCBENCH, *arguments, "--size", "8", "-n", "1", "--device", "cpu", "--host-name", f"h{rank}", *FILES]
        lines.append(shlex.join(["env", *(f"{name}={text}" for name, text in env.items()), *words]))
    result = command(
        ["sh", "-c", "{1} & {0} && wait $!".format(*lines)], env={"HCCL_COMM_ID": f"127.0.0.1:{free_port()}"}
    )
    assert result.code == 0 and [row["hosts"] for row in result.rows] == ["h0,h1"], result
