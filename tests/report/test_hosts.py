"""Which runs stand, and the verdict on each host."""

from dataclasses import replace

import pytest

from ccbench.benchmarks.doctor.row import DoctorRow
from ccbench.benchmarks.registry import assess_all
from ccbench.core.errors import Finding
from ccbench.read import read_results
from ccbench.report.hosts import host_lines
from ccbench.report.tables import Report
from ccbench.results.records import Outcome
from tests.support.pages import NOON_S, SUITE, TimedFabric, accepted, cluster
from tests.support.stored_runs import nodes, row, run, save

EACH_NODE = "checks: [{name: c, size: 1G, split: node, min_busbw: 300}]"


@pytest.fixture
def judged(tmp_path):
    def judged(*runs):
        report = Report.of(assess_all(read_results(save(tmp_path / "a.jsonl", *runs))))
        return report.verdict, {host.host: host.word for host in host_lines(report.verdict)}

    return judged


def words(*each):
    return {f"node{at}": word for at, word in enumerate(each)}


def test_the_others_pass_only_where_each_check_has_rows_without_the_bad_host(judged, tmp_path):
    _, hosts = judged(cluster(tmp_path, TimedFabric(4).host(2, 0.25)))
    assert hosts == words("PASS", "PASS", "FAIL", "PASS")
    _, hosts = judged(cluster(tmp_path, TimedFabric(4).host(2, 0.25), busbw=90))
    assert hosts == words("INCONCLUSIVE", "INCONCLUSIVE", "FAIL", "INCONCLUSIVE")


def test_the_ends_of_a_slow_link_are_neither_blamed_nor_passed(judged, tmp_path):
    _, hosts = judged(cluster(tmp_path, TimedFabric(4).link(0, 1, 0.25)))
    assert hosts == words("INCONCLUSIVE", "INCONCLUSIVE", "PASS", "PASS")


def test_nodes_that_ran_alone_each_have_their_own_verdict(judged, tmp_path):
    _, hosts = judged(accepted(tmp_path, {"c": nodes(400, 200, 400)}, sorted(8 * "abc"), EACH_NODE))
    assert hosts == {"a": "PASS", "b": "FAIL", "c": "PASS"}


def test_a_host_that_is_set_up_wrongly_casts_no_doubt_on_the_others(judged, tmp_path):
    rows = [DoctorRow(host=host, check="mtu", value="9000", job_ranks=3) for host in "ac"]
    rows += [DoctorRow(host="b", check="mtu", value="1500", expected="9000", status="failed", job_ranks=3)]
    _, hosts = judged(accepted(tmp_path, {"c": rows}, "abc", "checks: [{name: c, doctor: {}}]"))
    assert hosts == {"a": "PASS", "b": "FAIL", "c": "PASS"}


def test_a_run_without_a_suite_passes_nobody(judged):
    assert judged(run(row()))[1] == {"a": "MEASURED", "b": "MEASURED"}


def test_a_run_that_broke_passes_nobody(judged, tmp_path):
    *records, _ = cluster(tmp_path, TimedFabric(3))
    lost = Finding(topic="failure", text="rank 1 died", hosts=("node1",), exit_code=3)
    _, hosts = judged([*records, lost, Outcome(exit_code=3, text="BROKE", complete=False, hosts=("node1",))])
    assert hosts == words("INCONCLUSIVE", "FAIL", "INCONCLUSIVE")


def test_a_repaired_cluster_has_passed(judged, tmp_path):
    failed = cluster(tmp_path, TimedFabric(4).host(2, 0.25), started_s=NOON_S + 26880)
    passed = cluster(tmp_path, TimedFabric(4), started_s=NOON_S + 26940)
    for runs in ((failed, passed), (passed, failed)):
        verdict, hosts = judged(*runs)
        assert verdict.word == "PASS" and "failed at 19:28, passed at 19:29" in verdict.text
        assert set(hosts.values()) == {"PASS"}


@pytest.mark.parametrize(
    ("hosts", "suite"),
    [(2, SUITE), (4, SUITE.replace("2400", "2000")), (4, SUITE.partition("  - name: all_reduce")[0])],
    ids=["fewer hosts", "a laxer limit", "fewer checks"],
)
def test_an_easier_run_does_not_replace_a_failed_one(judged, tmp_path, hosts, suite):
    failed = cluster(tmp_path, TimedFabric(4).host(2, 0.25), busbw=90)
    verdict, of_hosts = judged(failed, cluster(tmp_path, TimedFabric(hosts), suite=suite, started_s=NOON_S + 60))
    assert verdict.word == of_hosts["node2"] == "FAIL" and "does not replace it" in verdict.text


def test_nothing_replaces_wrong_data(judged):
    verdict, _ = judged(run(replace(row(), status="wrong", wrong=3)), run(row()))
    assert verdict.word == "WRONG DATA"
