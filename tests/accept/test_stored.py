"""`accept --results`: every way to a PASS that was not earned."""

import csv
import itertools
from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccbench.accept import suite as suites
from ccbench.accept.assess import assess_suite
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.overlap.row import OverlapRow
from ccbench.benchmarks.probes.row import ProbeRow
from ccbench.core.errors import Finding
from ccbench.read import read_results
from ccbench.results.records import Fault, Outcome
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import remark
from tests.support import nccl_logs as nccl
from tests.support.stored_runs import G, cli, nodes, row, run, save

FAST = "{name: fast, size: 1G, min_busbw: 300}"
NODES = "{name: nodes, size: 1G, split: node, min_busbw: 300, max_below_median: 10%}"
BROKE = Outcome(exit_code=3, text="BROKE", complete=False, hosts=("b",))


@pytest.fixture
def accept(tmp_path):
    def accept(checks, *runs, top="", more=(), name="results.jsonl"):
        (suite := tmp_path / "suite.yaml").write_text(f"{top}\nchecks: [{checks}]\n")
        (verdicts := tmp_path / "verdicts.csv").unlink(missing_ok=True)
        results = [save(tmp_path / name, *runs)] if runs else []
        said = cli("accept", suite, "--results", *results, *more, "--csv", verdicts, "--exclude-file", tmp_path / "bad")
        if said.code != 2:
            said.rows = list(csv.DictReader(verdicts.read_text().splitlines()))
            said.excluded = (tmp_path / "bad").read_text().split()
        return said

    return accept


@pytest.mark.parametrize("name", ["results.jsonl", "results.csv"])
def test_a_verdict_gives_measured_required_and_margin(accept, name):
    passed = accept(FAST, run(row(330)), name=name)
    assert passed.code == 0 and passed.out.splitlines()[-1].startswith("PASS: 1 of 1 checks passed; 16 ranks")
    assert "PASS  fast  min_busbw: 330.00 GB/s, needs at least 300 GB/s (+10.0%)" in passed.out
    assert [passed.rows[0][column] for column in ("check", "measured", "required")] == ["fast", "330", "300"]
    failed = accept(FAST, run(row(299.99)), name=name)
    assert (failed.code, failed.rows[0]["status"], failed.excluded) == (1, "slow", []) and "PASS" not in failed.out


@pytest.mark.parametrize(
    ("limit", "met", "missed"),
    [("min_algbw", 200, 220), ("max_time_us", 5100, 5000), ("max_p99_us", 5600, 5100), ("min_busbw", "3Tb/s", "4Tb/s")],
)
def test_each_limit(accept, limit, met, missed):
    measured = row(measure="latency" if limit == "max_p99_us" else "bw")
    assert [accept(f"{{size: 1G, {limit}: {value}}}", run(measured)).code for value in (met, missed)] == [0, 1]


