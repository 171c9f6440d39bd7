"""The figures, the schedules and the check of `ccbench overlap`, without ranks."""

import math
from dataclasses import asdict
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ccbench.benchmarks.overlap import operands
from ccbench.benchmarks.overlap.patterns import AllGatherGemm, GemmReduceScatter, without_gemms
from ccbench.benchmarks.overlap.plan import ALL_GATHER_GEMM, GEMM_REDUCE_SCATTER, PATTERNS, OverlapCase
from ccbench.benchmarks.overlap.row import OverlapRow, RankResult, overlap_noise_pct, with_checks, with_times
from ccbench.benchmarks.overlap.view import OverlapTable
from ccbench.benchmarks.overlap.worker import float32_sums
from ccbench.results.records import RankInfo

CPU = torch.device("cpu")
ME = RankInfo(rank=0, host="a")


def iteration(pipelined_s):
    return {
        "sequential": {"comm": 6.0, "compute": 10.0, "total": 10.0},
        "compute": {"compute": 4.0, "total": 4.0},
        "comm": {"comm": 2.0, "total": 2.0},
        "pipelined": {"comm": 2.5, "compute": pipelined_s, "total": pipelined_s},
    }


def row_of(*ranks):
    row = OverlapRow(pattern=ALL_GATHER_GEMM, dtype="half", m=1001, k=2000, n=500, padded_m=1002, tolerance=0.001)
    row = with_times(row, [[iteration(time_s) for time_s in times_s] for times_s in ranks])
    return with_checks(row, [RankResult([], 0.0, {})], from_files=False)


def test_figures_take_the_slowest_rank_of_each_iteration_and_the_true_shape():
    row = row_of([4.5, 4.0], [4.0, 5.5])
    assert (row.pipelined_us, row.pipelined_min_us, row.pipelined_max_us) == (5e6, 4.5e6, 5.5e6)
    assert row.pipelined_std_us == pytest.approx(math.sqrt(0.5) * 1e6)
    assert overlap_noise_pct(row) == pytest.approx(25)
    assert (row.sequential_comm_us, row.sequential_compute_us, row.comm_done_us) == (6e6, 4e6, 2.5e6)
    assert (row.speedup, row.saved_us, row.compute_share_pct, row.overlap_pct) == (2, 5e6, 80, 50)
    assert (row.compute_GFLOPs, row.compute_total_GFLOPs) == pytest.approx((0.5005, 1.001))
    assert (row.comm_GBps, row.pipelined_GBps) == pytest.approx((0.002002 / 2, 0.002002 / 2.5))


def test_a_faster_algorithm_does_not_pass_for_overlap():
    row = row_of([6.0], [6.0])
    assert (row.speedup > 1.6, row.overlap_pct, row.pipelined_std_us) == (True, 0, None)


def test_a_loss_is_shown_as_a_loss(capsys):
    row = row_of([12.5], [1.0])
    assert (row.speedup, row.saved_us, row.overlap_pct) == (0.8, -2.5e6, -325)
    OverlapTable(OverlapRow)(row)
    shown = capsys.readouterr().out
    assert "0.800x over sequential: a LOSS of 2500000 us" in shown and "overlap -325.0%: a LOSS" in shown


def run_in_any_order(pipelines, wires, choose):
    """Runs whichever step its lane and its wait allow, so that a missing wait lets the poison through."""
    lanes = [
        (rank, [i for i, step in enumerate(steps) if step.lane == lane])
        for rank, steps in enumerate(pipelines)
        for lane in ("main", "comm")
    ]
    done, sent = set(), set()

    def can_move(rank, index):
        step = pipelines[rank][index]
        if (rank, index) in sent:
            return bool(wires[step.call.source, rank])
        return step.after is None or (rank, step.after) in done

    while any(queue for _, queue in lanes):
        rank, queue = choose([(rank, queue) for rank, queue in lanes if queue and can_move(rank, queue[0])])
        step = pipelines[rank][queue[0]]
        if step.lane == "main":
            step.call()
        elif (rank, queue[0]) not in sent:
            wires[rank, step.call.target].append(step.call.leaving.clone())
            sent.add((rank, queue[0]))
            continue
        else:
            step.call.coming.copy_(wires[step.call.source, rank].pop(0))
        done.add((rank, queue.pop(0)))


def described(sends, recvs):
    ((target, leaving),), ((source, coming),) = sends, recvs
    return SimpleNamespace(target=target, leaving=leaving, source=source, coming=coming)


