"""--impl on real ranks: a slow, a wrong, a failing and a missing implementation beside gloo."""

import textwrap

import pytest

from tests.support.harness import FILES, ROOT, TORCHRUN
from tests.support.stored_runs import cli

EXAMPLE = ROOT / "examples/gather_and_add.py"
SHORT = ["--size", "1K,2K,4K", "-n", 1, *FILES]
RIGHT = """
import os, signal, time
import torch, torch.distributed as dist

def all_reduce(output, input, op, group):
    {before}
    output.copy_(input)
    dist.all_reduce(output, group=group)
    {after}
"""


@pytest.fixture
def write(tmp_path):
    def write(name, before="pass", after="pass", more=""):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(RIGHT.format(before=before, after=after) + textwrap.dedent(more))
        return name

    return write


def statuses(result, impl):
    return [row["status"] for row in result.rows if row["impl"] == impl]


def hosts(result):
    return {verdict["status"] for verdict in result.records("host_verdict")}


def test_the_example_races_gloo_with_every_check_and_is_drawn_beside_it(ccbench, tmp_path):
    result = ccbench("--impl", f"gloo,{EXAMPLE}", "-o", "sum,max", "-d", "int8", *SHORT, "--html", "page.html")
    assert result.code == 0 and statuses(result, "gloo") == ["ok"] * 6, result
    assert statuses(result, "gather_and_add") == ["ok"] * 3 + ["unsupported"] * 3
    assert {row["checks"] for row in result.rows if row["status"] == "ok"} == {"ramp+exact+timed+burst"}
    assert "all_reduce int8 max, 1K to 4K: only gloo has a result" in result.out and len(result.rows) == 12
    page = (tmp_path / "page.html").read_text()
    assert "gather_and_add, all_reduce int8 sum" in page and "only gloo has a result" in page


def test_a_slow_one_loses_and_stored_files_say_so_without_importing_it(job, write, tmp_path):
    result = job(["--impl", f"{write('slow.py', 'time.sleep(0.05)')},gloo", "--size", "1K", "-n", 1, *FILES])
    assert result.code == 0 and "all_reduce float sum, 1K: gloo wins" in result.out, result
    (tmp_path / "slow.py").unlink()
    for name in ("rows.csv", "run.jsonl"):
        assert "gloo wins" in cli("report", tmp_path / name).out


def test_candidates_take_turns_and_equals_tie(job, write, tmp_path):
    note = "dist.get_rank(group) or print(__file__[-4], end='', file=open('turns', 'a'))"
    result = job(["--impl", f"{write('a.py', note)},{write('b.py', note)}", "--size", "1K", "-n", 1, *FILES])
    assert result.code == 0 and "1K: a tie between a, b" in result.out, result
    turns = (tmp_path / "turns").read_text()
    assert turns.count("ab") > 7 and "aab" in turns and "bba" in turns


@pytest.mark.parametrize(
    "fault",
    [
        {"after": "output[3] += output.numel() == 512 and group.rank()"},
        {"after": "output.numel() == 512 and input.zero_()"},
        {"before": "if output.numel() == 512: return"},
    ],
    ids=["one element", "its input", "nothing"],
)
def test_one_that_is_wrong_at_one_size_wins_at_none_and_no_host_is_doubted(job, write, fault):
    slow = write("slow.py", "time.sleep(0.01)")
    result = job(["--impl", f"{write('bad.py', **fault)},{slow}", *SHORT])
    assert result.code == 4 and statuses(result, "bad") == ["ok", "wrong", "ok"], result
    assert "1K to 4K: only slow has a result" in result.out and "out of the race for wrong data: bad" in result.out
    assert statuses(result, "slow") == ["ok"] * 3 and hosts(result) == {"pass"}


@pytest.mark.parametrize(
    ("fault", "said", "after"),
    [
        ("raise ValueError('too odd')", "it raised an error: rank 1", "ok"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "it crashed: rank 1", "ok"),
        ("time.sleep(600)", "it hung: ", "failed"),
    ],
    ids=["raises", "crashes", "hangs"],
)
def test_one_that_breaks_costs_only_its_own_rows(job, write, fault, said, after):
    bad = write("bad.py", f"if output.numel() == 512 and group.rank(): {fault}")
    result = job(["--impl", f"{bad},gloo", "--timeout", 3, *SHORT], hosts="ab")
    assert result.code == 1 and statuses(result, "gloo") == ["ok"] * 3 and not result.left, result
    assert statuses(result, "bad") == ["ok", "failed", after] and result.rows[2]["reason"].startswith(said)
    assert "all_reduce float sum, 1K" in result.out and "1K: only bad has a result" not in result.out
    assert hosts(result) == {"pass"} and result.records("outcome")[0]["complete"]
    assert "ValueError" not in fault or result.out.count("too odd") == 2  # under its row, and in the finding
    assert "ValueError" not in fault or "too odd (in bad.py line 6)" in result.rows[2]["reason"]