def test_limits_apply_to_each_row_and_each_pass_of_a_soak(accept):
    sweep = "{min_size: 256M, max_size: 1G, min_busbw: 300}"
    said = accept(sweep, run(row(900, G // 4), row(250, G // 2), row(900)))
    assert said.code == 1 and "512M" in said.rows[0]["where"]
    assert accept(FAST, run(*(row(250 if cycle == 40 else 900, cycle=cycle) for cycle in range(99)))).code == 1


@pytest.mark.parametrize(
    ("records", "why"),
    [
        (run(row(size=G // 2)), "no all_reduce float sum at 1G"),
        (run(row(test="all_gather")), "no all_reduce"),
        (run(row(test="")), "--test"),
        (run(row(dtype="half")), "dtype half"),
        (run(row(op="max")), "op max"),
        (run(row(graph=5)), "graph 5"),
        (run(*nodes(400, 400)), "group node:0"),
        (run(row(nranks=2, group="ranks:0,1")), "group ranks:0,1"),
        (run(row(), settings={"ranks_time": "min"}), "ranks_time min"),
        (run(row(status="unsupported", reason="no such op", time_us=None, busbw_GBps=None)), "no such op"),
        (run(row(status="failed")), "failed"),
        (run(row(status="unchecked")), "not checked"),
        (run(row(busbw_GBps=None)), "no busbw_GBps"),
        (run(row(time_us=0.0)), "no figure"),
        (run(row(shared_device=True)), "shared a device"),
        (run(row(nranks=1)), "one rank"),
        (run(row(nranks=None)), "rank count is unknown"),
        (run(row(), end=None), "no outcome line"),
        (run(row(), end=BROKE), "incomplete"),
        (run(row(), rows_planned=2), "1 of 2 rows"),
        (run(row(), Finding(topic="x", text="a fault", exit_code=1)), "a fault"),
        (run(row(nranks=15), hosts="aaaaaaaabbbbbbb"), "b has 7 ranks"),
        (run(), "no all_reduce"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fast_figure_is_not_enough(accept, records, why):
    said = accept(FAST, records)
    assert said.code == 1 and why in said.rows[0]["reason"] and "PASS" not in said.out


@pytest.mark.parametrize(
    ("top", "check", "why"),
    [
        ("min_ranks: 17", "", "16 of 17"),
        ("", "min_ranks: 17", "16 of 17"),
        ("device: hpu", "", "needs device hpu"),
        ("backend: mpi", "", "needs backend mpi"),
        ("device_name: H200", "", "is for H200"),
        ("", "placement: in", "placement out"),
        ("", "placement: both", "in place"),
        ("", "measure: latency", "measure bw"),
        ("", "env: {NCCL_ALGO: Ring}", "NCCL_ALGO unset"),
        ("", "duration: 1h", "lasted 0 s"),
        ("", "dtype: [float, half]", "all_reduce half"),
    ],
)
def test_what_the_suite_pins(accept, top, check, why):
    said = accept(f"{{size: 1G, min_busbw: 300, {check}}}", run(row()), top=top)
    assert said.code == 1 and why in said.rows[0]["reason"]


def test_pins_that_hold(accept):
    top = "min_ranks: 16\ndevice: cuda\nbackend: nccl\ndevice_name: h100\nenv: {NCCL_ALGO: Ring}"
    records = run(row(status="unchecked", elapsed_s=61.0), tuning={"NCCL_ALGO": "RING"})
    assert accept("{size: 1G, min_busbw: 300, check: off, duration: 1m}", records, top=top).code == 0


def test_a_time_limit_is_not_met_by_one_rank_but_a_check_of_data_is(accept):
    alone = run(row(nranks=1, busbw_GBps=None), hosts="a")
    assert [accept(check, alone).code for check in ("{size: 1G, max_time_us: 1e9}", "{size: 1G}")] == [1, 0]


def test_sizes_are_matched_as_the_tools_round_them(accept):
    rounded = row(size=1048560, nranks=3, test="all_gather", op="")
    assert accept("{test: all_gather, size: 1M, min_busbw: 300}", run(rounded, hosts="aaa")).code == 0
    assert accept("{test: all_gather, size: 4, min_busbw: 300}", run(rounded, hosts="aaa")).code == 1


def test_the_latest_run_that_has_the_row_is_judged(accept):
    good, slow, repaired, other = run(row(400)), run(row(100)), run(row(400)), run(row(1, size=8))
    histories = [(good, slow), (slow, good), (slow, repaired), (other, repaired, slow)]
    assert [accept(FAST, *runs).code for runs in histories] == [1, 1, 0, 0]
    assert accept(FAST, good, slow, more=["--run-id", good[0].run_id]).code == 0
    assert accept(FAST, good, more=["--run-id", "nope"]).code == 2
    assert accept(FAST, run(row(100), started="2026-02-02"), run(row(400), started="2026-01-01")).code == 1


def test_an_older_run_does_not_make_up_for_a_later_one_that_lost_a_node(accept):
    assert accept(FAST, run(row()), run(row(nranks=8, hosts="a"), hosts="a" * 8), top="min_ranks: 16").code == 1


def test_wrong_data_fails_wherever_it_is(accept):
    fault = Fault(rank=9, host="b", check="exact", offset=0, expected="1", found="2", wrong=3)
    said = accept(FAST, run(row(status="wrong", wrong=3, faults=(fault,))))
    assert (said.code, said.excluded) == (4, []) and "ccbench links" in said.out
    assert accept(FAST, run(row(wrong=1))).code == 4
    elsewhere = row(size=8, status="wrong")
    assert accept(FAST, run(row(), elsewhere)).code == accept(FAST, run(elsewhere), run(row())).code == 4
    assert accept(FAST, run(elsewhere), run(row(), row(size=8))).code == 4


def test_nodes_are_blamed(accept):
    def outcome(*speeds):
        said = accept(NODES, run(*nodes(*speeds), hosts="".join(host * 8 for host in "abcd"[: len(speeds)])))
        return said.code, said.excluded

    assert outcome(400, 395, 405) == outcome(400) == (0, [])
    assert outcome(400, 350, 405, 250) == (1, ["d"])  # so few cannot show that 12% is no noise
    assert outcome(400, 350) == (1, [])
    assert outcome(250, 250, 250, 250) == (1, [])
    assert outcome(100, 400, 100, 100) == (1, ["a", "c", "d"])
    assert accept("{size: 1G, split: node, max_below_median: 10%}", run(*nodes(400), hosts="a" * 8)).code == 5


def test_a_node_without_one_of_its_devices_is_named(accept):
    full, short = nodes(400, 400)
    records = run(full, replace(short, nranks=7), hosts="aaaaaaaabbbbbbb")
    said = accept("{size: 1G, split: node, min_ranks: 8}", records, top="min_ranks: 8")
    assert (said.code, said.excluded) == (1, ["b"]) and "7 of 8 on b" in said.out
    for name in ("results.jsonl", "results.csv"):
        assert accept("{size: 1G, split: node}", records, top="min_ranks: 8", name=name).excluded == ["b"]
    assert accept("{size: 1G, split: node}", records, top="min_ranks: 15").code == 0
    assert accept(FAST, run(row(nranks=7, hosts="a"), hosts="a" * 7), top="min_ranks: 8").excluded == ["a"]


@given(st.lists(st.floats(1, 500), min_size=2, max_size=7))
def test_each_group_is_held_against_the_best_however_many_are_slow(tmp_path_factory, speeds):
    (path := tmp_path_factory.mktemp("suite") / "s.yaml").write_text(f"checks: [{NODES.replace('300', '0.1')}]")
    [verdict] = assess_suite(suites.load(path), [StoredRun(run=run()[0], rows=tuple(nodes(*speeds)))]).rows
    below = {host: 1 - speed / max(speeds) for host, speed in zip("abcdefg", speeds, strict=False)}
    blamed = set(verdict.hosts.split(",")) - {""}
    assert blamed <= {host for host in below if below[host] > 0.0999}
    if len(speeds) <= 4 or sorted(below.values())[1] < 0.05:  # a lone fast one among many blames nobody
        assert {host for host in below if below[host] > 0.4} <= blamed
    assert verdict.status != "ok" or max(below.values()) < 0.15


def test_a_broken_run_never_leaves_the_exclude_file_empty(accept):
    assert accept(FAST, run(end=BROKE)).excluded == ["b"]
    assert accept(FAST, run(row(), end=None)).excluded == ["unknown"]
    assert accept(FAST, run(row(hosts=""), rows_planned=2), name="results.csv").excluded == ["unknown"]


def node_log(tmp_path, host, keep=None, **options):
    lines = [line.replace("node0", host).replace("node1", host) for line in nccl.log(**options)][:keep]
    (path := tmp_path / f"{host}.log").write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize("second", [{"slower": 2}, {"keep": -4}, {"keep": -6}], ids=["slow", "cut", "hung"])
def test_of_one_log_for_each_node_every_one_is_judged(accept, tmp_path, second):
    check = "{size: 1G, split: node, min_busbw: 170}"
    logs = [node_log(tmp_path, "a"), node_log(tmp_path, "b", **second), node_log(tmp_path, "c")]
    said = accept(check, more=logs)
    assert (said.code, said.excluded) == (1, ["b"])
    assert accept(check, more=logs[::2], top="min_ranks: 16\nbackend: nccl\ndevice: cuda").code == 0


def test_a_log_that_does_not_name_its_test_passes_only_once_it_is_named(accept, tmp_path):
    log = node_log(tmp_path, "a", factor=7 / 8, shares=8, op="none", wrong=("0", "N/A"))
    check = "{test: alltoall, size: 1G, min_busbw: 80}"
    assert [accept(check, more=[log, *more]).code for more in ([], ["--test", "alltoall"])] == [1, 0]


def test_converting_to_csv_does_not_fix_an_incomplete_run(accept, tmp_path):
    for name, source in {
        "ours": save(tmp_path / "x.jsonl", run(row(), end=None)),
        "peer": node_log(tmp_path, "a", -3),
    }.items():
        assert cli("report", source, "--csv", tmp_path / f"{name}.csv").code == 0
        assert "incomplete" in accept("{size: 1G}", more=[tmp_path / f"{name}.csv"]).rows[0]["reason"]


def scan(slow="", ranks=range(4), **fields):
    rows = [
        LinkRow(src_rank=a, dst_rank=b, src_host="abcd"[a], dst_host="abcd"[b], src_node=a, dst_node=b, path="rail")
        for a, b in itertools.permutations(ranks, 2)
    ]
    speeds = [20.0 if slow and slow in (row.src_host, row.dst_host) else 45.0 for row in rows]
    rows = [
        replace(row, size_bytes=G, wrong=0, bw_GBps=speed, times_loaded=2, times_alone=2, alone_GBps=speed)
        for row, speed in zip(rows, speeds, strict=True)
    ]
    return run(*rows, hosts="abcd", command="links", **fields)


@pytest.mark.parametrize("name", ["results.jsonl", "results.csv"])
def test_a_scan_of_links_is_judged_anew(accept, name):
    said = accept("{links: {scaleout_bw: 40}}", scan(), name=name)
    assert (said.code, said.rows[0]["measured"], said.rows[0]["required"]) == (0, "45", "38")
    assert accept("{links: {scaleout_bw: 50}}", scan(), name=name).code == 1
    said = accept("{links: }", scan(slow="c"), name=name)
    assert (said.code, said.excluded) == (1, ["c"])


@pytest.mark.parametrize(
    ("check", "records", "why"),
    [
        ("{scaleup_bw: 100}", scan(), "no pair of ranks that scaleup_bw"),
        ("{size: 1M}", scan(), "no link at 1M"),
        ("{}", scan(ranks=range(3)), "6 of 12 pairs"),
        ("{}", scan(settings={"rounds": 1}), "sampled"),
        ("{scope: scaleout}", scan(settings={"scope": ["rail"]}), "only the scope rail"),
    ],
)
def test_a_lesser_scan_does_not_pass(accept, check, records, why):
    said = accept(f"{{links: {check}}}", records)
    assert said.code == 1 and why in said.rows[0]["reason"]


def overlapped(speedup=1.5, overlap_pct=80.0, nranks=16):
    shape = {"pattern": "all_gather_gemm", "dtype": "bfloat16", "m": 8192, "k": 8192, "n": 8192}
    return OverlapRow(**shape, nranks=nranks, pipelined_us=9.0, speedup=speedup, overlap_pct=overlap_pct)


def test_overlap(accept):
    rows = [overlapped(), overlapped(speedup=1.1), overlapped(overlap_pct=-20.0), overlapped(None, None, 1)]
    assert [accept("{overlap: {min_speedup: 1.2}, min_overlap: 70%}", run(row)).code for row in rows] == [0, 1, 1, 1]
    assert accept("{overlap: {shape: 1x2x3}}", run(overlapped())).code == 1


def test_links_sends_the_scan_of_a_suite_to_report(tmp_path):
    first, *rest = scan("c")
    said = cli("links", "--results", save(tmp_path / "suite.jsonl", [replace(first, command="accept"), *rest]))
    assert said.code == 2 and "is a part of `ccbench accept`; `ccbench report` shows" in said.err, said


def test_baselines_of_links_and_overlap(tmp_path):
    good, bad = (
        save(tmp_path / "good.jsonl", scan(), run(overlapped(), hosts="abcd")),
        save(tmp_path / "bad.jsonl", scan("c"), run(overlapped(1.2), hosts="abcd")),
    )
    assert cli("accept", tmp_path / "s.yaml", "--from-baseline", good).code == 0
    last_lines = [cli("accept", tmp_path / "s.yaml", "--results", path).out.splitlines()[-1] for path in (good, bad)]
    assert [line[:12] for line in last_lines] == ["PASS: 2 of 2", "FAIL: 2 of 2"]


def test_probes(accept):
    rows = [
        ProbeRow(probe="gemm", case="bfloat16/n=8192", rank=at, host=host, value=v)
        for at, (host, v) in enumerate([("a", 700.0), ("b", 500.0)])
    ]
    records = run(*rows, hosts="ab", command="probe")
    said = accept("{probe: {probe: gemm, min: 600}}", records)
    assert (said.code, said.excluded, said.rows[0]["measured"]) == (1, ["b"], "500")
    assert [accept(check, records).code for check in ("{probe: gemm, min: 400, max: 800}", "{probe: l2}")] == [0, 1]


def test_junit_and_names_that_stay_text(accept, tmp_path):
    name = '=<b>&"x\\x01'
    said = accept(
        f'{FAST}, {{name: "{name.replace(chr(34), chr(39))}", size: 8}}',
        run(row()),
        more=["--junit", tmp_path / "j.xml"],
    )
    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert [(case.get("name"), case.find("failure") is None) for case in suite] == [("fast", True), ("=<b>&'x?", False)]
    assert said.rows[1]["check"].startswith("'=") and "\x01" not in said.out


def test_verdicts_on_stored_results_are_stored_with_their_suite(accept, tmp_path):
    evidence = run(row())
    accept(FAST, evidence, more=["--jsonl", tmp_path / "out.jsonl"])
    [stored] = read_results(tmp_path / "out.jsonl")
    assert stored.complete and stored.run.settings["suite"]["checks"][0]["min_busbw"] == "300"
    assert stored.rows[0].evidence == evidence[0].run_id and stored.hosts == ["a", "b"]


def test_no_output_replaces_an_input(accept, tmp_path):
    said = accept(FAST, run(row()), more=["--junit", tmp_path / "results.jsonl"])
    assert said.code == 2 and read_results(tmp_path / "results.jsonl")[0].complete


def test_a_suite_from_a_baseline_passes_it_and_fails_a_slower_run(tmp_path):
    def measured(speed):
        rows = [row(speed), row(speed / 1e4, size=64), row(speed, placement="in"), *nodes(speed, 1.02 * speed)]
        rows += [row(speed, test="broadcast", op="", root=3), row(speed, nranks=2, group="ranks:0,5")]
        rows += [row(speed, test="send_recv", op="", group="pairs:0>1,2>3")]
        rows += [
            ProbeRow(probe="gemm", case="bfloat16/n=8192", rank=at, value=speed, better="higher") for at in range(16)
        ]
        return save(tmp_path / f"{speed}.jsonl", run(*rows, tuning={"NCCL_ALGO": "Ring"}))

    suite, good = tmp_path / "suite.yaml", measured(400.0)
    assert [cli("accept", suite, "--from-baseline", good).code for _ in range(2)] == [0, 2]
    assert cli("accept", "--from-baseline", good).out == suite.read_text()
    assert "PASS: 8 of 8" in cli("accept", suite, "--results", measured(370.0)).out
    assert "FAIL: 8 of 8 checks failed" in cli("accept", suite, "--results", measured(340.0)).out


@pytest.mark.parametrize(
    "records", [run(row(), end=None), run(row(status="wrong")), run(row(nranks=1)), run(row(shared_device=True)), run()]
)
def test_a_bad_run_is_no_baseline(tmp_path, records):
    assert cli("accept", "--from-baseline", save(tmp_path / "bad.jsonl", records)).code == 2


def test_a_peers_log_is_a_baseline(tmp_path):
    log = node_log(tmp_path, "a")
    assert cli("accept", tmp_path / "s.yaml", "--from-baseline", log).code == 0
    assert "PASS: 6 of 6" in cli("accept", tmp_path / "s.yaml", "--results", log).out


@pytest.mark.parametrize("name", ["results.jsonl", "results.csv"])
def test_a_row_with_a_slow_group_of_samples_does_not_pass_on_its_median(accept, name):
    def code(slow_samples, slowdown):
        return accept(
            FAST, run(row(blocks=20, slow_samples=slow_samples, slow_us=slowdown * row().time_us)), name=name
        ).code

    assert [code(8, 6.0), code(2, 6.0)] == [1, 5]
    assert accept(FAST.replace("300", "50"), run(row(blocks=20, slow_samples=8, slow_us=6 * row().time_us))).code == 0


def test_an_inconclusive_check_says_what_to_run_and_is_not_green_in_junit_or_on_the_page(accept, tmp_path):
    files = ["--junit", tmp_path / "j.xml", "--jsonl", tmp_path / "out.jsonl"]
    said = accept(FAST, run(row(blocks=20, slow_samples=2, slow_us=6 * row().time_us)), more=files)
    assert (said.code, said.excluded) == (5, []) and "duration: 1m" in said.out and "PASS" not in said.out
    assert ElementTree.parse(tmp_path / "j.xml").find("testsuite/testcase/error").get("type") == "inconclusive"
    assert cli("report", tmp_path / "out.jsonl", "--html", tmp_path / "p.html").out.startswith("INCONCLUSIVE")


def test_a_soak_says_how_many_passes_missed_and_when(accept):
    passes = (row(400 if at == 4 else 200, cycle=at, started_at=f"2026-03-01T10:00:0{at}+00:00") for at in range(10))
    assert "missed by 9 of 10 passes, at 2026-03-01 10:00:00 UTC" in accept(FAST, run(*passes)).out


def test_the_p99_of_blocks_passes_no_limit(accept):
    said = accept("{size: 1G, min_busbw: 300, max_p99_us: 1e9}", run(row(blocks=5, iters=2000)))
    assert said.code == 5 and "measure: latency" in said.out


@pytest.mark.parametrize("name", ["results.jsonl", "results.csv"])
def test_a_throttled_gpu_fails_though_it_meets_the_limit(accept, name):
    gemm = partial(ProbeRow, probe="gemm", case="bfloat16/n=8192", better="higher", unit="TFLOP/s")
    rows = [
        *(gemm(rank=at, host="a", value=700.0) for at in range(7)),
        gemm(rank=7, host="b", value=510.0, throttle="hw_thermal"),
    ]
    said = accept(
        "{probe: {probe: gemm, min: 500}}", run(*rows, hosts="aaaaaaab", command="probe", device="cpu"), name=name
    )
    assert (
        (said.code, said.excluded) == (1, ["b"])
        and "hw_thermal" in said.out
        and "worse than the best devices" in said.out
    )


def test_a_late_rank_fails_a_check_with_a_speed_limit(accept):
    late = run(row(late_rank=9, late_us=5000.0))
    assert (accept(FAST, late).excluded, accept("{size: 1G}", late).code) == (["b"], 0)


@pytest.mark.parametrize("name", ["results.jsonl", "results.csv"])
def test_a_flattering_method_fails_from_either_file(accept, name):
    assert accept(FAST, run(row(ranks_time="min", buffers="same")), name=name).code == 1


def test_a_latest_run_that_broke_before_its_first_row_fails_unless_another_is_picked(accept):
    good = run(row())
    assert accept(FAST, good, run(end=None)).code == 1
    assert accept(FAST, good, run(end=None), more=["--run-id", good[0].run_id]).code == 0


@pytest.mark.parametrize(
    ("limit", "evidence"),
    [
        ("min_busbw: 3Tb/s", "2.400 Tb/s, needs at least 3 Tb/s (-20.0%)"),
        ("min_busbw: 85%", "300.00 GB/s, needs at least 85% of expected, 340.00 GB/s (-11.8%)"),
        ("min_busbw: 85% of ring", "300.00 GB/s, needs at least 85% of ring, "),
        ("min_busbw: 3Tb/s, max_time_us: 6000", "6710.89 us, needs at most 6000 us (-11.8%)"),
    ],
)
def test_each_missed_limit_is_shown_once_as_the_suite_wrote_it(accept, limit, evidence):
    said = accept(f"{{size: 1G, {limit}}}", run(row(300, expected_GBps=400)))
    assert said.out.count(evidence) == 1 and f"evidence: {evidence}" in said.out and evidence in said.rows[0]["reason"]
    assert "1 of 1 rows" not in said.out


def test_a_remark_that_several_checks_have_is_shown_once(accept, monkeypatch):
    monkeypatch.setattr("ccbench.accept.assess._gaps", lambda evidence: [remark("note", "worth knowing")])
    said = accept(f"{FAST}, {{size: 1G}}", run(row()))
    assert said.code == 0 and said.out.count("worth knowing") == 1 and "\n# worth knowing\n" in said.out


@pytest.mark.parametrize("columns", [80, 120])
def test_no_line_is_wider_than_the_terminal(accept, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    records = run(*nodes(400, 350, 405, 250), hosts=sorted(8 * "abcd"))
    shown = accept(f"{NODES}, {FAST}", records).out + cli("accept", "8xMI300X", "--dry-run").out
    assert "to do:" in shown and max(map(len, shown.splitlines())) <= columns
