"""Any benchmark's work under load. Its rows get the load's columns on their way out."""

from collections.abc import Callable
from dataclasses import replace

from ccbench.backends.device import Device
from ccbench.core.errors import BrokenError, UsageError
from ccbench.job.progress import STARTING_GEMMS
from ccbench.job.stage import Extended, Job, Planned, Results
from ccbench.measure.load.cpu import CpuGemms
from ccbench.measure.load.monitor import Monitor
from ccbench.measure.load.thread import Gemms, LoadThread, Reading
from ccbench.results.compute_column import format_faults
from ccbench.results.records import Measurement, TimedRow
from ccbench.settings.resolve import Settings


def under_load(job: Job, settings: Settings, work: Callable[[Job], Results]) -> Results:
    """The load starts first, so that the benchmark sizes its buffers by the memory that is left."""
    job.progress.mark(STARTING_GEMMS, "")
    if lack := lack_of_gemms(job.device):
        raise settings.refuse("load", f"{lack}; leave it out")
    gemms = gemms_on(job.device)
    load = LoadThread(job.device, gemms)
    try:
        earliest = job.control.gather(load.earliest, Reading)
        monitor = Monitor(job.inventory.ranks if job.inventory else (), gemms.shape.flop, earliest)
        with job.control.also_gathering(load.reading, Reading, monitor.hear):
            job.control.barrier()  # no data moves before every device is busy

            def finish() -> None:
                job.progress.mark("stopping the load", "")
                load.stop()
                job.control.gather(None)  # every gather carries the readings, so this one brings the last

            if job.rank == 0:
                note = f"load: on every device, {gemms.description}; the figures include their effect"
                yield from _with_columns(work(job), settings.values["load"], note, monitor, finish)
            else:
                yield from work(job)
                finish()
    except UsageError:  # a suite goes on to its next check
        load.stop()
        raise
    finally:
        load.ask_to_stop()  # without waiting: after an error the device may never answer


def lack_of_gemms(device: Device) -> str:
    """Why the load cannot run on this device, if it cannot."""
    if device.is_cpu:
        return ""
    if device.kind != "cuda":  # there the timed loop waits for the whole device, and so would time the load
        return f"runs on NVIDIA, AMD and CPUs, not on {device.accelerator.vendor}"
    import torch

    return "" if torch.cuda.is_available() else f"needs torch for the GPU, and {torch.__version__} cannot use it"


def gemms_on(device: Device) -> Gemms:
    if device.is_cpu:
        return CpuGemms()
    from ccbench.measure.load.gpu import GpuGemms

    return GpuGemms(device.index)


def _with_columns(records: Results, name: str, note: str, monitor: Monitor, finish: Callable[[], None]) -> Results:
    """Adds the load's columns. The last row waits until the load has stopped, so that no GEMM goes unreported."""
    rows = rows_planned = 0
    last: Measurement | None = None
    try:
        for record in records:
            if isinstance(record, Planned | Extended):
                rows_planned = record.rows
            if isinstance(record, Planned):
                record = replace(record, notes=(*record.notes, note))
            elif isinstance(record, TimedRow):
                record = replace(record, load=name, **monitor.columns(of_whole_run=record.sums_up_samples))
            if isinstance(record, Measurement):
                rows += 1
                if last:
                    yield last
                last = record if rows >= rows_planned else None
            if record is not last:
                yield record
        finish()
    except Exception:
        if last:
            yield last
        raise
    if last:
        yield replace(last, wrong_compute=format_faults(monitor.faults()))
    elif monitor.faults():
        raise BrokenError(f"the run ended short of its rows, with wrong compute: {format_faults(monitor.faults())}")