def test_one_that_always_raises_is_given_up_and_one_that_crashes_as_it_loads_never_starts(ccbench, write):
    raced = f"{write('bad.py', 'assert False')},{write('worse.py', more='os.abort()')},gloo"
    result = ccbench("--impl", raced, "-b", "1K", "-e", "16K", "-n", 1, *FILES)
    assert result.code == 1 and statuses(result, "gloo") == ["ok"] * 5, result
    assert statuses(result, "bad") == statuses(result, "worse") == ["failed"] * 5
    tried = [not row["reason"].startswith("not tried") for row in result.rows if row["impl"] == "bad"]
    assert tried == [True] * 3 + [False] * 2


def test_a_crash_in_another_s_turn_is_traced_to_the_thread_that_caused_it(job, write):
    late = write("late.py", after="threading.Timer(0.1, os.abort).start()", more="import threading")
    result = job(
        [
            "--impl",
            f"{late},{write('slow.py', 'time.sleep(0.1 if first and first.pop() else 0)', more='first = [1] * 4')}",
            "--size",
            "1K",
            "-n",
            1,
            *FILES,
        ]
    )
    assert [row["status"] for row in result.rows] == ["failed", "ok"] and hosts(result) == {"pass"}, result


def test_a_crash_that_does_not_recur_still_fails_its_row(job, write):
    once = write("once.py", "if not os.path.exists('crashed'): open('crashed', 'w').close(); os.abort()")
    result = job(["--impl", f"gloo,{once}", "--size", "1K", "-n", 1, *FILES])
    assert result.code == 1 and [row["status"] for row in result.rows] == ["ok", "failed"], result


def test_files_in_two_folders_each_get_their_own_modules(job, write, tmp_path):
    for folder, error in (("v1", 0), ("v2", 1)):
        write(f"{folder}/kernel.py", after="output += helper.ERROR", more="import helper")
        (tmp_path / folder / "helper.py").write_text(f"ERROR = {error}")
    result = job(["--impl", "v1/kernel.py,v2/kernel.py", "--size", "1K", "-n", 1, *FILES])
    assert [(row["impl"], row["status"]) for row in result.rows] == [("kernel", "ok"), ("kernel#2", "wrong")], result


def test_alone_a_failure_clears_no_host_and_blames_none(job, write):
    result = job(["--impl", write("bad.py", after="output += 1"), *SHORT])
    assert result.code == 4 and hosts(result) == {"suspect"}, result


def test_what_is_missing_or_lacks_a_case_is_unsupported_with_the_reason(job, write):
    only_on_rank_0 = write("picky.py", more="supports = lambda *case: dist.get_rank() == 0 or case[3] != 2048")
    result = job(["all_reduce", "barrier", "--impl", f"gloo,nccl,symm-mem,mpi,{only_on_rank_0}", *SHORT])
    assert result.code == 0 and statuses(result, "picky") == ["ok", "unsupported", "ok", "unsupported"], result
    assert {(row["impl"], row["reason"][:23]) for row in result.rows if row["status"] == "unsupported"} == {
        ("nccl", "nccl does not run on th"),
        ("symm-mem", "symmetric memory needs "),
        ("mpi", "mpi needs mpi4py, --bac"),
        ("picky", "its supports() declines"),
        ("picky", "it has no barrier"),
    }


def test_every_function_of_the_interface_on_its_own_memory_in_groups(job, write):
    more = """
    pools = []
    def empty(count, dtype, device, group):
        pools.append(torch.empty(count, dtype=dtype, device=device).share_memory_())
        return pools[-1]
    def reduce_scatter(output, input, op, group):
        assert input.is_shared() and output.is_shared() and op == "sum"
        dist.all_reduce(whole := input.clone(), group=group)
        output.copy_(whole.chunk(group.size())[dist.get_rank(group)])
    def all_gather(output, input, group):
        return dist.all_gather(list(output.chunk(group.size())), input, group=group, async_op=True)
    def all_to_all(output, input, group):
        dist.all_to_all_single(output, input, group=group)
    def broadcast(output, input, root, group):
        output is input or output.copy_(input)
        dist.broadcast(output, dist.get_global_rank(group, root), group=group)
    """
    tests = ["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast"]
    options = ["--split", "mod:2", "--root", 1, "--placement", "both", "--size", "1K", "-n", 1, *FILES]
    result = job([*tests, "--impl", write("all.py", more=more), *options], 4)
    measured = {(row["test"], row["placement"]) for row in result.rows if row["status"] == "ok"}
    assert result.code == 0 and len(result.rows) == 20, result
    assert measured == {*((test, "out") for test in tests), ("all_reduce", "in"), ("broadcast", "in")}


