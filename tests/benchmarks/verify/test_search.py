"""Drawing, shrinking and the verdict, on a model of a library: a function that says which cases fail."""

import itertools
import math
import shlex
from dataclasses import replace

import pytest

from ccbench.benchmarks.verify import BENCHMARK
from ccbench.benchmarks.verify.assess import assess
from ccbench.benchmarks.verify.case import MODES, VALUES, parse_cases
from ccbench.benchmarks.verify.draw import Abilities, Space, groups_of
from ccbench.benchmarks.verify.ledger import CaseLedger
from ccbench.benchmarks.verify.messages import Scope, SearchOrder, SearchStep
from ccbench.benchmarks.verify.result import Result
from ccbench.benchmarks.verify.search import CaseSearch
from ccbench.core.dtypes import DTYPES
from ccbench.results.records import Run
from ccbench.results.stored import StoredRun
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import flag_layer, resolve
from ccbench.verdict.assessment import Criteria
from tests.support.stored_runs import cli
from tests.support.verify_faults import dropped_tail

WRONG = Result("wrong_result", "1 wrong")
EVERYTHING = Abilities(lambda test: ("out", "in"), lambda case: "", has_graphs=True)


def plan_and_space(nranks, **flags):
    plan = BENCHMARK.plan.of(resolve(BENCHMARK.groups, [flag_layer(flags)]))
    groups, seed = groups_of(nranks, plan.options.seed), plan.options.seed
    return plan, Space(
        seed, groups, plan.options.max_size, {"lib": EVERYTHING, "": EVERYTHING}, plan.operations(["lib"])
    )


def searched(fails, hosts="ab", cases=600, failure=WRONG, **flags):
    plan, space = plan_and_space(len(hosts), **flags)
    run = lambda case: failure if fails(case) else Result()  # noqa: E731
    search, ledger = (
        CaseSearch(space, SearchOrder(), len(hosts), lambda case: None, run),
        CaseLedger(plan, JobSettings(), hosts, "cpu"),
    )
    scope = Scope(dict.fromkeys(space.wanted, ""), {"lib": "gloo"}, tuple(space.groups), space.first_cases, 0)
    for step in itertools.chain([SearchStep(scope=scope)], search.drawn(math.inf, cases)):
        list(ledger.see(step))
    list(ledger.see(search.last_step()))
    return assess(StoredRun(run=Run(run_id="", command="verify")), list(ledger.rows()), Criteria())


def of_lib(fails):
    return lambda case: case.impl == "lib" and fails(case)


def drops_a_tail(case):
    if case.op != "avg" or case.nranks > 1 or case.placement == "in" or not DTYPES[case.dtype].floating:
        return False
    return any(dropped_tail(call.count, case.element_bytes) for call in case.each_call())


def test_the_draw_is_broad_and_each_case_survives_its_text():
    _, space = plan_and_space(5)
    cases = [case for case in map(space.case_at, range(3000)) if case]
    assert cases == [case for case in map(plan_and_space(5)[1].case_at, range(3000)) if case]
    assert {case.operation for case in cases[: space.first_cases]} == set(space.wanted)
    assert {case.nranks for case in cases} == {1, 2, 3, 4, 5} and {case.mode for case in cases} == set(MODES)
    assert {case.values for case in cases} == set(VALUES) and {case.count for case in cases} >= {0, 1, 1023, 1024, 1025}
    assert sum(case.size_bytes > 2**20 and case.count % 2 for case in cases) > 100
    assert max(case.size_bytes for case in cases) in range(2**25, 2**26 + 1)
    assert all(parse_cases(str(case)) == (replace(case, impl=""),) for case in cases)


def test_every_test_meets_each_boundary_and_the_largest_sizes_early():
    _, space = plan_and_space(3, test="broadcast,all_gather", dtype="float")
    cases = [case for case in map(space.case_at, range(200)) if case and case.nranks == 3]
    for test in ("broadcast", "all_gather"):
        own = [case for case in cases if case.test == test]
        assert {case.count for case in own} >= {
            n * 256 << k | past for n in (1, 3) for k in range(9) for past in (0, 1)
        }
        assert max(case.size_bytes for case in own) > 2**24


@pytest.mark.parametrize("nranks", [1, 2])
@pytest.mark.parametrize("seed", range(5))
def test_a_bug_in_few_large_counts_is_drawn_early(seed, nranks):
    _, space = plan_and_space(nranks, seed=seed)
    assert any(case and case.size_bytes > 2**20 and drops_a_tail(case) for case in map(space.case_at, range(500)))


