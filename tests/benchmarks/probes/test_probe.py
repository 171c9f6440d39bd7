"""`ccbench probe` without a GPU: its plan, its arithmetic, its verdicts and its table."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ccbench.benchmarks.probes import BENCHMARK, worker
from ccbench.benchmarks.probes.experiment import ChainTimes, NoFigureError, step_cost
from ccbench.benchmarks.probes.row import ProbeRow
from ccbench.benchmarks.probes.settings import PROBES, ProbeCase, ProbePlan, ProbeSettings, planned_cases
from ccbench.benchmarks.probes.view import ProbeTable
from ccbench.core.errors import UsageError
from ccbench.measure import memory
from ccbench.results.records import Outcome, Run
from ccbench.results.stored import StoredRun
from ccbench.settings.resolve import flag_layer, resolve
from tests.support.harness import FILES


def names(probe, **settings):
    return [case.name for case in planned_cases(ProbeSettings(probe=(probe,), **settings))]


def test_list_names_every_probe_and_on_request_the_cases(ccbench):
    assert [line.split()[0] for line in ccbench("probe", "--list").out.splitlines()] == list(PROBES)
    assert ccbench("probe", "--list", "Grid-Barrier", "--case", "blocks=8").out.splitlines()[1:] == [
        "  atomic/blocks=8",
        "  library/blocks=8",
    ]


def test_the_default_rings_and_producers():
    pairs = [(1, 1), *((128, p) for p in (1, 8, 64, 128)), *((512, p) for p in (1, 8, 64, 256, 512))]
    assert names("fifo") == [f"{mode}/ring={r}/producers={p}" for mode in ("push", "push_wait") for r, p in pairs]
    assert names("fifo", ring_size=(10,), case=("push",)) == ["push/ring=10/producers=1", "push/ring=10/producers=8"]
    assert names("fifo", producers=(3,), case=("push",)) == [f"push/ring={ring}/producers=3" for ring in (1, 128, 512)]


def test_a_filter_takes_whole_words_in_any_order():
    assert names("warp_reduce", case=("int8/warp=32/REDUCE",)) == ["reduce/warp=32/int8/size=32M"]
    assert len(names("warp_reduce", case=("*int8/warp=32", "half"))) == 2 * 3 + 18


def test_a_full_name_selects_that_case_alone():
    for case in planned_cases(ProbeSettings()):
        assert names(case.probe, case=(case.name,)) == [case.name]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fifoo"], "did you mean fifo?"),
        (["copy", "--case", "on_device,float"], "no match for 'float'; `ccbench probe --list copy`"),
        (["warp_reduce", "--size", "2G"], "--size 2G does not suit warp_reduce; give 64 to 1G"),
        (["gemm", "--size", "4096"], "--size 4096 is for warp_reduce, l2, copy only"),
        (["--producers", "0"], "--producers 0 is not a whole number from 1 to 4096"),
    ],
)
def test_bad_input_gets_one_line(ccbench, arguments, message):
    done = ccbench("probe", *arguments)
    assert (done.code, done.out, len(done.err.splitlines())) == (2, "", 1)
    assert message in done.err


def test_without_a_gpu_every_case_is_unsupported_on_every_rank(job):
    done = job(["probe", "--device", "cpu", *FILES])
    planned = [(case.probe, case.name, rank) for case in planned_cases(ProbeSettings()) for rank in "01"]
    assert [(row["probe"], row["case"], row["rank"]) for row in done.rows] == planned
    assert {(r["status"], r["value"], int(r["rows_planned"])) for r in done.rows} == {("unsupported", "", len(planned))}
    assert done.out.count("nothing is imitated on the CPU") == 2  # for all cases at once, and in the finding
    assert done.code == 2


def test_a_job_names_its_odd_one_out_and_a_wrong_case_costs_no_other(job):
    arguments = ["probe", "modulo", "--device", "cpu", "--trials", 3, *FILES]
    done = job(arguments, 3, inject="probe_faults:pretend:2:1", hosts=["a", "a", "b"])
    assert [row["status"] for row in done.rows] == ["ok"] * 4 + ["wrong"] + ["ok"] * 7
    assert {(row["rank"], row["host"], row["value"], row["trials"]) for row in done.rows if row["value"]} == {
        ("0", "a", "20", "3"),
        ("1", "a", "20", "3"),
        ("2", "b", "30", "3"),
    }
    assert [(found["topic"], found["hosts"]) for found in done.records("finding") if found["hosts"]] == [
        ("wrong", ["a"]),
        ("odd_one_out", ["b"]),
    ]
    assert "rank 2 on b is up to 50% worse than the best devices in modulo" in done.out
    assert done.code == 4


def test_noise_that_leaves_no_figure_is_inconclusive_and_blames_nobody(job):
    arguments = ["probe", "modulo", "--device", "cpu", "--trials", 3, *FILES]
    done = job(arguments, 3, inject="probe_faults:noisy:2", hosts=["a", "a", "b"])
    assert [row["status"] for row in done.rows] == ["ok", "ok", "inconclusive"] * 4, done
    assert done.code == 5 and "is something else using the device?" in done.out and "blamed:" not in done.out, done


def test_a_size_beyond_the_memory_is_refused_with_one_that_fits(monkeypatch):
    monkeypatch.setattr(
        memory.FreeMemory, "agreed", lambda job, host_memory=False: memory.FreeMemory(3 * 2**20, "a", host_memory)
    )
    settings = resolve([ProbeSettings], [flag_layer({"probe": "copy", "size": "1024G"})])
    with pytest.raises(UsageError, match=r"--size 1024G needs 2 TiB .* 3 MiB are free on a, for copy; 1M fits"):
        next(worker.measure(SimpleNamespace(device=SimpleNamespace(is_cpu=False)), ProbePlan.of(settings)))


def chain(step_ns, loop_ns, launch_ns=5000, steps=1000):
    return ChainTimes(*((launch_ns + n * ns) / 1e9 for ns in (step_ns + loop_ns, loop_ns) for n in (steps, 2 * steps)))


def test_a_step_costs_neither_the_launch_nor_the_loop():
    cost = step_cost([chain(40, 5)], 1000)
    assert (cost.samples, cost.growth) == ([pytest.approx(40)], pytest.approx(95 / 50))


@pytest.mark.parametrize(
    ("trials", "reason"),
    [
        ([chain(0, 0)], "1.00 times as long"),
        ([chain(-1, 50)], "noise is larger"),
        ([chain(ns, 500) for ns in (-30, 2, 40)], "noise is larger"),
    ],
)
def test_deleted_or_drowned_work_gives_no_figure(trials, reason):
    with pytest.raises(NoFigureError, match=reason):
        step_cost(trials, 1000)


def rows_of(values, probe="gemm", **fields):
    fields = {"case": "c", "unit": PROBES[probe].unit, "better": PROBES[probe].better, "spread_pct": 1.0} | fields
    return [ProbeRow(probe=probe, rank=r, host=f"n{r // 4}", value=v, **fields) for r, v in enumerate(values)]


def findings(rows):
    found = BENCHMARK.assess_run(StoredRun(run=Run(run_id="", command="probe"), rows=tuple(rows))).findings
    return [finding for finding in found if finding.topic != "rows"]


@pytest.mark.parametrize(
    ("rows", "odd"),
    [
        (rows_of([700, 702, 698, 705, 699, 520, 701, 700]), [5]),
        (rows_of([200, 201, 260, 199], "atomics"), [2]),
        (rows_of([200, 201, 140, 199], "atomics"), []),
        (rows_of([500, 700]), [0]),
        (rows_of([700, 701, 702, 703, 500, 501, 502, 503]), [4, 5, 6, 7]),
        (rows_of([700, 500, 501, 502, 701]), [1, 2, 3]),
        (rows_of([700, 700, 650]), []),
        (rows_of([820, 820, 986], "grid_barrier"), []),
        (rows_of([700]), []),
        (rows_of([700, 700, 560], spread_pct=15.0), []),
        (rows_of([700, 700, 350], shared_device=True), []),
        ([*rows_of([700, 500]), ProbeRow(probe="gemm", case="c", rank=2, status="failed")], [1]),
    ],
    ids=["slow", "late", "better", "two", "half", "most", "near", "placed", "alone", "noisy", "shared", "failed"],
)
def test_the_odd_one_out(rows, odd):
    assert [finding.ranks for finding in findings(rows)] == [(rank,) for rank in odd]


def test_one_slow_gpu_among_hundreds_that_scatter_is_the_only_one_named():
    generator = random.Random(0)
    values = [generator.gauss(700, 21) for _ in range(512)]
    assert findings(rows_of(values)) == []
    values[77] = 540
    assert [(finding.ranks, finding.hosts) for finding in findings(rows_of(values))] == [((77,), ("n19",))]


def test_a_rank_is_named_once_by_its_worst_case():
    (finding,) = findings([*rows_of([50, 50, 25], "copy"), *rows_of([700, 700, 560])])
    assert finding.statement.seen == "rank 2 on n0 is up to 50% worse than the best devices in copy, gemm"
    assert finding.evidence == "copy c: 25.00 GB/s, where the best have 50.00; behind in 2 cases"


def test_heat_is_a_finding_and_the_power_cap_is_not():
    cool, hot = rows_of([700, 690], throttle="power_cap")
    (finding,) = findings([cool, replace(hot, throttle="power_cap+hw_thermal")])
    assert finding.text.startswith("rank 1 on n0 was throttled by hw_thermal in gemm")


def test_the_table_has_a_line_for_a_case_with_its_worst_rank_and_its_faults(capsys):
    rows = rows_of([700, 520, 710, None])
    rows[3] = replace(rows[3], status="wrong", reason="product: 1 wrong")
    table = ProbeTable([ProbeCase("gemm", {"dtype": "c"})])
    for record in (Run(run_id="r", command="probe", nranks=4), *rows, *findings(rows)):
        table(record)
    table(Outcome(exit_code=4, text="WRONG DATA", complete=True))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    at = lines.index("case median spread worst rank")
    assert lines[at + 1 : at + 3] == ["c 700.0 1.0% 520.0 1", "wrong on rank 3 of n0: product: 1 wrong"]
    assert "rank 1 on n0 is 27% worse than the best devices in gemm" in lines and lines[-1].startswith("WRONG DATA")


def test_every_case_has_one_line_at_80_columns(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    cases = planned_cases(ProbeSettings())
    table = ProbeTable(cases)
    table(Run(run_id="r", command="probe", nranks=2))
    for case in cases:
        for row in rows_of([123456, 0.01234], case.probe, case=case.name, growth=1.98, bw_GBps=15764.0):
            table(row)
    lines = capsys.readouterr().out.splitlines()
    table_lines = [line.split() for line in lines if not line.startswith(("#", "case "))]
    assert [cells[0] for cells in table_lines] == [case.name for case in cases] and max(map(len, lines)) <= 80
