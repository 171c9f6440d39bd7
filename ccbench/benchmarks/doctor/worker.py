"""The first rank of each host reads the host. Every rank reads the GPUs, since a scheduler may show it only its own."""

import os
from collections import Counter
from dataclasses import dataclass, replace

from ccbench.backends.accelerators import is_cpu
from ccbench.benchmarks.doctor import inspection
from ccbench.benchmarks.doctor.assess import assess
from ccbench.benchmarks.doctor.row import DoctorRow
from ccbench.benchmarks.doctor.settings import DoctorPlan
from ccbench.core.topology import ranks_by
from ccbench.hardware import gpu_health
from ccbench.hardware.gpu_health import GpuHealth
from ccbench.job.stage import Job, Planned, Results
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Criteria


@dataclass(frozen=True)
class _RankReport:
    rows: list[DoctorRow]
    gpus: list[GpuHealth]
    pid: int
    open_gpu: str  # the PCI address of the one that it has opened for a suite's other checks


def examine(job: Job, plan: DoctorPlan) -> Results:
    job.progress.mark("reading its host", "")
    with_accelerators = not is_cpu(job.settings.backend, job.settings.device)
    rows, gpus, variables = [], [], job.nics.variables
    if job.topology.hosts.index(job.me.host) == job.rank:
        rows = list(inspection.host_rows(variables, with_accelerators))
    if with_accelerators and not gpu_health.driver_error():
        gpus = [gpu for gpu in gpu_health.gpus() if inspection.is_visible(gpu, os.environ.get("CUDA_VISIBLE_DEVICES"))]
    reports = job.control.gather(_RankReport(rows, gpus, os.getpid(), job.device.pci), _RankReport)
    rows = []
    if reports:  # only rank 0 has them
        for host, ranks in ranks_by(job.topology.hosts).items():
            rows += [replace(row, host=host, job_ranks=job.size) for row in _of_host([reports[r] for r in ranks])]
    wanted = variables.get("NCCL_IB_HCA") if all(port.kind == "verbs" for port in job.nics.allowed) else None
    yield Planned(len(rows), (f"only the ports of NCCL_IB_HCA={wanted} are checked",) if wanted else ())
    run = StoredRun.of_rows("doctor", ())
    yield from assess(run, rows, Criteria(settings=plan.settings.values)).rows


def _of_host(reports: list[_RankReport]) -> list[DoctorRow]:
    gpus = {gpu.pci or str(gpu.index): gpu for report in reversed(reports) for gpu in report.gpus}
    opened = Counter(report.open_gpu for report in reports)
    rows, pids = list(reports[0].rows), {report.pid for report in reports}
    for address, gpu in sorted(gpus.items()):
        rows += inspection.gpu_rows(gpu, inspection.other_processes(gpu, pids, opened[address]))
    return rows
