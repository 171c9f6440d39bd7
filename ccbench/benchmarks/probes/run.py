"""Takes every rank through the cases, each on its own device."""

import importlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from statistics import median

from ccbench.benchmarks.probes.bench import Bench
from ccbench.benchmarks.probes.figure import Figure, NoFigureError, UnsupportedError, WrongResultError
from ccbench.config import units
from ccbench.config.probe import PROBES, Case, ProbeSettings
from ccbench.config.resolve import Settings
from ccbench.job.join import Job
from ccbench.job.stage import Planned
from ccbench.measure.figures import spread_pct
from ccbench.measure.memory import free_bytes, host_free_bytes
from ccbench.results.records import ProbeRow

# Bytes on the device and on the host for each unit of --size, with the copies that the checks need.
FOOTPRINTS = {"warp_reduce": (56, 12), "l2": (4, 0), "copy": (2, 5)}


def probe(job: Job, settings: Settings, cases: Sequence[Case]) -> Iterator[Planned | ProbeRow]:
    _refuse_what_does_not_fit(job, settings, cases)
    yield Planned(len(cases) * job.size, _notes(job, cases))
    bench = Bench(job.device, settings.of(ProbeSettings), lambda: job.progress.mark("probing"))
    # Ranks on one GPU would time each other's kernels, so they take turns.
    turns = max(Counter(job.topology.hosts).values()) if job.settings.share_device else 1
    for case in cases:
        for turn in range(turns):
            job.progress.mark("probing", f"{case.probe} {case.name}")
            if turn == job.me.local_rank % turns:
                row = measure_case(bench, case)
            job.control.barrier()
        row = replace(row, rank=job.rank, host=job.me.host, shared_device=job.settings.share_device)
        yield from (ProbeRow(**fields) for fields in job.control.gather(asdict(row)))


def measure_case(bench: Bench, case: Case) -> ProbeRow:
    """Whatever goes wrong is this row's alone."""
    row = ProbeRow(probe=case.probe, case=case.name, unit=PROBES[case.probe].unit, better=PROBES[case.probe].better)
    try:
        if bench.device.is_cpu:
            raise UnsupportedError("no accelerator is in use, and nothing is imitated on the CPU")
        module = importlib.import_module(f"ccbench.benchmarks.probes.{case.probe}")
        figure: Figure = module.measure(bench, **case.parameters)
    except UnsupportedError as error:
        return replace(row, status="unsupported", reason=str(error))
    except WrongResultError as error:
        return replace(row, status="wrong", reason=str(error))
    except Exception as error:  # CuPy's, numba's and the driver's errors have no other base in common
        kind = "" if isinstance(error, NoFigureError) else f"{type(error).__name__}: "
        return replace(row, status="failed", reason=kind + " ".join(str(error).split())[:300])
    value = median(figure.samples)
    return replace(
        row,
        value=value,
        spread_pct=spread_pct(figure.samples),
        trials=len(figure.samples),
        bw_GBps=value * figure.item_bytes if figure.item_bytes else None,
        growth=figure.growth,
        clock_MHz=figure.clock_MHz,
        throttle=figure.throttle,
        note=figure.note,
    )


def _refuse_what_does_not_fit(job: Job, settings: Settings, cases: Sequence[Case]) -> None:
    sized = [case for case in cases if case.probe in FOOTPRINTS]
    if job.device.is_cpu or not sized:
        return
    frees = {"device": free_bytes(job), "host": host_free_bytes(job)}
    for case in sized:
        for (where, free), each in zip(frees.items(), FOOTPRINTS[case.probe], strict=True):
            if (needed := each * int(case.parameters["size"])) > free:
                fits = units.format_size(1 << (max(free // each, 1).bit_length() - 1))
                needs = f"needs {units.format_memory(needed)} of each rank's {where} memory for {case.probe}"
                raise settings.refuse("size", f"{needs} and {units.format_memory(free)} are free; {fits} fits")


def _notes(job: Job, cases: Sequence[Case]) -> tuple[str, ...]:
    if job.device.is_cpu or job.me.numa_node is not None or all(case.probe != "fifo" for case in cases):
        return ()
    why = "the system names no NUMA node for it" if job.settings.affinity else "--no-affinity"
    return (f"fifo's consumer is not bound near the GPU: {why}",)
