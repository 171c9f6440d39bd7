"""`ccbench fabric` on network namespaces with shaped uplinks, and its export on a real Slurm."""

import pytest

from ccbench.benchmarks.registry import assess_stored
from ccbench.read import read_results
from tests.support import slurm_lab
from tests.support.fabric_lab import CASES, RATE_MBIT, TWO_OF_THREE, LabFabric

pytestmark = [pytest.mark.lab, pytest.mark.usefixtures("netlab")]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_shaped_fabric_is_found_and_its_csv_gives_the_same_verdict(tmp_path, case):
    result = case.run(tmp_path)
    assert case.mistakes(result) == [], result
    (stored,) = read_results(tmp_path / "rows.csv")
    faults = {finding["text"] for finding in result.records("finding") if finding["exit_code"]}
    assert {fault.text for fault in assess_stored(stored).faults} == faults


def test_leaf_order_gives_all_reduce_the_nics_rate_and_slurm_loads_the_export(tmp_path):
    result = LabFabric(TWO_OF_THREE, 3).run(tmp_path, "--hostfile", "hosts", "--export", "topology.conf")
    rates = {row["switch"]: 8000 * row["GBps"] for row in result.records("fabric") if row["test"] == "all_reduce"}
    # No order can pass what TCP delivers of a NIC's rate.
    assert rates["leaf order"] >= 0.95 * 0.96 * RATE_MBIT > 1.5 * rates["job order"], result
    with slurm_lab.cluster(6, topology=(tmp_path / "topology.conf").read_text()) as slurm:
        shown = slurm.ask("scontrol", "show", "topology")
    assert "Nodes=node0,node2,node5" in shown and "Switches=leaf0,leaf1" in shown, shown
