"""Limits and comparisons go by the right one of a row's two times."""

import pytest

from tests.support.stored_runs import cli, row, run, save


def through_torch(time_us, library_us=None, bound_by=None):
    bound_by = ("host" if library_us else "library") if bound_by is None else bound_by
    return at(time_us, library_us=library_us, bound_by=bound_by)


def at(time_us, **fields):
    return row(busbw=1024 * 2 * 15 / 16 / time_us / 1e3, size=1024, **fields)


def c_tool(time_us):
    return at(time_us, backend="nccl-tests")


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("limit", ["max_time_us: 15", "min_busbw: 0.128"])
@pytest.mark.parametrize(
    ("measured", "code"),
    [
        (through_torch(33, 11), 0),
        (through_torch(33, 20), 1),
        (through_torch(33), 1),
        (through_torch(33, bound_by="host"), 5),
        (through_torch(14, bound_by="host"), 0),
    ],
)
def test_a_limit_is_the_library_s(tmp_path, suffix, limit, measured, code):
    (suite := tmp_path / "suite.yaml").write_text(f"checks: [{{size: 1K, {limit}}}]")
    assert cli("accept", suite, "--results", save(tmp_path / f"run.{suffix}", run(measured))).code == code


def test_a_baseline_s_limit_is_the_library_s_too(tmp_path):
    good = save(tmp_path / "good.jsonl", run(through_torch(33, 11)))
    assert cli("accept", suite := tmp_path / "suite.yaml", "--from-baseline", good).code == 0
    for library_us, code in ((11, 0), (25, 1)):
        results = save(tmp_path / "new.jsonl", run(through_torch(33, library_us)))
        assert cli("accept", suite, "--results", results).code == code


@pytest.mark.parametrize(
    ("base", "new", "code"),
    [
        (c_tool(11), through_torch(33, 11), 0),
        (c_tool(11), through_torch(33, 20), 1),
        (through_torch(33, 11), c_tool(30), 1),
        (through_torch(33, 11), c_tool(11), 0),
        (through_torch(33, 11), through_torch(33, 11), 0),
        (through_torch(33, 11), through_torch(33, 25), 1),
        (through_torch(33, 11), through_torch(33), 1),
        (through_torch(33, 11), through_torch(60, 11), 1),
        # Version 0.2.0 did not look into what bound a row.
        (through_torch(33, bound_by=""), through_torch(33, 11), 0),
        (c_tool(11), through_torch(33, bound_by=""), 5),
        (c_tool(40), through_torch(33, bound_by=""), 0),
        (through_torch(33, bound_by=""), c_tool(30), 5),
        (through_torch(33, bound_by=""), c_tool(60), 1),
    ],
)
def test_a_comparison_holds_like_against_like(tmp_path, base, new, code):
    files = [save(tmp_path / f"{name}.jsonl", run(one)) for name, one in (("base", base), ("new", new))]
    result = cli("compare", *files)
    assert result.code == code, result.out


def test_the_summary_says_so_once(tmp_path):
    rows = [through_torch(33, 11), row(size=2**18, time_us=34, library_us=14, bound_by="host"), row(bound_by="library")]
    out = cli("report", save(tmp_path / "run.csv", run(*rows))).out
    assert out.count("in 2 rows of up to 256K, the time is that of torch's call") == 1


@pytest.mark.parametrize(
    ("slow", "code"),
    [({"slow_us": 90, "slow_samples": 2}, 0), ({"slow_us": 900, "slow_samples": 2}, 5), ({"library_slow_us": 30}, 5)],
)
def test_only_a_stall_that_torch_s_calls_can_explain_is_left_out(tmp_path, slow, code):
    (suite := tmp_path / "suite.yaml").write_text("checks: [{size: 1K, max_time_us: 15}]")
    results = save(tmp_path / "run.csv", run(at(33, library_us=11, bound_by="host", blocks=5, **slow)))
    assert cli("accept", suite, "--results", results).code == code


@pytest.mark.parametrize(("last", "code"), [({"library_us": 11}, 0), ({"library_us": 25}, 1), ({}, 0)])
def test_equals_are_held_to_one_clock(tmp_path, last, code):
    (suite := tmp_path / "suite.yaml").write_text("checks: [{size: 1K, split: node, max_below_median: 10%}]")
    own = [{"library_us": 11}] * 3 + [last]
    rows = [at(33, nranks=8, group=f"node:{n}", hosts="abcd"[n], bound_by="host", **own[n]) for n in range(4)]
    results = save(tmp_path / "run.jsonl", run(*rows, hosts="".join(host * 8 for host in "abcd")))
    assert cli("accept", suite, "--results", results).code == code
