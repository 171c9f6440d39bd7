"""Binding to a device's CPUs and memory, against a made-up tree of PCI devices and the real scheduler."""

import ctypes.util
import json
import os
import re
import subprocess
import sys

import pytest

from tests.support import harness

CPUS = sorted(os.sched_getaffinity(0))
pytestmark = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
BIND = """
import ctypes, json, os, pathlib, sys, threading
from ccbench.hardware.affinity import bind_near
{before}
waiting = threading.Thread(target=threading.Event().wait, daemon=True)
waiting.start()
node = bind_near("0000:00:00.0", pathlib.Path(sys.argv[1]))
print(json.dumps([node, *(sorted(os.sched_getaffinity(thread)) for thread in (0, waiting.native_id))]))
{after}
"""


def add_device(root, number, node, cpus):
    folder = root / f"0000:0{number}:00.0"
    folder.mkdir(parents=True)
    (folder / "numa_node").write_text(f"{node}\n")
    (folder / "local_cpulist").write_text(f"{cpus}\n")


def bind(root, before="", after=""):
    argv = [sys.executable, "-c", BIND.format(before=before, after=after), root]
    printed = subprocess.run(argv, env=harness.environment(), capture_output=True, text=True, check=True).stdout
    return [json.loads(line) for line in printed.splitlines()]


def test_every_thread_is_bound(tmp_path):
    add_device(tmp_path, 0, 0, f"{CPUS[-1]}-{CPUS[-1] + 7},5000")
    assert bind(tmp_path) == [[0, CPUS[-1:], CPUS[-1:]]]


@pytest.mark.parametrize(("near", "node"), [(f"{CPUS[0]}-{CPUS[-1]}", 0), (CPUS[-1], None)])
def test_it_stays_within_what_the_launcher_allowed(tmp_path, near, node):
    add_device(tmp_path, 0, 0, near)
    assert bind(tmp_path, before=f"os.sched_setaffinity(0, {CPUS[:1]})") == [[node, CPUS[:1], CPUS[:1]]]


@pytest.mark.parametrize(("number", "node", "cpus"), [(0, -1, CPUS[0]), (0, 0, ""), (0, "", CPUS[0]), (1, 0, CPUS[0])])
def test_a_device_whose_place_is_not_known_changes_nothing(tmp_path, number, node, cpus):
    add_device(tmp_path, number, node, cpus)
    assert bind(tmp_path) == [[None, CPUS, CPUS]]


@pytest.mark.skipif(not ctypes.util.find_library("numa"), reason="needs libnuma")
@pytest.mark.parametrize(("launcher", "policy"), [("", 1), ("numa.numa_set_interleave_mask(all_nodes)", 3)])
def test_memory_is_preferred_unless_the_launcher_chose(tmp_path, launcher, policy):
    add_device(tmp_path, 0, 0, CPUS[0])
    load = 'numa = ctypes.CDLL("libnuma.so.1"); all_nodes = ctypes.c_void_p.in_dll(numa, "numa_all_nodes_ptr")'
    ask = "p = ctypes.c_int(); print([numa.get_mempolicy(ctypes.byref(p), None, None, None, None), p.value])"
    failed, found = bind(tmp_path, before=f"{load}\n{launcher}", after=ask)[1]
    if failed:
        pytest.skip("this kernel or container allows no memory policy")
    assert found == policy  # MPOL_PREFERRED, or MPOL_INTERLEAVE


@pytest.mark.parametrize("bound", [True, pytest.param(False, marks=pytest.mark.lab)])
def test_each_rank_binds_near_its_own_device_and_the_header_shows_it(job, tmp_path, bound):
    for rank in range(2):
        add_device(tmp_path / "pci", rank, 0, CPUS[1 - rank])
    arguments = ["--size", 8, "-n", 1, *harness.FILES, *["--no-affinity"] * (not bound)]
    result = job(arguments, inject="drop_in_faults:devices_in:pci")
    assert result.code == 0, result
    ranks = result.records("run")[0]["ranks"]
    shown = [line.split()[-2:] for line in result.out.splitlines() if re.match(r"# +\d ", line)]
    if bound:
        assert shown == [[str(CPUS[1]), "0"], [str(CPUS[0]), "0"]] == [[r["cpus"], str(r["numa_node"])] for r in ranks]
    else:
        assert "NUMA" not in result.out and ranks[0]["cpus"] == ranks[1]["cpus"]
