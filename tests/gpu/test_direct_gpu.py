"""nccl-direct without torch: its memory, nccl-tests' flags, registered buffers, and errors in the background."""

import re
import sys

import pytest

from tests.support.harness import FILES
from tests.support.sweeps import QUICK

pytestmark = pytest.mark.gpu

_CHECK_MEMORY = """
import sys
from ccbench.backends import device
from tests.support.memories import *
memory = device.open_device(*device.find(sys.argv[1], "cuda"), 0, sys.argv[1]).memory
for seed in range(40):
    assert_fills_exactly_and_sees_any_byte(memory, seed)
for width in (1, 2, 4, 8):
    assert_holds_each_element_to_its_bounds(memory, width)
print("torch" in sys.modules)
"""


@pytest.mark.parametrize("backend", ["nccl", "nccl-direct"])
def test_its_memory_fills_and_compares_as_the_host_s_does(command, backend):
    result = command([sys.executable, "-c", _CHECK_MEMORY, backend])
    assert result.out == f"{backend == 'nccl'}\n", result


def test_a_sweep_and_a_scan_load_no_torch_and_name_their_library(ccbench):
    for arguments in (["all", "--size", "4K"], ["links", "--size", "64K"]):
        result = ccbench(*arguments, "-n", 2, "--backend", "nccl-direct", "--share-device", "--nranks", 2, *FILES[2:])
        versions = result.records("run")[-1]["versions"]
        assert result.code == 0 and "torch" not in versions and f"libnccl {versions['libnccl']}" in result.out, result


@pytest.mark.parametrize(
    "flags", ["-m 4 -u 3 -M 1 -R 1", "-z 1 -y 1 -x 1 -C 1", "-z 2 -I 1 -K 1 -R 2", "-m 2 -G 2 -b 0"]
)
def test_nccl_tests_flags_with_checked_data(ccbench, flags):
    sizes = ["-b", "1K", "-e", "256K", "-f", 256, "-n", 3]
    result = ccbench("all_reduce_perf", *sizes, *flags.split(), "-g", 2, "--share-device", *FILES)
    assert result.code == 0 and {(row["backend"], row["status"]) for row in result.rows} == {("nccl-direct", "ok")}, (
        result
    )


def test_a_size_above_the_memory_is_lowered(ccbench):
    result = ccbench("all_reduce_perf", "-b", "512G", "-e", "1024G", "-f", 2, "-n", 1, *FILES)
    assert result.code == 0 and "is lowered to" in result.out and int(result.rows[0]["size_bytes"]) > 2**32, result


@pytest.mark.parametrize(("how", "sign"), [(1, r"[Rr]egister"), (2, r"AllReduce \[Symmetric\]")])
def test_registered_buffers_between_two_ranks_of_one_host(ccbench, p2p, how, sign):
    env = p2p | {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "TUNING,REG"}
    result = ccbench(
        "all_reduce_perf", "-b", "1M", "-e", "1M", "-n", 3, "-R", how, "-g", 2, "--share-device", *FILES, env=env
    )
    assert result.code == 0 and {row["status"] for row in result.rows} == {"ok"} and p2p["LD_PRELOAD"] in result.out, (
        result
    )
    assert re.search(sign, result.err), result
    print(*re.findall(f".*{sign}.*", result.err)[:2], sep="\n")


@pytest.mark.parametrize("backend", ["nccl", "nccl-direct"])
@pytest.mark.without_mps
def test_a_broken_connection_ends_the_run_with_nccl_s_error_and_not_at_the_timeout(job, backend):
    arguments = ["--size", "1K,4M", "--backend", backend, "--share-device", "--timeout", 100, *QUICK]
    result = job(arguments, inject="faults:sever_nccl:1:4194304", timeout=40)
    assert result.code == 3 and "NCCL error" in result.err and "no progress" not in result.err, result
