"""Suites: what is refused, and those that we ship."""

import pytest

from ccbench.accept import suite as suites
from ccbench.results.records import RankInfo
from tests.support.stored_runs import G, cli, nodes, run, save


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("name: x", "needs `checks:`"),
        ("checks: []", "needs `checks:`"),
        ("checks: [all_reduce]", "check 1 needs"),
        ("checks: [{min_busbww: 3}]", "did you mean min_busbw?"),
        ("checks: [{min_busbw: }]", "needs one value"),
        ("checks: [{min_busbw: 0}]", "above zero"),
        ("checks: [{min_busbw: .nan}]", "is not a rate"),
        ("checks: [{max_time_us: -1}]", "above 0"),
        ("checks: [{min_busbw: 1, Min-BusBW: 2}]", "repeated"),
        ("checks: [{max_below_median: 10%}]", "add `split: node`"),
        ("checks: [{split: node, max_below_median: 0.1}]", "with the % sign"),
        ("checks: [{split: node, max_below_median: 100%}]", "between"),
        ("checks: [{name: a}, {name: a}]", "two checks are named"),
        ("checks: [{backend: gloo}]", "top of the suite"),
        ("checks: [{size: 1M, min_size: 2M}]", "keep one"),
        ("checks: [{data_csv: here}]", "command line"),
        ("checks: [{env: [A]}]", "env needs"),
        ("checks: [{env: {CCBENCH_SIZE: 1M}}]", "no effect"),
        ("checks: [{probe: gemm, min_busbw: 3}]", "unknown key 'min_busbw'"),
        ("checks: [{probe: {min: 3}}]", "name one probe"),
        ("checks: [{probe: {probe: gemm, min: 3}, min: 4}]", "twice"),
        ("checks: [{probe: gemm, links: {}}]", "make two checks"),
        ("checks: [{links: yes}]", "in braces"),
        ("checks: [{min_speedup: 2}]", "unknown key"),
        ("size: 1M\nchecks: [{name: a}]", "belongs in a check"),
        ("min_busbw: 3\nchecks: [{name: a}]", "unknown key 'min_busbw'"),
        ("min_rank: 3\nchecks: [{name: a}]", "did you mean min_ranks?"),
    ],
)
def test_a_bad_suite_is_refused_in_one_line_that_says_where(tmp_path, text, why):
    (path := tmp_path / "suite.yaml").write_text(text)
    said = cli("accept", path, "--dry-run")
    assert said.code == 2 and why in said.err and "suite.yaml" in said.err and said.err.count("\n") == 1


def test_checks_of_single_nodes_go_first(tmp_path):
    (path := tmp_path / "suite.yaml").write_text("checks: [{name: a}, {name: b, split: node}, {name: c, probe: l2}]")
    assert [check.name for check in suites.load(path).checks] == ["b", "c", "a"]


def test_a_shipped_suite_is_found_by_name():
    for path in suites.shipped().values():
        assert cli("accept", path.stem, "--dry-run").code == 0
    assert "did you mean 8xH100?" in cli("accept", "8xH10").err


@pytest.mark.parametrize(
    ("model", "limits"),
    [("A100", {8: 228}), ("H100", {16: 460}), ("H200", {16: 431}), ("MI300X", {16: 314, 8: 304})],
)
def test_the_published_limits_judge_each_node(tmp_path, model, limits):
    def verdict(offset, name=model):
        rows = [
            row
            for size, limit in limits.items()
            for row in nodes(limit + 1, limit + offset, size=size * G, placement="in")
        ]
        ranks = tuple(RankInfo(rank=at, host="ab"[at // 8], device_name=f"Some {name} card") for at in range(16))
        results = save(tmp_path / "results.jsonl", run(*rows, ranks=ranks))
        code = cli("accept", f"8x{model}", "--results", results, "--exclude-file", tmp_path / "bad").code
        return code, (tmp_path / "bad").read_text()

    assert [verdict(0), verdict(-1), verdict(0, "B200")] == [(0, ""), (1, "b\n"), (1, "")]


def test_a_key_that_lost_its_indent_is_told_where_it_belongs(tmp_path):
    (path := tmp_path / "suite.yaml").write_text("checks:\n  - links: {}\n    scaleout_bw: 400Gb/s\n")
    said = cli("accept", path, "--dry-run")
    assert said.code == 2 and "line 3: scaleout_bw is a key of links; indent it under `links:`" in said.err