@given(st.booleans(), st.integers(1, 6), st.integers(1, 4), st.randoms(use_true_random=False))
def test_the_waits_alone_make_a_pipeline_right(gathers, nranks, chunks, random):
    rows, lanes = 5, SimpleNamespace(exchange=described)
    a = torch.arange(nranks * rows * nranks * 3.0).view(nranks, -1, 3)[:, : rows if gathers else None].contiguous()
    b = torch.arange(nranks * 6.0).view(nranks, 3, 2)
    kind = AllGatherGemm if gathers else GemmReduceScatter
    patterns = [kind(SimpleNamespace(rank=r, size=nranks), lanes, a[r], b[r]) for r in range(nranks)]
    for pattern in patterns:
        pattern.poison()
    wires = {(source, target): [] for source in range(nranks) for target in range(nranks)}
    run_in_any_order([pattern.pipelined(chunks) for pattern in patterns], wires, random.choice)
    right = a.flatten(0, 1) @ b if gathers else (a @ b).sum(0).view(nranks, rows, 2)
    assert torch.equal(torch.stack([pattern.output for pattern in patterns]), right)
    assert sum(step.lane == "comm" for step in without_gemms(patterns[0].pipelined(chunks))) == (nranks - 1) * chunks
    assert not any(step.ends == "compute" for step in without_gemms(patterns[0].pipelined(chunks)))


@pytest.mark.parametrize("dtype", ["half", "bfloat16"])
def test_the_terms_of_many_ranks_are_summed_in_float32(dtype):
    nranks, case = 512, OverlapCase(GEMM_REDUCE_SCATTER, dtype, 2048, 1, 64)
    a, b = (torch.zeros(shape, dtype=operands.torch_dtype(case)) for shape in ((2048, 1), (1, 64)))
    pattern = GemmReduceScatter(SimpleNamespace(rank=0, size=nranks), SimpleNamespace(exchange=described), a, b)
    pattern._terms.normal_(1, 1, generator=torch.Generator().manual_seed(0))
    pattern.pipelined(1)[-1].call()
    right = pattern._terms.double().sum(0)
    assert (pattern.output - right).abs().max() <= 0.51 * operands.tolerance(case) * right.max()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_seeded_references_agree_with_the_inputs_of_all_ranks(pattern, monkeypatch):
    monkeypatch.setattr(operands, "BLOCK_ELEMENTS", 600_000)
    case = OverlapCase(pattern, "bfloat16", 7, 200_000, 3)  # more elements than the pool holds
    ranks = [operands.seeded(case, 5, rank, 3, CPU, lambda: None) for rank in range(3)]
    if case.gathers:
        right = [torch.cat([rank.a for rank in ranks]).double() @ own.b.double() for own in ranks]
    else:
        right = sum(rank.a.double() @ rank.b.double() for rank in ranks).split(3)
    for rank, output in zip(ranks, right, strict=True):
        torch.testing.assert_close(rank.reference.double(), output, atol=0.05, rtol=0)
    rows = torch.cat([rank.a for rank in ranks])[:, :16].float()
    assert len(rows.unique(dim=0)) == len(rows) and not torch.equal(ranks[0].b, ranks[1].b)
    assert not torch.equal(operands.seeded(case, 6, 0, 3, CPU, lambda: None).a, ranks[0].a)


@pytest.mark.parametrize(("dtype", "allowed"), [("float", 1.0), ("half", 1.0), ("bfloat16", 7.8125)])
def test_the_tolerance_is_relative_to_the_scale(dtype, allowed, monkeypatch):
    monkeypatch.setattr(operands, "BLOCK_ELEMENTS", 8)
    reference = torch.zeros(6, 4)
    reference[0, 0] = -1000

    def faults(value):
        judge = operands.OutputCheck(
            OverlapCase(ALL_GATHER_GEMM, dtype, 6, 1, 4), 2, ME, reference, operands.largest(reference)
        )
        output = torch.cat([reference, torch.full((2, 4), math.nan)])  # padding is not judged
        output[3, 1] = output[5, 3] = value
        judge.judge(output, "pipelined")
        return [(fault["offset"], fault["wrong"]) for fault in map(asdict, judge.faults.values())]

    assert faults(0.99 * allowed) == []
    assert faults(-1.01 * allowed) == faults(math.nan) == faults(math.inf) == [(13, 2)]


def test_lower_precisions_are_off_while_measuring_and_then_as_they_were():
    def state():
        matmul = torch.backends.cuda.matmul
        reductions = matmul.allow_fp16_reduced_precision_reduction, matmul.allow_bf16_reduced_precision_reduction
        return matmul.allow_tf32, *reductions

    torch.set_float32_matmul_precision("high")
    try:
        with float32_sums():
            assert state() == (False, False, False)
        assert state() == (True, True, True)
    finally:
        torch.set_float32_matmul_precision("highest")
