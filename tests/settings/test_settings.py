"""Settings, the plan that they make, and the one line that bad ones get."""

import os
import sys

import pytest

from ccbench.benchmarks.registry import all_settings
from ccbench.benchmarks.sweep.plan import SweepPlan
from ccbench.cli.main import main
from ccbench.cli.options import read_settings
from ccbench.core import units
from ccbench.core.topology import Topology
from ccbench.settings.resolve import flag_layer, settings_of
from ccbench.settings.tuning import HCCL_DEMO_VARIABLE
from tests.support.harness import ROOT, TORCHRUN, environment
from tests.support.interface import settings_groups


@pytest.fixture(autouse=True)
def clean(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", environment())
    monkeypatch.chdir(tmp_path)


def settings(env=None, config=None, **flags):
    os.environ.update(env or {})
    if config is not None:
        with open("c.yaml", "wb") as file:  # noqa: PTH123
            file.write(config if isinstance(config, bytes) else config.encode())
    return read_settings(settings_groups()["run"], flag_layer(flags), "c.yaml" if config is not None else None)


def sizes(nranks=2, **given):
    sweep = SweepPlan.of(settings(**given))
    return [case.size_bytes(nranks) for case in sweep.cases(sweep.groups(Topology.of([""] * nranks)), on_cpu=True)]


def test_each_layer_beats_the_next():
    env = {"CCBENCH_ITERS": "2", "CCBENCH_DTYPE": "half", "HCCL_DATA_TYPE": "int8", "HCCL_REDUCTION_OP": "max"}
    found = settings(env, "iters: 3\ndtype: double\nop: min\nwarmup: 7\n", iters="1")
    assert [(found.values[key], found.source(key)) for key in ("iters", "dtype", "op", "warmup", "root")] == [
        (1, "flag"),
        (("half",), "CCBENCH_DTYPE"),
        (("max",), "HCCL_REDUCTION_OP"),
        (7, "c.yaml line 4"),
        (0, "default"),
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"min_size": "64M", "max_size": "70M", "step": "2M"}, [n * 2**20 for n in (64, 66, 68, 70)]),
        ({"min_size": "1000", "max_size": "1728", "factor": "1.2"}, [1000, 1200, 1440, 1728]),
        ({"size": "1.5k,2MiB,1gb"}, [1536, 2**21, 2**30]),
        ({"min_size": "32M"}, [2**25]),
        ({"test": "AllGather", "size": "1M", "nranks": 3}, [1048560]),
        ({"test": "all_gather", "min_size": "1", "max_size": "128", "nranks": 4}, [16, 32, 64, 128]),
        ({"min_size": "1", "max_size": "9", "step": "1"}, [4, 8]),
        ({"env": {"HCCL_TEST": "all_gather", "HCCL_DEMO_TEST_SIZE": "100"}, "nranks": 3}, [300]),
        ({"env": {"HCCL_SIZE_RANGE_MIN": "8", "HCCL_SIZE_RANGE_MAX": "128", "HCCL_SIZE_RANGE_INC": "2"}}, [8, 32, 128]),
        ({"env": {"HCCL_SIZE_RANGE_MIN": "0", "HCCL_SIZE_RANGE_MAX": "0", "HCCL_DEMO_TEST_SIZE": "64"}}, [64]),
        ({"env": {"HCCL_TEST": "all_gather", "HCCL_SIZE_RANGE_MIN": "1M"}, "max_size": "32"}, [8, 16, 32]),
    ],
)
def test_sizes(given, expected):
    assert sizes(**given) == expected


@pytest.mark.parametrize(
    "config",
    [
        "test: [all_reduce, all2all]\nmin_size: 1K\n",
        "\ufeff# a title\r\n\r\nTest: ALL_REDUCE, alltoall\r\nMin-Size: '1 KiB'\r\n",
        "---\ntest:\n  - allreduce\n  - all_to_all\nmin_size: 1024\n...\n".encode("utf-16"),
    ],
)
def test_a_config_as_people_save_it(config):
    values = settings(config=config).values
    assert (values["test"], values["min_size"]) == (("all_reduce", "all_to_all"), 1024)


