"""Faults to plant in the kernels' source, each with the verdict that it must get: here emulated, and on a GPU."""

import importlib
from dataclasses import dataclass

import pytest

from ccbench.benchmarks.probes import warp_reduce
from ccbench.benchmarks.probes.source import Source
from ccbench.config.probe import ProbeSettings, planned_cases


@dataclass(frozen=True)
class Fault:
    name: str
    probe: str
    case: str
    healthy: str
    faulty: str
    reason: str
    status: str = "wrong"


# fmt: off
FAULTS = [
    Fault("a trigger is dropped", "fifo", "push/ring=128/producers=8",
          "if (!producer.push", "if (count != 7 && !producer.push", "expected its number 7, found 8"),
    Fault("the last trigger never comes", "fifo", "push/ring=128/producers=1",
          "count <= each", "count < each", "stalled: nothing came .* after 255 of 256", "failed"),
    Fault("the tail is never seen", "fifo", "push_wait/ring=128/producers=8",
          "tail = load_from_host(host_tail)", "tail = 0", "stalled: a GPU thread gave up", "failed"),
    Fault("a lane is left out", "warp_reduce", "reduce/warp=29/half",
          "lane < WIDTH &&", "lane < WIDTH - 1 &&", "sums: .* wrong"),
    Fault("a round is left out", "warp_reduce", "all_reduce/warp=32/int8", "round = 0", "round = 1", "sums: .* wrong"),
    Fault("a segment ends with its warp", "warp_reduce", "segmented/warp=61/float",
          "!later_heads ?", "KIND != segmented ?", "sums: .* wrong"),
    Fault("an add is lost", "atomics", "add/blocks=512/plain",
          "atomicAdd(words + index, 1)", "atomicAdd(words + index, unique != 9)", "sum of all values"),
    Fault("inc does not wrap", "atomics", "inc/blocks=512/plain", "index, wrap)", "index, ~0u)", "sum of all values"),
    Fault("exchange does not store", "atomics", "exchange/blocks=1/plain",
          "atomicExch(words + index, unique)", "words[index]", "sum of all values"),
    Fault("max stops short", "atomics", "max/blocks=1/plain",
          "atomicMax(words + index, unique)", "atomicMax(words + index, unique - 1)", "maxima"),
    Fault("the barrier opens early", "grid_barrier", "atomic/blocks=8",
          ">= step * gridDim.x", ">= step * gridDim.x - 1", "barriers that held"),
    Fault("the library's barrier is skipped", "grid_barrier", "library/blocks=8",
          "cooperative_groups::this_grid().sync()", "__syncthreads()", "barriers that held"),
    Fault("a block never arrives", "grid_barrier", "atomic/blocks=2",
          "add_release(arrivals, 1)", "add_release(arrivals, blockIdx.x)", "stalled", "failed"),
    Fault("the flag runs ahead", "signal", "pollers=128",
          "wanted = step * (gridDim.x - 1)", "wanted = 0", "flags seen in step"),
    Fault("the wrong doorbell rings", "scheduler", "release",
          "store_release(doorbells + load_acquire(ready + place)", "store_release(doorbells + place", "doorbells"),
    Fault("a load is skipped", "shared_memory", "ways=32", "step = 0", "step = 1", "ends of the chains"),
    Fault("the stop is missed", "shared_memory", "threads=64", "last_turn = turn;", "last_turn = 0;", "turns"),
    Fault("a word is not written", "l2", "evicted/plain", "old.w + 1", "old.w + (at != 3)", "words: 2 of"),
    Fault("the divisor is off", "modulo", "uint64/run_time", "x %= divisor", "x %= divisor + 2", "last remainder"),
]
# fmt: on


def case_named(fault):
    (case,) = planned_cases(ProbeSettings(probe=(fault.probe,), case=(fault.case,), size=(1024,)))
    return case


def inject(monkeypatch, fault):
    module = importlib.import_module(f"ccbench.benchmarks.probes.{fault.probe}")
    source, given = module.SOURCE, case_named(fault).parameters

    class Faulty(Source):
        text = source.text.replace(fault.healthy, fault.faulty)

    kernels = source.kernels
    if module is warp_reduce:  # one of its hundred kernels is enough to compile
        kernels = (warp_reduce.kernel_name(given["kind"], given["dtype"], given["warp"]),)
    monkeypatch.setattr(module, "SOURCE", Faulty(source.file, kernels, source.cooperative))


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_each_fault_has_one_place_in_the_source(fault):
    assert importlib.import_module(f"ccbench.benchmarks.probes.{fault.probe}").SOURCE.text.count(fault.healthy) == 1
