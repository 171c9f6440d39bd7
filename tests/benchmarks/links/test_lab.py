"""`ccbench links` on network namespaces whose links have known rates. The figures need a quiet machine."""

import re

import pytest

from tests.support.harness import CCBENCH, FILES, NETLAB
from tests.support.scans import excluded, named, with_status

pytestmark = pytest.mark.lab
SCAN = ["links", "--exclude-file", "bad", *FILES]


@pytest.mark.parametrize(
    ("lab", "found", "slow_mbit"),
    [
        ("--hosts 4", [], lambda src, dst: None),
        ("--hosts 4 --slow 2=100", [("slow_host", [2])], lambda src, dst: 2 in (src, dst) and 100),
        ("--hosts 8 --slow 5=280", [("slow_host", [5])], lambda src, dst: 5 in (src, dst) and 280),
        ("--hosts 4 --slow-rx 0=200", [("slow_host", [0])], lambda src, dst: dst == 0 and 200),
        (
            "--hosts 4 --slow 1=200 --slow 3=200",
            [("slow_host", [1]), ("slow_host", [3])],
            lambda src, dst: (src % 2 or dst % 2) and 200,
        ),
        ("--hosts 5 --slow-pair 1,2=100", [("slow_link", [1, 2])], lambda src, dst: (src, dst) == (1, 2) and 100),
    ],
)
def test_the_shaped_fault_is_named_and_each_figure_is_the_shaped_rate(netlab, lab, found, slow_mbit):
    result = netlab(lab.split(), SCAN)
    assert (result.code, [finding[:2] for finding in named(result)]) == (int(bool(found)), found), result
    assert excluded(result) == "".join(f"node{ranks[0]}\n" for topic, ranks in found if topic == "slow_host")
    for row in result.records("link"):
        shaped = slow_mbit(row["src_rank"], row["dst_rank"])
        assert row["status"] == ("slow" if shaped else "ok")
        assert 8000 * row["bw_GBps"] == pytest.approx(shaped or 400, rel=0.1)


def test_a_host_that_corrupts_data_is_named(netlab):
    result = netlab(["--hosts", 4, "--corrupt", 2], SCAN)
    assert (result.code, named(result)) == (4, [("wrong_host", [2], ["node2"])]), result


def test_ranks_that_share_a_nic_do_not_slow_each_other(netlab):
    result = netlab(["--hosts", 2, "--ranks-per-host", 2], [*SCAN, "--scope", "scaleout", "--scaleout-bw", "370Mb/s"])
    assert (result.code, len(with_status(result, "ok"))) == (0, 8), result


@pytest.mark.usefixtures("netlab")
def test_two_hosts_with_no_path_between_them_are_a_failed_link(command):
    # Frames for a hardware address that nobody has are dropped, as on a dead path.
    sever = '[ $RANK = 1 ] && ip neigh add 10.77.0.3 lladdr 02:00:00:00:00:01 dev eth0; exec "$@"'
    lab = [NETLAB, "--hosts", 4, "--", "sh", "-c", sever, "sh"]
    result = command([*lab, *CCBENCH, *SCAN, "--timeout", 20])
    assert (result.code, named(result)) == (1, [("failed_link", [1, 2], [])]), result
    assert with_status(result, "failed") == {(1, 2), (2, 1)} and len(with_status(result, "ok")) == 10


def test_a_flapping_host_is_named_with_its_direction_and_its_times(netlab):
    result = netlab(["--hosts", 4, "--flap", "2=60,2,2"], [*SCAN, "--duration", 30])
    assert (result.code, excluded(result)) == (1, "node2\n"), result
    assert re.search(r"host node2 is slow at times .* when sending\n.* measurements\n.* UTC\n", result.out)


def test_a_suite_does_not_pass_a_flapping_host(netlab, tmp_path):
    (tmp_path / "suite.yaml").write_text("checks: [{links: {scaleout_bw: 340Mb/s, duration: 20s}}]")
    result = netlab(["--hosts", 4, "--flap", "2=60,2,2"], ["accept", "suite.yaml", "--exclude-file", "bad"])
    assert (result.code, excluded(result)) == (1, "node2\n") and "when sending" in result.out, result