def test_mpi_races_gloo_and_a_crash_restarts_it(ccbench, write):
    bad = write("bad.py", "if output.numel() == 512: os.abort()")
    result = ccbench("--impl", f"mpi,gloo,{bad}", *SHORT)
    assert statuses(result, "mpi") == statuses(result, "gloo") == ["ok"] * 3, result
    assert statuses(result, "bad") == ["ok", "failed", "ok"]


def test_a_plug_in_and_one_name_twice_under_torchrun(command, write, tmp_path):
    write("site/plug.py")
    (info := tmp_path / "site/plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ccbench.implementations]\nours = plug\ngone = not_installed\n")
    launch = [*TORCHRUN, 2, "-m", "ccbench", "--impl", "ours,ours,gone", "--size", "1K", "-n", 1, *FILES]
    result = command(launch, env={"PYTHONPATH": f"{ROOT}:{tmp_path / 'site'}"})
    found = [(row["impl"], row["status"]) for row in result.rows]
    assert result.code == 0 and found == [("ours", "ok"), ("ours#2", "ok"), ("gone", "unsupported")], result


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "cannot read mine.py: No such file"),
        ("def all_reduce(:", "cannot load mine.py: invalid syntax (mine.py, line 1)"),
        ("x = 1\nimport no_such_kernel", "cannot load mine.py: ModuleNotFoundError at line 2"),
        ("raise SystemExit('bye')", "cannot load mine.py: SystemExit at line 1: bye"),
        ("PLACEMENTS = ('in')\ndef all_reduce(*all): ...", "finds PLACEMENTS = 'in' in mine.py; write ('in',)"),
        ("def allreduce(*all): ...", "finds no collective in mine.py; define one of all_reduce"),
    ],
)
def test_a_file_that_does_not_load_is_one_line(job, tmp_path, text, said):
    if text:
        (tmp_path / "mine.py").write_text(text)
    result = job(["--impl", "gloo,mine.py", *SHORT])
    assert result.code == 2 and said in result.err and len(result.err.splitlines()) == 1, result
    assert not result.out and not (tmp_path / "rows.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--impl", "glo"], "did you mean gloo?"),
        (["--impl", "gloo", "--duration", "1m"], "exclude each other"),
        (["--impl", "gloo,mine.py", "--jsonl", "mine.py"], "is also used for something else"),
        (["--impl", "gloo", "--csv", "old.csv"], "has no column impl"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("")
    (tmp_path / "old.csv").write_text(next((ROOT / "tests/released").rglob("run*.csv")).read_text())
    result = cli("run", *arguments)
    assert result.code == 2 and said in result.err


def test_a_fused_gemm_races_our_pipeline(job, write):
    fused = """
    def all_gather_gemm(a, b, group):
        dist.all_gather(parts := [torch.empty_like(a) for _ in range(group.size())], a, group=group)
        return torch.cat(parts) @ b {}
    def gemm_reduce_scatter(a, b, group):
        dist.all_reduce(product := a @ b, group=group)
        return product.chunk(group.size())[group.rank()]{}
    """
    right, bad = write("right.py", more=fused.format("", "")), write("bad.py", more=fused.format("* 2", "[1:]"))
    patterns = ["--pattern", "all_gather_gemm,gemm_reduce_scatter", "--shape", "63x32x16", "-n", 4, "-w", 0]
    result = job(["overlap", "--impl", f"gloo,{right},{bad},{EXAMPLE}", *patterns, *FILES])
    assert result.code == 4 and statuses(result, "gloo") == statuses(result, "right") == ["ok", "ok"], result
    assert statuses(result, "bad") == ["wrong", "failed"] and "must return a tensor" in result.rows[6]["reason"]
    assert statuses(result, "gather_and_add") == ["unsupported"] * 2 and "right: all_gather_gemm" in result.out
