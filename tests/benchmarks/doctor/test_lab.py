"""The doctor and the counters on network namespaces, each with a real H100 host's ports mounted in its /sys."""

import re

import pytest

from tests.support.harness import CCBENCH, FILES, NETLAB
from tests.support.host_trees import INFINIBAND, SAMPLE, port, sample_host, write
from tests.support.pages import part, words
from tests.support.scans import excluded, named

pytestmark = pytest.mark.lab
# The kernel has no /sys/class/infiniband to mount on, so all of /sys/class is replaced, with the real interfaces in it.
MOUNT = """tree=$PWD/$(hostname)/sys/class
mkdir -p $tree/net && cp -a /sys/class/net/* $tree/net && mount --bind $tree /sys/class || exit 9
"""
RISE = f"""[ $RANK = 2 ] && (until grep -q link_sample run.jsonl 2>/dev/null; do sleep 0.2; done
echo 1204 > node2/{port("mlx5_4", "counters/symbol_error")}) &
"""


@pytest.fixture
def cluster(netlab, command, tmp_path):
    if not SAMPLE.exists():
        pytest.skip("needs ../shared/samples")
    for number in range(4):
        sample_host(tmp_path / f"node{number}")
    return lambda *arguments, script="": command(
        [NETLAB, "--", "sh", "-c", f'{MOUNT}{script}exec "$@"', "sh", *CCBENCH, *arguments, "--exclude-file", "bad"]
    )


def test_equal_hosts_pass(cluster):
    result = cluster("doctor", *FILES)
    assert (result.code, excluded(result)) == (0, ""), result
    assert sum(row["check"] == "port_state" for row in result.rows) == 36


def test_a_port_that_is_down_one_at_half_rate_and_an_odd_firmware_are_named(cluster, tmp_path):
    write(tmp_path / "node0", {port("mlx5_5", "state"): "1: DOWN", port("mlx5_5", "rate"): "10 Gb/sec (4X SDR)"})
    write(tmp_path / "node2", {port("mlx5_4", "rate"): "200 Gb/sec (2X NDR)"})
    write(tmp_path / "node3", {f"{INFINIBAND}/mlx5_7/fw_ver": "28.39.1002"})
    result = cluster("doctor", *FILES)
    assert (result.code, excluded(result)) == (1, "node0\nnode2\nnode3\n"), result
    assert [(row["host"], row["part"], row["value"]) for row in result.rows if row["status"] == "failed"] == [
        ("node0", "mlx5_5:1", "DOWN"),
        ("node2", "mlx5_4:1", "200 Gb/s"),
        ("node3", "mlx5_7", "28.39.1002"),
    ]


def test_a_counter_that_rises_during_a_scan_is_named_with_its_port(cluster):
    result = cluster("links", "--size", "1M", *FILES, script=RISE)
    assert (result.code, excluded(result)) == (1, "node2\n"), result
    assert "mlx5_4 port 1 had 1,204 symbol errors" in result.out


def test_a_host_that_loses_packets_is_named_with_its_retransmits(netlab):
    result = netlab(["--loss", "1=1"], ["links", "--exclude-file", "bad", *FILES])
    assert (result.code, excluded(result)) == (1, "node1\n") and ("packet_loss", [], ["node1"]) in named(result), result
    assert re.search(r"node1 loses packets .*when sending.*\n.* TCP retransmits", result.out), result


def test_lost_packets_fail_a_sweep_s_check_which_cannot_tell_sender_from_receiver(netlab, tmp_path):
    (tmp_path / "suite.yaml").write_text("checks: [{test: all_reduce, size: 4M, min_busbw: 1MB/s}]")
    result = netlab(["--loss", "1=1"], ["accept", "suite.yaml", "--exclude-file", "bad"])
    assert (result.code, excluded(result)) == (1, "") and "node1 loses far more packets" in result.out, result


def test_a_suite_gives_one_course_of_action_for_a_host_that_loses_packets(netlab, tmp_path):
    checks = "checks: [{links: {size: 1M}}, {test: all_reduce, size: 4M, min_busbw: 1MB/s}]"
    (tmp_path / "suite.yaml").write_text(checks)
    result = netlab(["--loss", "1=1"], ["accept", "suite.yaml", "--exclude-file", "bad", "--html", "page.html"])
    assert (result.code, excluded(result)) == (1, "node1\n"), result
    for said in (result.out, words(part(result.folder / "page.html", ""))):
        assert "check its cable" in said and "run it again without node1" in said, said
        assert "ccbench links" not in said and "scan for longer" not in said, said


@pytest.mark.usefixtures("netlab")
def test_a_host_that_drops_what_it_receives_is_named_and_not_its_senders(command):
    drop = """[ $RANK = 2 ] && nft 'add table ip lab; add chain ip lab in { type filter hook input priority 0; };
    add rule ip lab in numgen random mod 100 < 2 drop'; exec "$@"\n"""
    result = command([NETLAB, "--", "sh", "-c", drop, "sh", *CCBENCH, "links", "--exclude-file", "bad", *FILES])
    assert (result.code, excluded(result)) == (1, "node2\n"), result
    assert re.search(r"node2 loses packets .*when receiving", result.out), result
