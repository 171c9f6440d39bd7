"""`ccbench fabric` through real processes. Their links are the machine's memory, so speed is not judged here."""

import yaml

from ccbench.benchmarks.fabric.stream import pool_bytes
from ccbench.core.units import format_memory
from tests.support.harness import FILES
from tests.support.stored_runs import cli

HOSTS = ["a1", "b1", "a2", "b2"]
QUICK = ["fabric", "--size", "64K", "--round-time", 0.02, "--tolerance", 99.99, *FILES]
CONF = "SwitchName=ash Nodes=a[1-2]\nSwitchName=beech Nodes=b[1-2]\n"


def test_slurms_variables_give_the_tree_and_a_stored_csv_the_same_verdict(job, tmp_path):
    each = {rank: {"SLURM_TOPOLOGY_ADDR": f"top.sw_{host[0]}.{host}"} for rank, host in enumerate(HOSTS[:3])}
    files = ["--hostfile", "hosts", "--export", "topology.conf", "--html", "page.html"]
    result = job([*QUICK, *files], nranks=3, hosts=HOSTS, each=each)
    assert result.code == 5 and "run on four hosts or more" in result.out, result
    assert list(result.rows[0])[:6] == ["test", "switch", "nhosts", "GBps", "expected_GBps", "ratio"]
    assert {row["switch"] for row in result.rows if row["test"] == "uplink_in"} == {"sw_a", "sw_b"}
    assert [row["hosts"] for row in result.rows if row["test"] == "all_reduce"] == ["a1,b1,a2", "a1,a2,b1"]
    assert (tmp_path / "hosts").read_text().splitlines()[1:] == ["a1", "a2", "b1"]
    assert "SwitchName=sw_a Nodes=a1,a2\n" in (tmp_path / "topology.conf").read_text()
    assert "sw_a, 2 hosts" in (tmp_path / "page.html").read_text()
    assert "run on four hosts or more" in cli("report", tmp_path / "rows.csv").out


def test_a_suite_measures_every_kind_of_row(job, tmp_path):
    (tmp_path / "suite.yaml").write_text("checks: [{fabric: {size: 64K, round_time: 0.03, tolerance: 99.99}}]")
    result = job(["accept", "suite.yaml", *FILES], nranks=4, hosts=HOSTS)
    rows = result.records("fabric")
    # With this tolerance nothing is slow. But on a busy machine, pairs slow each other at random.
    is_undecided = rows[0]["leaves"] == "unclear" or any(row["status"] == "inconclusive" for row in rows)
    assert result.code == (5 if is_undecided or rows[0]["cpu_wait_pct"] > 35 else 0), result
    assert {row["test"] for row in rows} >= {"bisection", "nic_out", "nic_in", "pairs", "incast"}
    assert all(row["wrong"] == 0 and row["ratio"] > 0 for row in rows)
    assert cli("accept", tmp_path / "suite.yaml", "--results", tmp_path / "run.jsonl").code == result.code


def test_one_wrong_bit_amid_a_stream_is_found_and_no_file_is_written(job, tmp_path):
    arguments = ["fabric", "--size", "64K", "--round-time", 0.5, "--export", "topology.conf", *FILES]
    result = job(arguments, hosts=HOSTS, inject="fabric_faults:corrupt:1:2")
    assert result.code == 4 and "one bit is flipped" in result.out, result
    assert not (tmp_path / "topology.conf").exists()


def test_a_file_that_lacks_a_host_gets_one_line(job, tmp_path):
    (tmp_path / "topology.conf").write_text(CONF)
    result = job([*QUICK, "--topology", "topology.conf"], hosts=["a1", "c1"])
    assert result.code == 2 and "lacks 1 host of this job: c1" in result.err and "Traceback" not in result.err, result


def test_split_switch_sweeps_each_leaf_apart_and_needs_a_topology(job, tmp_path):
    (tmp_path / "topology.conf").write_text(CONF)
    sweep = ["all_reduce", "--size", "1K", "-n", 2, "-w", 0, "--split", "switch", *FILES]
    refused = job(sweep, hosts=HOSTS)
    assert refused.code == 2 and "give --topology" in refused.err, refused
    result = job([*sweep, "--topology", "topology.conf"], nranks=4, hosts=HOSTS)
    assert result.code == 0, result
    assert {row["group"]: row["hosts"] for row in result.rows} == {"switch:0": "a1,a2", "switch:1": "b1,b2"}
    (check,) = yaml.safe_load(cli("accept", "--from-baseline", tmp_path / "run.jsonl").out)["checks"]
    assert (check["split"], check["topology"]) == ("switch", "topology.conf")


def test_a_sweep_refuses_a_topology_that_it_would_not_use():
    said = cli("all_reduce", "--topology", "topology.conf", "--dry-run")
    assert said.code == 2 and "is for --split switch" in said.err, said


def test_nodes_that_were_declared_on_one_host_reach_the_files_as_that_host(job, tmp_path):
    (tmp_path / "given.conf").write_text(CONF)
    files = ["--topology", "given.conf", "--hostfile", "hosts", "--export", "topology.conf"]
    result = job([*QUICK, "--ranks-per-node", 1, *files], nranks=3, hosts=["a1", "a1", "b1"])
    assert (tmp_path / "hosts").read_text().splitlines()[1:] == ["a1", "b1"], result
    assert "SwitchName=ash Nodes=a1\n" in (tmp_path / "topology.conf").read_text()
    assert {each["host"] for each in result.records("host_verdict")} == {"a1", "b1"}
    refused = job([*QUICK, "--ranks-per-node", 2], nranks=4, hosts=HOSTS)
    assert refused.code == 2 and "makes one node of a1, b1" in refused.err, refused


def test_the_memory_guard_counts_a_pool_for_each_sender_of_an_incast(job):
    result = job(["fabric", "--size", "1024G"], nranks=6, hosts=[f"n{host}" for host in range(6)])
    assert result.code == 2 and f"needs {format_memory(5 * pool_bytes(2**40))} on each rank" in result.err, result
