"""Faults to plant in the kernels' source, each with the verdict that it must get: here emulated, and on a GPU."""

import importlib
from dataclasses import dataclass, replace
from operator import itemgetter
from types import SimpleNamespace

from ccbench.backends.accelerators import ACCELERATORS
from ccbench.benchmarks.probes import modulo, warp_reduce, worker
from ccbench.benchmarks.probes.experiment import Experiment, ProbeFigure, expect, time_step
from ccbench.benchmarks.probes.gpu import ProbeContext, Source
from ccbench.benchmarks.probes.settings import ProbeSettings, planned_cases
from ccbench.benchmarks.probes.worker import ProbeWorkload, row_of
from ccbench.job.control import Control
from ccbench.job.progress import Progress
from ccbench.measure.engine import Engine
from ccbench.measure.policies import fixed
from ccbench.measure.stats import Samples
from tests.support import faults


@dataclass(frozen=True)
class Plant:
    name: str
    probe: str
    case: str
    healthy: str
    faulty: str
    reason: str
    status: str = "wrong"


# fmt: off
FAULTS = [
    Plant("a trigger is dropped", "fifo", "push/ring=128/producers=8",
          "if (!producer.push", "if (count != 7 && !producer.push", "expected its number 7, found 8"),
    Plant("the last trigger never comes", "fifo", "push/ring=128/producers=1",
          "count <= each", "count < each", "stalled: nothing came .* after 255 of 256", "failed"),
    Plant("the tail is never seen", "fifo", "push_wait/ring=128/producers=8",
          "tail = load_from_host(host_tail)", "tail = 0", "stalled: a GPU thread gave up", "failed"),
    Plant("a lane is left out", "warp_reduce", "reduce/warp=29/half",
          "lane < WIDTH &&", "lane < WIDTH - 1 &&", "sums: .* wrong"),
    Plant("a round is left out", "warp_reduce", "all_reduce/warp=32/int8", "round = 0", "round = 1", "sums: .* wrong"),
    Plant("a segment ends with its warp", "warp_reduce", "segmented/warp=61/float",
          "!later_heads ?", "KIND != segmented ?", "sums: .* wrong"),
    Plant("an add is lost", "atomics", "add/blocks=512/plain",
          "atomicAdd(words + index, 1)", "atomicAdd(words + index, unique != 9)", "sum of all values"),
    Plant("inc does not wrap", "atomics", "inc/blocks=512/plain", "index, wrap)", "index, ~0u)", "sum of all values"),
    Plant("exchange does not store", "atomics", "exchange/blocks=1/plain",
          "atomicExch(words + index, unique)", "words[index]", "sum of all values"),
    Plant("max stops short", "atomics", "max/blocks=1/plain",
          "atomicMax(words + index, unique)", "atomicMax(words + index, unique - 1)", "maxima"),
    Plant("the barrier opens early", "grid_barrier", "atomic/blocks=8",
          ">= step * gridDim.x", ">= step * gridDim.x - 1", "barriers that held"),
    Plant("the library's barrier is skipped", "grid_barrier", "library/blocks=8",
          "cooperative_groups::this_grid().sync()", "__syncthreads()", "barriers that held"),
    Plant("a block never arrives", "grid_barrier", "atomic/blocks=2",
          "add_release(arrivals, 1)", "add_release(arrivals, blockIdx.x)", "stalled", "failed"),
    Plant("the flag runs ahead", "signal", "pollers=128",
          "wanted = step * (gridDim.x - 1)", "wanted = 0", "flags seen in step"),
    Plant("the wrong doorbell rings", "scheduler", "release",
          "store_release(doorbells + load_acquire(ready + place)", "store_release(doorbells + place", "doorbells"),
    Plant("a load is skipped", "shared_memory", "ways=32", "step = 0", "step = 1", "ends of the chains"),
    Plant("the stop is missed", "shared_memory", "threads=64", "last_turn = turn;", "last_turn = 0;", "turns"),
    Plant("a word is not written", "l2", "evicted/plain", "old.w + 1", "old.w + (at != 3)", "words: 2 of"),
    Plant("the divisor is off", "modulo", "uint64/run_time", "x %= divisor", "x %= divisor + 2", "last remainder"),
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


def measure_case(context, case):
    """The case's row, by the engine on one rank."""
    engine, samples = (
        Engine(Control(SimpleNamespace(collect=lambda line: [], deliver=itemgetter(0)), 0, 1, Progress()), "here"),
        Samples([0]),
    )
    row_state = engine.measure(ProbeWorkload(context, case), ProbeFigure, fixed(1, context.settings.trials), [samples])
    return row_of(case, row_state, samples)


def pretend(slow, wrong):
    """Injected into each worker: a device on which one rank is slow, and another wrong in one case."""

    def prepare(context, dtype, divisor):
        def trial():
            expect("last remainder", faults.is_rank(wrong) and (dtype, divisor) == ("uint32", "run_time"), False)
            return 30.0 if faults.is_rank(slow) else 20.0

        return Experiment(trial, ProbeFigure)

    modulo.prepare = prepare
    worker.ProbeContext = lambda device, *rest: ProbeContext(replace(device, accelerator=ACCELERATORS[0]), *rest)


def noisy(rank):
    """Injected into each worker: on one rank, something else on the device drowns the steps of the chain."""

    def prepare(context, dtype, divisor):
        step_s = -1e-9 if faults.is_rank(rank) else 2e-8
        return time_step(lambda steps: steps * (step_s + 5e-8), lambda steps: steps * 5e-8, 1000)

    pretend(None, None)
    modulo.prepare = prepare
