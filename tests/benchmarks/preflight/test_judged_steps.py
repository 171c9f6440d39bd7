"""The rules of preflight's own steps, on made-up figures."""

from dataclasses import replace

import pytest

from ccbench.benchmarks.preflight import BENCHMARK
from ccbench.benchmarks.preflight.judged_steps import gemm_row
from ccbench.benchmarks.preflight.row import ALL_REDUCE, LINKS, PreflightRow
from ccbench.results.records import RankInfo, Run
from ccbench.results.stored import StoredRun
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import flag_layer, resolve
from ccbench.verdict.assessment import Assessment, Symptom


def judged(*rows):
    return BENCHMARK.assess_run(StoredRun(run=Run(run_id="", command="preflight"), rows=rows))


@pytest.mark.parametrize(
    ("tflops", "models", "code", "blamed"),
    [
        ([[700], [660], [690], [610]], "xxxx", 0, ()),
        ([[700] * 3, [690] * 3, [300] * 3, [710] * 3], "xxxx", 1, ("c",)),
        ([[700] * 3, [690] * 3, [300, 700, 700], [710] * 3], "xxxx", 0, ()),
        ([[700], [690], [300], [710]], "xxxx", 5, ()),
        ([[700], [690], [300], [310]], "xxyy", 0, ()),
    ],
    ids=["healthy", "throttled", "slow once", "no time to confirm", "two models"],
)
def test_a_device_is_held_to_those_of_its_model(tflops, models, code, blamed):
    ranks = [RankInfo(rank=rank, host="abcd"[rank], device_name=model) for rank, model in enumerate(models)]
    found = judged(gemm_row(ranks, [], dict(enumerate(tflops))))
    assert (found.exit_code, found.blamed) == (code, blamed)


def test_the_host_that_corrupts_data_clears_the_others_of_the_all_reduce():
    def row(step, *about):
        return PreflightRow.of(step, Assessment(symptoms=[Symptom("wrong", "wrong", step, *about)], hosts="abc"))

    spread = row(ALL_REDUCE, (), ("a", "b", "c"))
    assert {host.status for host in judged(spread).host_verdicts} == {"suspect"}
    verdicts = judged(spread, row(LINKS, ("c",), ())).host_verdicts
    assert {host.host: host.status for host in verdicts} == {"a": "pass", "b": "pass", "c": "blamed"}


def test_a_cell_that_was_edited_is_no_pass():
    row = PreflightRow.of(LINKS, Assessment(hosts="ab"))
    assert judged(replace(row, assessment="{oops")).word == "INCONCLUSIVE"


@pytest.mark.parametrize(("backend", "is_loaded"), [("nccl-direct", True), ("mpi", False)])
def test_torch_is_loaded_before_the_budget_begins_where_the_gemm_needs_it(backend, is_loaded):
    settings = resolve(BENCHMARK.groups, [flag_layer({"backend": backend})])
    assert BENCHMARK.stage(BENCHMARK.plan.of(settings), settings.of(JobSettings)).needs_torch == is_loaded
