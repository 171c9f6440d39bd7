"""`require:`, and limits as a share of the expected rate."""

import pytest

from tests.support.harness import FILES
from tests.support.stored_runs import cli, nodes, row, run, save

IB = {"network": "IBext_v8", "gpudirect": "yes", "nvls": "ready"}
EVERYTHING = "require: {network: InfiniBand, gpudirect: true, nvls: true}"


@pytest.fixture(params=["jsonl", "csv"])
def judge(tmp_path, request):
    def judge(top, check, *rows):
        (tmp_path / "suite.yaml").write_text(
            f"{top}\nchecks:\n" + "".join(f"  - {{{c}}}\n" for c in check.split(" & "))
        )
        stored = save(tmp_path / f"run.{request.param}", run(*rows))
        said = cli("accept", tmp_path / "suite.yaml", "--results", stored, "--exclude-file", tmp_path / "bad")
        return said, (tmp_path / "bad").read_text().split() if said.code != 2 else []

    return judge


@pytest.mark.parametrize(
    ("path", "code", "blamed"),
    [
        (IB, 0, []),
        (IB | {"network": "Socket"}, 1, []),
        (IB | {"network": "Libfabric/efa"}, 1, []),
        (IB | {"gpudirect": "no"}, 1, []),
        (IB | {"gpudirect": "no+yes", "degraded_hosts": "b"}, 1, ["b"]),
        (IB | {"nvls": "no+yes", "degraded_hosts": "a"}, 1, ["a"]),
        ({"network": "none", "nvls": "yes"}, 1, []),
        (IB | {"gpudirect": ""}, 5, []),
        ({}, 5, []),
    ],
)
def test_only_a_path_that_is_known_and_right_passes(judge, path, code, blamed):
    said, excluded = judge(EVERYTHING, "size: 1G", row(**path))
    assert (said.code, excluded) == (code, blamed), said


def test_a_suite_s_network_does_not_apply_to_nodes_alone(judge):
    alone = nodes(400, 400, network="none", nvls="yes")
    assert judge(EVERYTHING, "size: 1G & size: 1G, split: node", row(**IB), *alone)[0].code == 0


@pytest.mark.parametrize(
    ("top", "check", "words"),
    [
        ("require: IB", "size: 1G", "needs keys with values"),
        ("require: {netwrok: IB}", "size: 1G", "did you mean network?"),
        ("require: {gpudirect: maybe}", "size: 1G", "neither on nor off"),
        ("require: {network: [IB, efa]}", "size: 1G", "needs one value"),
        ("require: {network: IB}", "links: {} & split: node", "no check of this suite can show network"),
        ("", "links: {}, require: {network: IB}", "links does not show the path"),
        ("", "min_busbw: 185%", "not between 0% and 100%"),
    ],
)
def test_bad_input_gets_one_line_with_its_place(judge, top, check, words):
    said, _ = judge(top, check, row())
    assert said.code == 2 and words in said.err and "suite.yaml" in said.err and said.err.count("\n") == 1


@pytest.mark.parametrize(("busbw", "expected", "code"), [(341, 400, 0), (339, 400, 1), (400, None, 5)])
def test_a_limit_as_a_share_of_the_expected_rate(judge, busbw, expected, code):
    said, _ = judge("", "size: 1G, min_busbw: 85%", row(busbw, expected_GBps=expected))
    assert said.code == code and ("340" in said.out or not expected), said


def test_a_live_run_fails_on_the_host_without_gpudirect_and_so_do_its_results(job, tmp_path):
    (tmp_path / "suite.yaml").write_text("require: {network: IB, gpudirect: on}\nchecks:\n  - {size: 1K, iters: 2}\n")
    inject = "path_faults:take:NET/IB/0/GDRDMA:2:NET/IB/0"
    result = job(["accept", "suite.yaml", "--exclude-file", "bad", *FILES], nranks=3, hosts="abc", inject=inject)
    assert result.code == 1 and (tmp_path / "bad").read_text() == "c\n" and "nvidia-peermem" in result.out, result
    again = cli("accept", tmp_path / "suite.yaml", "--results", tmp_path / "run.jsonl")
    assert again.code == 1 and all("`gpudirect: true` is required" in said.out for said in (result, again))
    assert "at its worst on c" in again.out