def test_variables_of_other_software_are_left_alone():
    foreign = ["ROOT", "HOME", "PORT", "VERSION", "SERVICE_HOST", "SERVICE_PORT", "PORT_29500_TCP_ADDR", "DIR", "LIB"]
    assert not settings({f"CCBENCH_{name}": "/opt/x" for name in foreign} | {"HCCL_OVER_OFI": "1"}).given


def test_rates_and_times():
    assert [units.rate_GBps(text) for text in ("50", "400Gb/s", "400 Gbps", "50000MB/s")] == [50] * 4
    assert [units.seconds(text) for text in ("90", "1.5m", "0.025h")] == [90] * 3


BOMB = "a: &a [x,x,x,x,x,x,x,x,x]\n" + "".join(
    f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("arguments", "env", "config", "said"),
    [
        ("all_reduse", {}, None, "test all_reduse is unknown; did you mean all_reduce?"),
        ("compair a b", {}, None, "did you mean compare?"),
        ("", {"HCCL_TEST": "nope"}, None, "test nope (from HCCL_TEST) is unknown; choose from all_reduce"),
        ("-d 0,1", {}, None, "--dtype 0,1 holds 0, which is unknown; choose from float, bfloat16"),
        ("-b 2M -e 1M", {}, None, "--min-size 2M is above --max-size 1M"),
        ("-f 1", {}, None, "--factor 1 is not a number above 1"),
        ("-f 2 -i 1M", {}, None, "exclude each other"),
        ("--size 1M -e 2M", {}, None, "both give the sizes"),
        ("--size 0", {}, None, "less than a byte"),
        ("-n 0", {}, None, "--iters 0 is not a whole number"),
        ("--root 2", {}, None, "--root 2 names rank 2; the job's ranks are 0 to 1"),
        ("--group 0,5", {}, None, "--group 0,5 names rank 5"),
        ("-b 1 -e 1G -i 4", {}, None, "the limit is 100,000"),
        ("-f 1.00000001", {}, None, "the limit is 100,000"),
        ("--csv nowhere/x.csv", {}, None, "--csv nowhere/x.csv cannot be written"),
        ("--jsonl .", {}, None, "is a folder"),
        ("--csv x --jsonl ./x", {}, None, "give each its own file"),
        ("--csv c.yaml", {}, "iters: 1", "does not hold this command's rows"),
        ("--jsonl c.yaml", {}, "iters: 1", "does not hold ccbench's records"),
        ("--bogus", {}, None, "--bogus"),
        ("", {"CCBENCH_MIN_SIZ": "1"}, None, "did you mean CCBENCH_MIN_SIZE?"),
        ("--nranks 4", {"RANK": "0", "WORLD_SIZE": "1"}, None, "contradicts the launcher's WORLD_SIZE=1"),
        ("", {"RANK": "0", "WORLD_SIZE": "2"}, None, "MASTER_ADDR is not set"),
        ("", {"WORLD_SIZE": "2"}, None, "RANK is not"),
        ("--config none.yaml", {}, None, "cannot read none.yaml"),
        ("", {}, "min_sise: 8", "c.yaml line 1: unknown key 'min_sise'; did you mean min_size?"),
        ("", {}, "iters: 1\niters: 2", "line 2: iters is repeated"),
        ("", {}, "min_size: 1\nMin-Size: 2", "line 2: min_size is repeated"),
        ("", {}, "op: sum\nmax_size: lots", "max_size lots (from c.yaml line 2) is not a size"),
        ("", {}, "test: [a", "is not YAML"),
        ("", {}, "- all_reduce", "holds no `key: value` lines"),
        pytest.param("", {}, "#" * 1_000_001, "larger than the limit of 1 MB", id="large"),
        pytest.param("", {}, "a: " + "[" * 50 + "]" * 50, "nested more than 20 deep", id="deep"),
        pytest.param("", {}, BOMB, "with aliases expanded", id="aliases"),
    ],
)
def test_bad_input_gets_one_line(monkeypatch, capsys, tmp_path, arguments, env, config, said):
    os.environ.update(env)
    if config is not None:
        (tmp_path / "c.yaml").write_text(config)
        os.environ["CCBENCH_CONFIG"] = "c.yaml"
    monkeypatch.setattr(sys, "argv", ["ccbench", *arguments.split(), "--device", "cpu"])
    monkeypatch.setattr(os, "_exit", sys.exit)  # where main() is the first to load torch, it would end pytest
    with pytest.raises(SystemExit) as end:
        main()
    out, err = capsys.readouterr()
    assert (end.value.code, out, len(err.splitlines())) == (2, "", 1)
    assert said in err
    assert [path.name for path in tmp_path.iterdir()] == ["c.yaml"] * (config is not None)


