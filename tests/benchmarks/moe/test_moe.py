"""`ccbench moe` on real gloo and MPI ranks."""

import json
from statistics import median

import pytest

from tests.support.harness import CCBENCH, FILES, MPIRUN, ROOT
from tests.support.stored_runs import cli

PLAIN = ROOT / "examples/plain_moe.py"
SMALL = ["moe", "--tokens", 24, "--hidden", 128, "--experts", 12, "--top-k", 2, "-n", 3, "-w", 0, *FILES]
FIRST_COLUMNS = "impl phase tokens time_us p99_us logical_GBps wire_GBps imbalance wrong"
SUITE = """checks:
- {{name: layer, moe: {{tokens: 24, hidden: 128, experts: 12, top_k: 2, warmup: 0}}, {}}}
"""


def statuses(result):
    return [(row["impl"], row["phase"], row["status"]) for row in result.rows]


def test_the_figures_count_the_busiest_rank_s_bytes(job, tmp_path):
    """All tokens choose rank 0's two experts, so it receives each once: 24 from its own node, and 48 from the other."""
    (tmp_path / "hot.txt").write_text("5\n9\n" + "0\n" * 10)
    result = job([*SMALL, "--routing", "hot.txt", "-d", "fp8"], 4, hosts="aabb")
    assert result.code == 0 and list(result.rows[0])[:9] == FIRST_COLUMNS.split(), result
    for row, token_bytes in zip(result.records("moe"), (128 + 4, 256), strict=True):
        assert row["time_us"] == pytest.approx(median(row["samples_us"]), rel=1e-4) and row["iters"] == 3
        tokens = [row[f"{part}_GBps"] * 1e3 * row["time_us"] / token_bytes for part in ("logical", "wire")]
        tokens += [row[f"{part}_GBps"] * 1e3 * row["time_us"] / token_bytes for part in ("scaleup", "network")]
        assert tokens == pytest.approx([24, 72, 24, 48], rel=1e-4)
        assert (row["imbalance"], row["wrong"], row.get("p99_us"), row["hosts"]) == (4, 0, None, "a,b")
        assert row["uniform_us"] != row["time_us"] and row["transfer_us"] > 0


def test_mpi_moves_both_dtypes_under_a_cached_layout(command):
    arguments = [*SMALL, "--backend", "mpi", "-d", "bf16,fp8", "--cached-layout", "--tokens", "1,24"]
    result = command([*MPIRUN, 2, *CCBENCH, *arguments])
    assert result.code == 0 and [row["status"] for row in result.rows] == ["ok"] * 8, result


@pytest.mark.parametrize(
    ("fault", "wrong", "said"),
    [
        ("drop_token:1", ["dispatch", "combine"], "it was dropped"),
        ("double_token:1", ["dispatch", "combine"], "it was doubled"),
        ("misroute_token:0", ["dispatch", "combine"], "wrong on 2 of 2 ranks"),
        ("wrong_weight:1:2", ["dispatch"], "in the weights of token"),
        ("flip_bit:1:dispatch:2", ["dispatch"], "1 wrong in the dispatch check, first at offset 127"),
        ("flip_bit:0:combine:2", ["combine"], "1 wrong in the combine check, first at offset 127"),
    ],
)
def test_a_fault_is_wrong_data_and_blames_no_host(job, tmp_path, fault, wrong, said):
    result = job(SMALL, inject=f"moe_faults:{fault}", hosts="ab")
    assert result.code == 4 and said in result.out, result
    assert [row["phase"] for row in result.rows if row["status"] == "wrong"] == wrong, result
    assert {host["status"] for host in result.records("host_verdict")} == {"suspect"}
    assert "WRONG DATA" in cli("report", tmp_path / "rows.csv").out


def test_a_race_goes_on_past_rivals_that_are_absent_wrong_or_broken(job, tmp_path):
    plain = PLAIN.read_text()
    (tmp_path / "all_to_all.py").write_text(plain.replace("return x.new_zeros", "return 2 * x.new_zeros"))
    (tmp_path / "short.py").write_text(plain.replace("return received, experts,", "return received,"))
    candidates = f"all-to-all,deep_ep,{PLAIN},all_to_all.py,short.py"
    result = job([*SMALL, "--impl", candidates, "-d", "fp8", "-n", 5])
    by_impl = {
        "all_to_all": ("ok", "ok"),
        "deep_ep": ("unsupported", "unsupported"),
        "plain_moe": ("ok", "ok"),
        "all_to_all.py": ("ok", "wrong"),
        "short": ("failed", "failed"),
    }
    due = [(impl, *each) for impl, own in by_impl.items() for each in zip(("dispatch", "combine"), own, strict=True)]
    assert result.code == 4 and statuses(result) == due, result
    assert "DeepEP needs a GPU" in result.out and "its dispatch must return" in result.out, result
    assert all(float(row["p20_us"]) < float(row["p80_us"]) for row in result.rows[:2])


