"""The scripts behind the manual's figures still run. Each gets its smallest case; no time or ratio is judged here."""

import os
import sys
from typing import NamedTuple

import pytest

from tests.support.harness import ROOT

SCRIPTS = sorted(".".join(path.relative_to(ROOT / "perf").with_suffix("").parts) for path in ROOT.glob("perf/**/*.py"))
USED_BY_OTHERS = {"interleave", "replay.in_turn"}
NEED_A_PEER = {"gpu_sweep", "gpu_ranks", "moe.against_deep_ep"}  # and a GPU: the user gives nccl-tests or DeepEP
TINY = "--size 1K -n 2 -w 0"


class Smoke(NamedTuple):
    arguments: str
    prints: str  # near its end
    tier: str = "cpu"


SMOKE = {
    "control_traffic": Smoke("4", "4 ranks: an agreement"),
    "counters_cost": Smoke(f"--runs 1 --backend mpi {TINY}", "wall time:"),
    "fleet.two_percent": Smoke("1", "}", "lab"),
    "fleet.year": Smoke("files --nights 1", " files of ", "lab"),
    "large_inputs": Smoke("files 0.005", "links --results:"),
    "log_capture_cost": Smoke(f"1 --backend mpi {TINY}", "with / reference up to 8M"),
    "moe.against_plain_torch": Smoke("--nranks 2 --tokens 8 --hidden 64", "plain"),
    "replay.scale": Smoke("files --cases json --nranks 16", "json: "),
    "scorecard": Smoke("--cases 2 --most-hosts 12 --no-smallest", "preflight"),
    "self_race": Smoke("--runs 1 -- --impl mpi,mpi --size 1K", "of 1 runs"),
    "start_up": Smoke("mpi --runs 1", "MiB"),
    "compare_lab": Smoke("runs --pairs 1 -- --size 256K -n 2", "each against links 15% slower: of 8", "lab"),
    "fabric.on_netlab": Smoke("--runs 1 full", " of 1", "lab"),
    "moe.on_netlab": Smoke("--hosts 2", "exit 4", "lab"),
    "overlap.in_netlab": Smoke("--runs 1", "median", "lab"),
    "preflight_on_netlab": Smoke("--hosts 4 --runs 1 sender", "4 hosts, sender: {'right': 1", "lab"),
    "replay.on_netlab": Smoke("accuracy --jobs ddp", " met", "lab"),
    "tune.no_effect": Smoke("1", "of 1 runs recommended", "lab"),
    "tune.open_mpi": Smoke("2 1 --size 64K", "x the planted setting", "lab"),
    "verify_planted": Smoke("vector_tail", "verify found 1 of 1", "lab"),
    "verify_seeds": Smoke("all_reduce --cases 5 --max-size 1K --at-once 1", "of 5 seeds", "lab"),
    "overlap.against_matmul": Smoke("--shape 1024x1024x1024 --dtype bfloat16 --rounds 1", "1024", "gpu"),
    "overlap.two_streams": Smoke("trace.json --share-device", "ran during a transfer", "gpu"),
    "probes.against_native": Smoke("--trials 1", "ccbench over native", "gpu"),
    "race_bare_loops": Smoke("--nranks 2", " us, ratio ", "gpu"),
    "tune.nccl_protocol": Smoke("", "Simple", "gpu"),
}


def of_tier(tier):
    return [name for name, smoke in SMOKE.items() if smoke.tier == tier]


def run_smallest_case(command, name):
    """A script exits 1 where a figure misses its target, which so small a case may. A traceback is a failure."""
    result = command([sys.executable, "-m", f"perf.{name}", *SMOKE[name].arguments.split()], timeout=600)
    assert SMOKE[name].prints in result.out and "Traceback" not in result.out + result.err, result


def test_every_script_has_a_smoke_test_and_backs_a_figure_of_the_manual():
    assert set(SCRIPTS) == SMOKE.keys() | NEED_A_PEER | USED_BY_OTHERS
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert [name for name in set(SCRIPTS) - USED_BY_OTHERS if f"perf.{name}" not in manual] == []


def test_every_script_loads(command):
    result = command([sys.executable, "-c", "; ".join(f"import perf.{name}" for name in SCRIPTS)])
    assert result.code == 0, result


@pytest.mark.parametrize("name", of_tier("cpu"))
def test_a_script_runs(command, name):
    run_smallest_case(command, name)


@pytest.mark.lab
@pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")
@pytest.mark.parametrize("name", of_tier("lab"))
def test_a_long_script_runs(command, name):
    run_smallest_case(command, name)
