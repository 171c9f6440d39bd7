"""What rises of counters say of hosts."""

from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.hardware.counter_column import format_rises, parse_rises
from ccbench.hardware.counters import Key
from ccbench.verdict.counters import Counters
from tests.support.links_fabric import judged


def scan(lost=lambda src, dst: 0, hosts="abcd", also="", slow="", elapsed_s=10.0):
    """Each host sends 100,000 packets to each other one."""
    rows = [
        LinkRow(
            src_rank=src,
            dst_rank=dst,
            src_host=hosts[src],
            dst_host=hosts[dst],
            src_node=src,
            dst_node=dst,
            path="rail",
            size_bytes=2**20,
            bw_GBps=(rate := 10 if hosts[src] in slow else 50),
            alone_GBps=rate,
            times_alone=3,
            wrong=0,
            elapsed_s=elapsed_s,
            counters=f"{hosts[src]} tcp//retransmits={lost(hosts[src], hosts[dst])}; "
            f"{hosts[src]} tcp//packets_sent=100000" + (f"; {also}" if (src, dst) == (0, 1) else ""),
        )
        for src, dst in permutations(range(len(hosts)), 2)
    ]
    return judged(rows).findings


def failing(findings):
    return [(finding.topic, "".join(finding.hosts)) for finding in findings if finding.exit_code]


@pytest.mark.parametrize(
    ("lost", "blamed"),
    [
        (lambda src, dst: 3, []),
        (lambda src, dst: 1000 if src == "b" else 3, ["b"]),
        (lambda src, dst: 1000 * (src in "ab"), ["a", "b"]),
        (lambda src, dst: 1000 * (src in "abd"), ["a", "b", "d"]),
        (lambda src, dst: 1000 * (dst == "c"), ["c"]),
        (lambda src, dst: 1000 * ("c" in (src, dst)), ["c"]),
        (lambda src, dst: 1000 * ((src, dst) == ("a", "d")), [""]),  # or a moment's fault of either
        (lambda src, dst: 1000 if src == "b" else 400, []),  # congestion
        (lambda src, dst: 15 * (src == "b"), []),  # too small a share
    ],
)
def test_who_is_blamed_for_lost_packets(lost, blamed):
    assert failing(scan(lost)) == [("packet_loss", hosts) for hosts in blamed]


@pytest.mark.parametrize(("slow", "advice"), [("b", "stop the packet loss of b"), ("c", "have its NIC, cable")])
def test_lost_packets_come_first_and_explain_only_the_slowness_of_their_own_host(slow, advice):
    loss, slowness = (found for found in scan(lambda src, dst: 1000 * (src == "b"), slow=slow) if found.exit_code)
    assert (loss.topic, loss.hosts, slowness.hosts) == ("packet_loss", ("b",), (slow,))
    assert advice in slowness.advice


def test_of_two_hosts_neither_is_blamed():
    assert failing(scan(lambda src, dst: 1000 * (src == "a"), hosts="ab")) == [
        ("packet_loss", ""),
        ("inconclusive", ""),
    ]


def test_tcp_is_not_judged_beside_rdma():
    assert not failing(scan(lambda src, dst: 1000 * (src == "b"), also="b rdma//packets_sent=90000000"))


def test_the_only_sender_is_not_held_to_hosts_that_sent_nothing():
    cell = "a tcp//retransmits=900; a tcp//packets_sent=90000; b tcp//packets_sent=50; c tcp//packets_sent=50"
    (finding,) = Counters([SweepRow(test="broadcast", hosts="a,b,c", counters=cell)]).symptoms(judges_speed=True)
    assert (finding.exit_code, finding.blamed) == (0, ())


@pytest.mark.parametrize(
    ("cell", "elapsed_s", "blamed"),
    [
        ("c rdma/mlx5_4:1/link_downed=1", 10, ["c"]),
        ("c rdma/mlx5_4:1/symbol_error=2", 10, []),
        ("c rdma/mlx5_4:1/symbol_error=200", 10, ["c"]),
        ("c rdma/mlx5_4:1/symbol_error=200", 8 * 3600, []),
        ("c rdma/mlx5_4:1/port_rcv_errors=9000", 10, []),
        ("c gpu/0000:18:00.0/xid_79=1; d gpu/0000:18:00.0/xid_13=1", 10, ["c"]),
        ("; ".join(f"{host} rdma/mlx5_4:1/link_downed=1" for host in "abc"), 10, [""]),  # their switch
    ],
)
def test_which_counters_fail_a_scan_at_full_bandwidth(cell, elapsed_s, blamed):
    findings = scan(also=cell, elapsed_s=elapsed_s)
    assert failing(findings) == [("counter", hosts) for hosts in blamed]
    assert any(finding.topic == "counter" for finding in findings)


def test_a_symptom_is_joined_with_its_evidence():
    slow = scan(slow="c", also="c rdma/mlx5_4:1/symbol_error=1204; a rdma/mlx5_0:1/port_rcv_errors=5")[0]
    assert slow.topic == "slow_host" and "mlx5_4 port 1 had 1,204 symbol errors meanwhile" in slow.text


@given(st.dictionaries(st.text("a1 .:/=-", max_size=9).map("n{}1".format), st.integers(0, 2**50)))
def test_the_column_is_read_as_it_was_written(values):
    rises = {(host, Key("rdma", "mlx5_0:1", "link_downed")): value for host, value in values.items()}
    assert parse_rises([format_rises(rises)]) == rises


def test_a_cell_that_is_cut_keeps_what_is_fatal():
    rises = {(f"node{n}", Key("ethernet", "eth0", "rx_errors")): 1 for n in range(5000)}
    cell = format_rises(rises | {("last", Key("rdma", "mlx5_0:1", "link_downed")): 1})
    assert len(cell) < 2**17 and cell.startswith("last ")