def test_a_call_that_returns_before_its_tokens_have_arrived_fails(job, tmp_path):
    late = """
import threading, time
whole = combine

def combine(x, handle, group):
    right = whole(x, handle, group)
    result = torch.zeros_like(right)
    if group.rank():
        time.sleep(0.3)  # so that rank 0 waits in the barrier after the call
        return right
    threading.Timer(0.1, result.copy_, [right]).start()
    return result
"""
    (tmp_path / "late.py").write_text(PLAIN.read_text() + late)
    result = job([*SMALL, "--impl", "late.py"])
    assert result.code == 1 and "still arriving after the call" in result.rows[0]["reason"], result


def test_it_is_a_check_of_a_suite(job, tmp_path):
    checks = SUITE.format("max_time_us: 0.01").replace("warmup: 0", "iters: 2")
    (tmp_path / "suite.yaml").write_text(checks + "- {name: no file, moe: {routing: absent.txt}}\n")
    result = job(["accept", "suite.yaml"])
    assert result.code == 1 and "FAIL  layer" in result.out and "max_time_us" in result.out, result
    assert "nor a file that can be read" in result.out, result


def test_its_files_are_judged_compared_and_shown(job, tmp_path):
    result = job([*SMALL, "-n", 100, "--html", "page.html"])
    assert result.code == 0 and all(row["p99_us"] >= row["time_us"] for row in result.records("moe")), result
    assert "imbalance" in (page := (tmp_path / "page.html").read_text()) and "This judges only run" in page
    run, rows, suite, slower = (tmp_path / name for name in ("run.jsonl", "rows.csv", "suite.yaml", "slower.jsonl"))
    for limits, code in (("max_time_us: 1e9, max_p99_us: 1e9", 0), ("max_time_us: 0.01", 1), ("max_p99_us: 0.01", 1)):
        suite.write_text(SUITE.format(limits))
        assert [cli("accept", suite, "--results", path).code for path in (run, rows)] == [code, code], limits
    suite.write_text(SUITE.format("max_time_us: 1e9").replace("top_k: 2", "top_k: 3"))
    assert cli("accept", suite, "--results", run).code == 1

    suite.unlink()
    assert cli("accept", suite, "--from-baseline", rows).code == 0
    assert cli("accept", suite, "--results", rows).code == 0
    assert "max_dispatch_us" in suite.read_text() and "max_combine_us" in suite.read_text()
    with slower.open("w") as file:
        for line in result.records():
            if line["kind"] == "moe":
                line |= {"time_us": 1e4 * line["time_us"], "samples_us": [1e4 * us for us in line["samples_us"]]}
            print(json.dumps(line | {"run_id": "slower"}), file=file)
    assert "REGRESSION" in cli("compare", run, slower).out and cli("accept", suite, "--results", slower).code == 1


def test_stored_rows_count_only_for_a_file_with_the_same_counts(job, tmp_path):
    (counts := tmp_path / "counts.txt").write_text("5\n" * 12)
    assert job([*SMALL, "--routing", counts]).code == 0
    (suite := tmp_path / "suite.yaml").write_text(
        SUITE.format("max_time_us: 1e9").replace("warmup: 0", f"routing: {counts}")
    )
    assert cli("accept", suite, "--results", tmp_path / "rows.csv").code == 0
    counts.write_text("50\n" + "5\n" * 11)
    result = cli("accept", suite, "--results", tmp_path / "rows.csv")
    assert result.code == 1 and "another file of counts" in result.out


def test_what_does_not_fit_is_refused_with_what_does(job):
    result = job(["moe", "--tokens", 2**20, "--hidden", 2**17])
    assert result.code == 2 and "--tokens 1048576 needs" in result.err and result.err.endswith(" fits\n"), result


@pytest.mark.lab
def test_on_shaped_links_the_time_follows_the_busiest_rank_s_bytes(command, netlab):
    result = command([CCBENCH[0], "-m", "perf.moe.on_netlab"], timeout=600)
    assert result.code == 0, result
