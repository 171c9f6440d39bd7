"""Hosts of the gallery under the real doctor, scan and suites. Only the transfers are modelled."""

import os
import random
import shutil
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import psutil
import pynvml

from ccbench.accept.assess import assess_suite
from ccbench.accept.require import default_env
from ccbench.accept.suite import find, load
from ccbench.backends.accelerators import ACCELERATORS
from ccbench.backends.device import Device, describe_rank
from ccbench.benchmarks import doctor, links
from ccbench.benchmarks.doctor import inspection
from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.retest_planner import RetestPlanner
from ccbench.benchmarks.links.row import LinkSample
from ccbench.benchmarks.links.schedule import Cluster
from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.benchmarks.links.wiring import pinned, wiring_of, with_wiring
from ccbench.benchmarks.registry import assess_suite_run
from ccbench.benchmarks.sweep.expected import expected_GBps, rates_of_groups
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.compat.imported import LogLine
from ccbench.compat.library_log import TellingLines
from ccbench.core.topology import Topology, ranks_by
from ccbench.hardware import counters, gpu_health, path, sysfs
from ccbench.hardware.counter_column import format_rises
from ccbench.job.join import nics_of
from ccbench.results.records import HostInfo, Run
from ccbench.results.stored import StoredRun
from tests.support.gallery.host import Host, gpu_address, nvml_answers

EFFICIENCY = 0.95  # of a healthy link
NODE_GBPS = {"8xH100": 475, "8xH200": 475, "8xMI300X": 320}  # what the suites' sources expect, with a little to spare


def rank_logs(texts):
    lines = TellingLines()
    for number, text in enumerate(texts):
        lines.see(LogLine(number, text, text))
    return lines.between(0, float("inf"))


def ring_time_us(test, size, nranks, nhosts, rate_GBps, has_ll128=True):
    """NCCL's model of it, in src/graph/tuning.cc."""
    laps = 2 if test == "all_reduce" else 1
    steps, between = laps * (nranks - 1), laps * (nhosts - 1)
    transfer_us = size * steps / nranks / rate_GBps / 1e3
    simple, ll128 = (steps - between) * 3.4 + between * 14, (steps - between) * 1.9 + between * 4
    return min(transfer_us + simple, transfer_us / 0.92 + ll128 if has_ll128 else float("inf"))


def sweep_row(test, size, time_us, nranks, hosts, **columns):
    busbw = size * (2 if test == "all_reduce" else 1) * (nranks - 1) / nranks / time_us / 1e3
    how = {"device": "cuda", "dtype": "float", "op": "" if test == "all_gather" else "sum", "measure": "bw", "wrong": 0}
    figures = {"size_bytes": size, "time_us": time_us, "busbw_GBps": busbw}
    return SweepRow(test=test, nranks=nranks, hosts=",".join(hosts), **{"placement": "out"} | how | figures | columns)


