"""nccl-tests' command line as a plan, with no ranks started."""

import re
import sys

import pytest

from ccbench.backends.nccl_library import find_nccl
from ccbench.compat.hccl_demo import flags as hccl_flags
from ccbench.compat.nccl_tests import flags as nccl_flags
from ccbench.core.errors import UsageError
from ccbench.core.topology import Topology
from ccbench.settings.resolve import settings_of
from tests.support.harness import ROOT
from tests.support.interface import settings_groups
from tests.support.nccl_layout import ORACLE, oracle_commands, what_ran


def read(line, **environ):
    name, *arguments = line.split()
    return nccl_flags.read(name, arguments, environ)


def cases(line, nranks, **environ):
    sweep = read(line, **environ).sweep
    planned = sweep.cases(sweep.groups(Topology.of([""] * nranks)), on_cpu=False)
    return [case for case in planned if case.placement == "out"]


def sizes(line, nranks=2):
    return [case.size_bytes(nranks) for case in cases(line, nranks)]


@pytest.mark.skipif(not ORACLE.exists(), reason="needs ../shared/peer-logs")
def test_the_plan_is_that_of_the_real_nccl_tests():
    for log, nranks, words in oracle_commands():
        theirs = [line.split() for line in what_ran((ORACLE / log).read_text()) if "mulsum" not in line]
        ours = cases(" ".join(words), nranks)
        assert [[str(c.size_bytes(nranks)), str(c.counts[nranks]), c.dtype.name] for c in ours] == [
            line[:3] for line in theirs
        ], log
        assert all(case.op in (None, line[3]) for case, line in zip(ours, theirs, strict=True)), log


def test_the_defaults_are_the_peers_whatever_other_variables_say():
    request = read("all_reduce_perf", CCBENCH_ITERS="3", CCBENCH_SIZE="8", HCCL_DATA_TYPE="half", HCCL_NRANKS="4")
    options = request.sweep.options
    assert (options.iters, options.warmup, options.ranks_time, options.check) == (20, 1, "mean", True)
    assert (options.dtype, list(request.sweep.sizes(on_cpu=True))) == (("float",), [2**25])
    assert (request.gpus, request.sweep.settings.values["nranks"], request.sweep.convention.mean_time) == (
        1,
        None,
        True,
    )


def test_flags_are_read_as_getopt_reads_them():
    spellings = ["-b 1K -e 4K -f 2 -w 5", "-b1K -e4k -f2 -w5", "--minbytes=1K --maxbytes 4096 --stepf 2 --warmup 5"]
    assert len({read(f"all_reduce_perf {flags}").sweep.options for flags in spellings}) == 1


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-b 64M -e 70M -i 2M", [size * 2**20 for size in (64, 66, 68, 70)]),
        ("-b 1M -e 3M", [2**20, 2 * 2**20, 3 * 2**20]),
        ("-b 8 -e 16 -f 1 -i 4", [8, 12, 16]),
        ("-b 8 -e 32 -f 2 -i 4", [8, 16, 32]),
        ("-b 1000 -e 1500 -f 1.2", [1000, 1200, 1440]),
        ("-b 1 -e 4 -f 2", [0, 0, 4]),
    ],
)
def test_sizes(flags, expected):
    assert sizes(f"all_reduce_perf {flags}") == expected


@pytest.mark.parametrize(("flag", "roots"), [("all", [0, 1, 2]), ("-1", [0, 1, 2]), ("2", [2])])
def test_roots(flag, roots):
    assert [case.root for case in cases(f"broadcast_perf -r {flag}", 3)] == roots


def test_a_root_means_nothing_to_all_reduce():
    assert len(cases("all_reduce_perf -r 7", 2)) == 1


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("-a 0", "ranks_time", "rank0"),
        ("-a 2", "ranks_time", "min"),
        ("-a 3", "ranks_time", "max"),
        ("-z 3", "measure", "latency"),
        ("-G 4", "graph", 4),
        ("-T 30", "timeout", 30),
        ("-T 0", "timeout", 120),
        ("-c 0", "check", False),
        ("--no-affinity", "affinity", False),
        ("-m 1 -y 0 -C 0 -R 0 -D 0 -V 16 -M 0 -u 0 -I 0 -K 0 -p 1", "iters", 20),
    ],
)
def test_a_flag_becomes_its_setting(flags, key, value):
    assert read(f"all_reduce_perf {flags}").sweep.settings.values[key] == value


