"""Topologies as users have them."""

import csv
import io
import json

import pytest

from ccbench.benchmarks.fabric.outputs import hostfile, topology_conf
from ccbench.benchmarks.fabric.row import FabricRow
from ccbench.benchmarks.fabric.topology_file import expand_hostlist, from_slurm, read_cabling
from tests.support.stored_runs import cli

HOSTS = ["elm01", "elm02", "elm03.example.org", "ELM04"]
LEAVES = {"elm01": "twig1", "elm02": "twig2", "elm03": "twig1", "elm04": "twig2"}
CONF = """# two spines over the same leaves
SwitchName=twig1 Nodes=elm[01,03] LinkSpeed=400  # a comment
switchname = twig2 \\
    nodes="elm02,elm[04-09]"
SwitchName=trunk1 Switches=twig[1-2]
SwitchName=trunk2 Switches=twig[1-2]
"""
BLOCKS = "BlockName=twig1 Nodes=elm[01,03]\nBlockName=twig2 Nodes=elm[02,04]\nBlockSizes=2\n"
YAML = """---
- {topology: racks, block: {block_sizes: [4], blocks: [{block: grove1, nodes: "elm[01-04]"}]}}
- topology: wood
  cluster_default: true
  tree:
    switches:
      - {switch: trunk, children: "twig[1-2]"}
      - {switch: twig1, nodes: "elm[01,03]"}
      - {switch: twig2, nodes: [elm02, elm04]}
"""


def ibnetdiscover(leaves):
    """`leaves` gives each NIC, such as `elm01 mlx5_0`, its switch."""
    text = '# Topology file\n\nvendid=0x2c9\nSwitch\t65 "S-top"\t\t# "Quantum Mellanox Technologies" base port 0\n'
    for leaf in sorted(set(leaves.values())):
        text += f'\nSwitch\t65 "S-{leaf}"\t\t# "MF0;{leaf}:MQM9701/U1" enhanced port 0 lid 2 lmc 0\n'
        text += '[33]\t"S-top"[1]\t\t# "Quantum Mellanox Technologies" lid 1 4xNDR\n'
        for port, nic in enumerate(nic for nic in leaves if leaves[nic] == leaf):
            text += f'[{port}]\t"H-{leaf}{port}"[1](b1) \t\t# "{nic}" lid 7 4xNDR\n'
    return text


def kubernetes(label):
    nodes = [{"metadata": {"name": host, "labels": {label: leaf}}} for host, leaf in LEAVES.items()]
    return json.dumps({"items": [*nodes, {"metadata": {"name": "login"}}]}, indent=2)


def tree_of(tmp_path, text, *nics):
    (tmp_path / "file").write_bytes(text.encode())
    return read_cabling(tmp_path / "file").tree(HOSTS, nics)


FORMATS = {
    "conf": CONF,
    "blocks": BLOCKS,
    "yaml": YAML,
    "ibnetdiscover": ibnetdiscover({f"{host} mlx5_0": leaf for host, leaf in LEAVES.items()}),
    "topograph": kubernetes("fabric.topograph.run/tier-0"),
    "aws": kubernetes("topology.k8s.aws/network-node-layer-3"),
}


@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
def test_each_format_gives_the_leaves_also_as_windows_saves_it(tmp_path, text):
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
        assert tree_of(tmp_path, saved).paths == [(leaf,) for leaf in LEAVES.values()]


def test_ibnetdiscovers_output_as_a_spreadsheet_saves_it(tmp_path):
    saved = io.StringIO()
    csv.writer(saved, delimiter="\t").writerows(csv.reader(FORMATS["ibnetdiscover"].splitlines(), delimiter="\t"))
    assert tree_of(tmp_path, saved.getvalue()).paths == [(leaf,) for leaf in LEAVES.values()]