class GalleryCluster:
    """Host 1 has a tree of its own, in which a fault can be planted. Neighbouring hosts are in different racks."""

    def __init__(self, machine, folder):
        self.machine, self._noise = machine, random.Random(0)
        self.names = [f"n{at}" for at in range(max(4, machine.hosts_in_domain * machine.domains))]
        healthy, self.odd = Host(machine, folder / "healthy"), Host(machine, folder / "odd", allotted=3)
        self.hosts = dict.fromkeys(self.names, healthy) | {"n1": self.odd}
        self.backend = "nccl" if machine.nvlink_version else "rccl"
        self._accelerator = ACCELERATORS[0 if machine.nvlink_version else 1]
        self._shares = {}  # of the odd host's NICs, that they still carry
        self._bouncing = []
        self._doctor_rows = {}

    def plant(self, fault, nic):
        """In place of any earlier one."""
        self.odd.repair()
        self._shares, self._bouncing = {}, []
        if fault == "erring":
            self._bouncing.append(nic)
        else:
            (self.odd.take_down if fault == "down" else self.odd.halve)(nic)
            self._shares[nic] = 0.5  # where it is down, its GPU shares another's

    def _share(self, name, gpu=None):
        own = (
            share
            for nic, share in self._shares.items()
            if name == "n1" and nic.gpu is not None and gpu in (None, nic.gpu)
        )
        return min(own, default=1.0)

    @contextmanager
    def on(self, name, env=None):
        host = self.hosts[name]
        with (
            patch.object(sysfs, "ROOT", host.root),
            patch.object(psutil, "net_if_stats", host.interfaces),
            patch.object(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**36)),
            patch.multiple(pynvml, **nvml_answers(self.machine, self.names.index(name) % self.machine.domains)),
            patch.dict(os.environ, variables := host.variables | (env or {})),
        ):
            yield variables

    def _device(self, gpu):
        return Device(
            self._accelerator, None, gpu, self.machine.gpus, self.machine.gpu_model, str(gpu), gpu_address(gpu)
        )

    def joined(self, env=None):
        """The run's record, its topology, and each host's NICs."""
        ranks, hosts, nics = [], [], {}
        for name in self.names:
            with self.on(name, env) as variables:
                own = nics[name] = (
                    nics.get("n0") if name != "n1" and nics else nics_of(self._accelerator, self.backend, variables)
                )
                recorded = own.for_record(self.backend, self._accelerator.interface_variable)
                hosts.append(
                    HostInfo(name=name, devices=self.machine.gpus, cards=recorded, nics_per_device=own.for_each_gpu)
                )
                for gpu in range(self.machine.gpus):
                    ranks.append(describe_rank(self._device(gpu), len(ranks), gpu, name))
        topology = Topology.of([rank.host for rank in ranks], nvlink_domains=[rank.nvlink_domain for rank in ranks])
        run = Run(run_id="", command="run", nranks=len(ranks), hosts=tuple(hosts), ranks=tuple(ranks), tuning=env or {})
        return run, topology, nics

    def _counted(self, rows, nics):
        with self.on("n1"):
            meter = counters.Meter(counters.host_readers(nics["n1"].chosen))
            for nic in self._bouncing:
                self.odd.bounce(nic)
            cell = format_rises({("n1", key): rise for key, rise in meter.rises(totals=False).items()})
        return (*rows[:-1], replace(rows[-1], counters=cell))

    def doctor(self):
        read = self._doctor_rows
        for name in ("n1",) if read else ("n0", "n1"):
            with self.on(name) as variables:
                gpus = [] if gpu_health.driver_error() else gpu_health.gpus()
                read[name] = [
                    *inspection.host_rows(variables, True),
                    *(r for g in gpus for r in inspection.gpu_rows(g, 0)),
                ]
        rows = tuple(replace(row, host=name) for name in self.names for row in read.get(name, read["n0"]))
        return doctor.BENCHMARK.assess_run(StoredRun(run=Run(run_id="", command="doctor"), rows=rows))

    def wirings(self, nics):
        wirings, gpus = {}, range(self.machine.gpus)
        for name in ("n0", "n1"):
            with self.on(name):
                wirings[name] = [
                    wiring_of(nics[name], self._device(gpu), self.backend, len(gpus), False) for gpu in gpus
                ]
        hosts = [name for name in self.names for _ in gpus]
        return pinned([wiring for name in self.names for wiring in wirings.get(name, wirings["n0"])], hosts)

    def links(self, env=None):
        run, topology, nics = self.joined(env)
        wirings, settings = self.wirings(nics), LinkSettings()
        sharing = frozenset(rank for rank, wiring in enumerate(wirings) if not wiring.own_nic)
        planner = RetestPlanner(Cluster(topology, settings, sharing), ledger := Ledger(topology, settings))

        def sample(step, src, dst):
            ends = [(topology.hosts[rank], topology.rails[rank]) for rank in (src, dst)]
            racks = {self.names.index(name) % self.machine.domains for name, _ in ends}
            is_joined = self.machine.hosts_in_domain > 1 and len(racks) == 1 and not env
            rate = self.machine.gpu_GBps * EFFICIENCY * min(self._share(*end) for end in ends)
            rate = 0.8 * self.machine.scaleup_GBps if is_joined or ends[0][0] == ends[1][0] else rate
            figures = {"size_bytes": 2**28, "bw_GBps": rate * self._noise.gauss(1, 0.01), "latency_us": 8.0, "wrong": 0}
            return LinkSample(src_rank=src, dst_rank=dst, phase=step.phase, concurrent=len(step.pairs), **figures)

        for step in planner.steps():
            planner.take(sample(step, *way) for pair in step.pairs for way in (pair, pair[::-1]))
        rows = self._counted([with_wiring(row, wirings) for row in ledger.final_rows()], nics)
        return links.BENCHMARK.assess_run(StoredRun(run=replace(run, command="links"), rows=rows))

    def accept(self, name):
        """Returns the suite's verdict, and its rows."""
        suite, rows = load(find(name)), []
        for check in suite.checks:
            run, topology, nics = self.joined(dict(check.env) | default_env(check.require, self.backend))
            options = check.plan.options
            groups = list(ranks_by(topology.nodes if options.split else [0] * run.nranks).values())
            rates = rates_of_groups(run.hosts, self.backend, topology, groups)
            for number, members in enumerate(groups):
                hosts, (size,) = topology.hosts_of(members), check.plan.sizes(on_cpu=False)
                crosses = len({topology.scaleup_groups[rank] for rank in members}) > 1
                log = (
                    line for host in hosts for gpu in (0, 1) for line in self.hosts[host].nccl_log(host, gpu, crosses)
                )
                columns = path.columns(rank_logs(log), hosts) | {
                    "backend": self.backend,
                    "placement": options.placement or "out",
                }
                columns |= {"group": f"node:{number}"} if options.split else {}
                rate = (
                    self.machine.host_GBps * EFFICIENCY * min(map(self._share, hosts)) if crosses else NODE_GBPS[name]
                )
                for test in options.test:
                    time_us = ring_time_us(test, size, len(members), len(hosts), rate)
                    row = sweep_row(test, size, time_us, len(members), hosts, **columns)
                    rows.append(replace(row, expected_GBps=expected_GBps(row, rates[tuple(members)])))
        return judged(suite, replace(run, rows_planned=len(rows)), self._counted(rows, nics)), rows


def judged(suite, run, rows):
    verdicts = assess_suite(suite, [StoredRun(run=run, rows=tuple(rows))]).rows
    return assess_suite_run(StoredRun(run=Run(run_id="", command="accept"), rows=tuple(verdicts)))