@pytest.mark.parametrize(
    "flag",
    [
        *("-D 1", "-V 8", "-H 1", "-m 0", "-R 3", "-K 20", "-Z xml", "-z 1 -G 2"),
        *("-o mulsum", "-J out.txt", "-Q", "-g 0", "-a 4", "-c x", "-b 1X", "-b 64M", "-e 1M", "-i 0", "-n 0", "-f x"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(flag):
    with pytest.raises(UsageError, match=flag[:2]):
        read(f"all_reduce_perf {flag}")


def test_device_numbers_are_no_types():
    with pytest.raises(UsageError, match="bfloat16"):
        read("all_reduce_perf -d 0,1")


@pytest.mark.parametrize(
    ("name", "text", "groups"),
    [
        ("SPLIT", "MOD 2", [(0, 2), (1, 3)]),
        ("SPLIT", "%0b10", [(0, 2), (1, 3)]),
        ("SPLIT", "and 0x1", [(0, 2), (1, 3)]),
        ("SPLIT", "OR 0x1", [(0, 1), (2, 3)]),
        ("SPLIT", "/3", [(0, 1, 2), (3,)]),
        ("SPLIT", "&010", [(0, 1, 2, 3)]),
        ("SPLIT_MASK", "0x2", [(0, 1), (2, 3)]),
        ("SPLIT_MASK", "10", [(0, 1, 2, 3)]),
    ],
)
def test_split(name, text, groups):
    sweep = read("all_reduce_perf", **{f"NCCL_TESTS_{name}": text}).sweep
    assert list(sweep.groups(Topology.of([""] * 4)).values()) == groups


@pytest.mark.parametrize(
    "setting",
    ["SPLIT=MOD 0", "SPLIT=XOR 1", "SPLIT=8", "SPLIT_MASK=g", "MIN_BW=fast", "DEVICE=a", "ALLTOALLV_SPREAD=0.5"],
)
def test_a_bad_variable_is_refused_by_name(setting):
    name, text = f"NCCL_TESTS_{setting}".split("=")
    with pytest.raises(UsageError, match=name):
        read("alltoallv_perf", **{name: text})


def test_nccl_direct_is_taken_where_there_is_a_gpu_and_nccl(tmp_path, monkeypatch):
    monkeypatch.setattr(nccl_flags, "find_nccl", lambda: "libnccl.so.2")
    assert not nccl_flags.has_nccl_direct(tmp_path)
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidia0").touch()
    assert nccl_flags.has_nccl_direct(tmp_path)
    monkeypatch.setattr(nccl_flags, "has_nccl_direct", lambda: True)
    flags = ["", "--backend auto", "--backend nccl", "--device cpu"]
    backends = [read(f"all_reduce_perf {each}").sweep.settings.values["backend"] for each in flags]
    assert backends == ["nccl-direct", "nccl-direct", "nccl", "auto"]


def test_the_docs_name_every_flag_of_both_reference_tools():
    words = set(re.findall(r"[-\w]+", (ROOT / "docs/settings.md").read_text()))
    flags = [f"-{letter} --{word}" for letter, word, *_ in nccl_flags._HONOURED]
    flags += [*hccl_flags._PLAIN, *hccl_flags._OTHERS, *hccl_flags._SWITCHES]
    variables = [name for setting in settings_of(*settings_groups()["run"]).values() for name in setting.declared.hccl]
    assert {*" ".join(flags).split(), *variables} <= words


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("all_reduce_perf", [(8, 2), (64, 16), (512, 128)]),
        ("all_gather_perf", [(0, 0), (48, 4), (480, 40)]),  # a third of the size, rounded down to 16 bytes
        ("alltoall_perf", [(0, 0), (48, 4), (480, 40)]),
    ],
)
def test_sizes_and_counts_are_rounded_as_in_nccl_tests(program, expected):
    assert [(case.size_bytes(3), case.counts[3]) for case in cases(f"{program} -b 8 -e 512 -f 8", 3)] == expected


def test_the_library_is_torch_s_unless_the_library_path_has_one(tmp_path, monkeypatch):
    for folder in ("nvidia/nccl/lib", "mine"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "libnccl.so.2").touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert find_nccl.__wrapped__() == f"{tmp_path}/nvidia/nccl/lib/libnccl.so.2"
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{tmp_path}/mine")
    assert find_nccl.__wrapped__() == f"{tmp_path}/mine/libnccl.so.2"