@pytest.mark.parametrize(
    ("fails", "smallest", "in_common"),
    [
        (lambda c: c.op == "avg" and c.count % 8 == 4, "op=avg count=4 ranks=0 ", "only avg; only when count % 8 is 4"),
        (lambda c: not c.count, "count=0 ", "only when count is 0"),
        (lambda c: c.count > 70000, "op=sum count=70001 ranks=0 ", "only from count 70001"),
        (
            lambda c: c.count > 16 and c.count % 16,
            "count=17 ",
            "only when count is no multiple of 16; only from count 17",
        ),
        (lambda c: c.count == 1024 and c.dtype == "float", "count=1024 ", "only float; only when count is 1024"),
        (lambda c: c.mode == "graph" and c.calls > 1, "mode=graph calls=2'", f"only with {MODES['graph']}"),
        (
            lambda c: c.input_offset % 4 and c.placement == "in",
            "input_offset=1'",
            "only in place; only with buffers at an offset",
        ),
        (
            drops_a_tail,
            "op=avg count=4097 ranks=0 ",
            "only avg; only floating dtypes; only on 1 rank; only out of place",
        ),
    ],
)
def test_a_failure_is_shrunk_and_told_from_what_passes(fails, smallest, in_common):
    found = searched(of_lib(fails), test="all_reduce", cases=2000)
    (row,) = [row for row in found.rows if row.shrunk]
    assert smallest in row.command and row.in_common.startswith(in_common), row
    assert fails(*parse_cases(shlex.split(row.command)[3]))
    assert found.exit_code == 4 and [verdict.status for verdict in found.host_verdicts] == ["pass", "pass"]


def test_a_failure_that_may_be_the_hardwares_does_not_clear_its_hosts():
    def statuses(fails, hosts):
        found = searched(fails, hosts, test="all_gather", cases=100)
        assert found.exit_code == 4 and not found.blamed
        return {row.follows for row in found.rows} - {""}, {
            v.host for v in found.host_verdicts if v.status == "suspect"
        }

    assert statuses(lambda case: 2 in case.ranks, "abc") == ({"ranks"}, {"c"})
    assert statuses(lambda case: case.nranks > 1, "ab") == ({"unknown"}, {"a", "b"})  # the backend fails too
    assert statuses(of_lib(lambda case: case.nranks > 1), "ab") == ({"input"}, set())
    calls = itertools.count(1)
    assert statuses(of_lib(lambda case: case.nranks > 1 and next(calls) % 7 == 0), "ab") == ({"chance"}, {"a", "b"})


def test_a_cache_whose_key_lacks_the_op_is_found_with_the_call_that_fills_it():
    last = {}

    def has_stale_op(case):
        key = case.ranks, case.count, case.dtype
        is_stale = case.count > 100 and last.get("key") == key and last["op"] != case.op
        last.update(key=key, op=case.op)
        return is_stale

    found = searched(of_lib(has_stale_op), test="reduce", dtype="float,half", op="min,max", cases=1000)
    (row,) = [row for row in found.rows if row.shrunk]
    assert len(parse_cases(shlex.split(row.command)[3])) == 2 and row.follows == "input"


def test_an_error_shows_a_lack_only_where_every_case_of_a_group_size_raises_it():
    error = Result("raised", "KeyError: no", may_be_refusal=True)
    options = {"test": "all_gather", "dtype": "float,f8e4m3", "failure": error}
    found = searched(lambda case: case.dtype == "f8e4m3", **options)
    assert found.exit_code == 0 and [row.status for row in found.rows] == ["ok", "unsupported"]
    found = searched(lambda case: case.dtype == "f8e4m3" and case.nranks == 1, **options)
    assert found.exit_code == 0 and [row.reason for row in found.rows] == ["", "refused on 1 rank: KeyError: no"]
    for follows in (
        lambda c: c.count % 2,
        lambda c: c.count > 64,
        lambda c: c.placement == "out",
        lambda c: 1 in c.ranks,
    ):
        found = searched(lambda case, follows=follows: case.dtype == "f8e4m3" and follows(case), **options)
        assert found.exit_code == 4 and [row.failure for row in found.rows] == ["", "raised"]
    assert searched(lambda case: case.nranks > 1, **options).exit_code == 5
    slip = {**options, "failure": Result("raised", "NameError: x")}
    assert searched(lambda case: case.dtype == "f8e4m3", **slip).exit_code == 4


def test_a_row_without_a_case_does_not_pass():
    assert searched(lambda case: False).word == "PASS"
    assert searched(lambda case: False, cases=10).exit_code == 5


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--case", "all_reduce cuont=3"], "has the unknown key 'cuont'; did you mean count?"),
        (["--case", "all_gather op=sum"], "has op, which all_gather does not take"),
        (["--case", "broadcast ranks=0,1 root=2"], "count them from 0 to 1"),
        (["--case", "reduce ranks=1,1"], "names a rank twice"),
        (["--case", "reduce count=-1"], "has count=-1, which is not a whole number"),
        (["--case", "reduce ranks=0-4", "--nranks", 2], "needs rank 4, and the job has 2 ranks; start 5"),
        (["--case", "reduce", "--seed", 3], "--seed 3 is for a search"),
        (["--repeat", 3], "--repeat 3 is for --case"),
        (["--group-size", 3, "--nranks", 2], "--group-size 3 is too large"),
        (["hypercube"], "test hypercube is unknown"),
        (["--impl", "absent.py"], "cannot read absent.py"),
    ],
)
def test_bad_input_gets_one_line(arguments, said):
    result = cli("verify", "--device", "cpu", *arguments)
    assert result.code == 2 and said in result.err and result.err.count("\n") == 1, result
