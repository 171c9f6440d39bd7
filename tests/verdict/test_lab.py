"""Verdicts on network namespaces with planted faults. REPEATS=10 runs each so often. They need a quiet machine."""

import os
import subprocess

import pytest

from tests.support.harness import CCBENCH, FILES, NETLAB, SHARED

pytestmark = [pytest.mark.lab, pytest.mark.parametrize("repeat", range(int(os.environ.get("REPEATS", 1))))]
SCAN = ["links", "--size", "1M"]
MOST_SLOW = [word for host in (0, 2, 3) for word in ("--slow", f"{host}=100")]
CASES = {  # the lab, the command, its exit codes, who may be blamed, who must be, and a topic of its findings
    "healthy": (["--hosts", 4], SCAN, {0}, "", "", "healthy"),
    "healthy, five hosts": (["--hosts", 5], ["links"], {0}, "", "", "healthy"),
    "three of five slow": (["--hosts", 5, *MOST_SLOW], SCAN, {1}, "023", "023", "slow_host"),
    "the fabric flaps": (["--flap", "0,1,2,3=100,6,1"], ["links", "--duration", "30s"], {1}, "", "", ""),
    "latency": (["--delay", "2=2.5"], ["links"], {1}, "2", "2", "high_latency"),
    "corruption in a suite": (["--corrupt", 2], ["accept", "smoke"], {4}, "2", "", "wrong"),
    "another program's losses": (["--other-traffic", "2=5"], ["links"], {0}, "", "", "healthy"),
    "its own losses": (["--loss", "2=2"], SCAN, {1}, "2", "2", ""),
    "two hosts": (["--hosts", 2], SCAN, {5}, "", "", "inconclusive"),
}


NEED_LARGER_LAB = ("the fabric flaps", "latency", "another program's losses")  # our own netlab lacks these faults


@pytest.mark.parametrize("case", CASES)
def test_the_verdict(command, netlab, case, repeat):
    options, arguments, codes, may, must, topic = CASES[case]
    lab = SHARED / "lab/netlab" if case in NEED_LARGER_LAB else NETLAB
    if not lab.exists():
        pytest.skip("needs ../shared/lab")
    result = command([lab, *options, "--", *CCBENCH, *arguments, "--exclude-file", "bad", *FILES])
    blamed = {host.removeprefix("node") for host in (result.folder / "bad").read_text().split()}
    assert result.code in codes and set(must) <= blamed <= set(may), result.out
    assert not topic or topic in [finding["topic"] for finding in result.records("finding")], result.out


@pytest.mark.parametrize("spared", [0, 3, 20])
def test_one_flipped_bit_in_a_small_transfer_is_found(command, tmp_path, spared, repeat):
    source = NETLAB.with_name("flip.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", tmp_path / "flip.so", source, "-ldl"], check=True)
    fault = {"LD_PRELOAD": tmp_path / "flip.so", "FLIP_RANK": 1, "FLIP_COUNT": 1, "FLIP_SKIP": spared + repeat}
    result = command([*CCBENCH, "links", "--size", "32K", "--nranks", 3], env=fault)
    assert result.code == 4 and "one bit is flipped" in " ".join(result.out.split()), result.out