def test_the_export_keeps_hosts_and_switches_apart_and_reads_back(tmp_path):
    leaves = {"n1.rack1": "a.b", "n1.rack2": "a:b", "N2.rack1": "top", "n3#3": "top", "n3#4": "top", "10.0.0.1": ""}
    rows = [FabricRow(test="nic_out", hosts=host, switch=leaf) for host, leaf in leaves.items()]
    hosts = ["n1.rack1", "n1.rack2", "N2.rack1", "n3", "10.0.0.1"]
    assert hostfile(rows)[1:] == hosts
    lines = topology_conf(rows)
    assert [line.partition("Nodes=")[2] for line in lines[1:-1]] == ["n1.rack1", "n1.rack2", "N2,n3", "10.0.0.1"]
    (tmp_path / "file").write_text("\n".join(lines))
    assert sorted(read_cabling(tmp_path / "file").tree(hosts).leaves) == [[0], [1], [2, 3], [4]]


def test_each_rail_has_its_own_leaves(tmp_path):
    text = ibnetdiscover({f"{host} mlx5_{n}": f"{leaf}r{n}" for host, leaf in LEAVES.items() for n in (0, 1)})
    assert tree_of(tmp_path, text, *[{"mlx5_1"}] * 4).hosts == {"twig1r1": [0, 2], "twig2r1": [1, 3]}


def test_slurms_variables_give_every_level_and_nothing_without_a_topology():
    addresses = ["top.pod1.a.n1", "top.pod1.b.n2", "top.pod2.c.n3.org"]
    hosts = ["n1", "n2", "n3.org"]
    assert from_slurm(hosts, addresses).tree(hosts).paths == [("pod1", "a"), ("pod1", "b"), ("c",)]
    assert from_slurm(hosts, hosts) is None and from_slurm(hosts, [""] * 3) is None


def test_host_lists():
    assert expand_hostlist("r[1-2]n[09-10],x") == ["r1n09", "r1n10", "r2n09", "r2n10", "x"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not a topology.conf"),
        ("SwitchName=a Nodes=elm[01-", "line 1: 'elm[01-' is not a list"),
        ("SwitchName=a Nodes=elm[4-1]", "runs backwards"),
        ("SwitchName=a Nodes=x[1-99999999999]", "too long"),
        ("SwitchName=a Nodes=x y", "'y' is not KEY=VALUE"),
        ("SwitchName=a Nodes=x\nSwitchName=a Nodes=y", "line 2: a is defined twice"),
        ("SwitchName=a Nodes=x\nSwitchName=b Switches=a,c", "puts c under b"),
        ("SwitchName=a Nodes=x\nSwitchName=b Switches=a,c\nSwitchName=c Switches=b", "has a loop"),
        ('{"items": [', "is malformed"),
        ('{"items": [3]}', "is malformed"),
        (kubernetes("zone"), "has no node with a label"),
        (FORMATS["ibnetdiscover"].replace('"S-top"\t', '"S-x"\t'), "is cut short"),
    ],
)
def test_a_bad_file_gets_one_line_with_the_cause(tmp_path, text, cause):
    (tmp_path / "file").write_text(text)
    said = cli("fabric", "--topology", tmp_path / "file", "--dry-run")
    assert said.code == 2 and said.err.count("\n") == 1 and cause in said.err, said


def test_switches_that_overlap_are_no_tree(tmp_path):
    with pytest.raises(ValueError, match=r"b and a both have elm03\S*, but not all"):
        tree_of(tmp_path, "SwitchName=a Nodes=elm[01-03]\nSwitchName=b Nodes=elm[03-04]")


def test_a_dry_run_tells_of_a_host_under_two_leaves(tmp_path):
    (tmp_path / "file").write_text("SwitchName=a Nodes=elm[01-03]\nSwitchName=b Nodes=elm[03-04]")
    said = cli("fabric", "--topology", tmp_path / "file", "--dry-run")
    assert "would be refused" in said.out and "both have elm03" in said.out, said