@pytest.mark.parametrize(
    ("arguments", "env", "said"),
    [
        (["-d", "flaot"], {}, "did you mean float?"),
        ([], {"CCBENCH_OP": "add"}, "(from CCBENCH_OP)"),
        (["--csv", "nowhere/x.csv"], {}, "cannot be written"),
        (["--backend", "nccl-direct", "--device", "cpu"], {}, "does not run on --device cpu"),
        (["--backend", "hccl"], {}, "can use no Gaudi or Ascend device"),
        (["--graph", 2, "--device", "cpu"], {}, "--graph 2 needs nccl or nccl-direct"),
        (["-b", "1M", "-e", "1024G", "--device", "cpu"], {}, "--max-size 1024G needs 2 TiB on each rank"),
        (["--device", "cpu"], {"GLOO_SOCKET_IFNAME": "ib9"}, "GLOO_SOCKET_IFNAME=ib9 names no network interface"),
    ],
)
def test_all_ranks_refuse_and_one_says_why(job, arguments, env, said):
    result = job(arguments, 3, env)
    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1), result
    assert said in result.err


def test_an_mpi4py_that_sees_one_rank_is_refused(job):
    result = job(["--backend", "mpi"])
    assert result.code == 2
    assert result.err.count("the launcher started 2 ranks but mpi4py sees 1") == 1


def test_a_dry_run_shows_sources_and_the_plan(ccbench):
    result = ccbench("all_gather", "-e", "32", "--dry-run", env={"HCCL_DATA_TYPE": "bfloat16"})
    assert result.code == 0
    assert ["dtype", "bfloat16", "HCCL_DATA_TYPE"] in [line.split() for line in result.out.splitlines()]
    assert "plan: 3 rows on 2 ranks" in result.out and "all_gather bfloat16: 8 16 32" in result.out


def test_a_dry_run_keeps_the_units_that_were_given(ccbench):
    flags = ["--scaleup-bw", "400Gb/s", "--tolerance", "10%", "--duration", "2m"]
    result = ccbench("links", *flags, "--dry-run", env={"HCCL_EXPECTED_SCALEOUT_BW": "12500000"})
    rows = [line.split()[:2] for line in result.out.splitlines()]
    for row in (["scaleup_bw", "400Gb/s"], ["tolerance", "10%"], ["duration", "2m"], ["scaleout_bw", "12500000B/s"]):
        assert row in rows, result


def test_torchrun_lets_every_flag_through():
    from torch.distributed.run import parse_args

    for setting in (setting for groups in settings_groups().values() for setting in settings_of(*groups).values()):
        for flag in filter(None, [setting.flag, setting.declared.short]):
            assert parse_args([*TORCHRUN[3:], "2", "ccbench", flag, "1"]).training_script_args == [flag, "1"]


def test_the_settings_page_is_current():
    from scripts.settings_page import page

    assert (ROOT / "docs/settings.md").read_text().strip() == page().strip(), "run make docs"


def test_no_variable_of_hccl_demo_is_recorded_as_a_librarys_tuning():
    names = [name for setting in all_settings() for name in setting.declared.hccl]
    assert names and all(HCCL_DEMO_VARIABLE.match(name) for name in names)
