"""Launchers' variables, devices, memory limits, result files and control traffic, without a job."""

import json
import multiprocessing
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from ccbench.backends import accelerators, device
from ccbench.backends.torch_device import TorchMemory
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.collectives.definitions import Layout
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import DeviceError, UsageError
from ccbench.hardware import sysfs
from ccbench.hardware.host import cgroup_headrooms
from ccbench.job import control as control_module
from ccbench.job import worker
from ccbench.job.control import Control, SocketStar
from ccbench.job.join import take_inventory
from ccbench.job.launchers import detect, first_host
from ccbench.job.listener import listen
from ccbench.job.messages import Go
from ccbench.job.progress import Progress
from ccbench.job.stage import Stage
from ccbench.measure.memory import Buffers
from ccbench.results.records import HostInfo, RankInfo, Run
from ccbench.results.writers import ResultFiles
from ccbench.settings.job import JobSettings
from tests.support.harness import ROOT

SRUN = {"SLURM_PROCID": "9", "SLURM_STEP_NUM_TASKS": "16", "SLURM_LOCALID": "1", "SLURM_JOB_ID": "77"}
SRUN |= {"SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": "gpu[03-04]"}
OMPI = {f"OMPI_COMM_WORLD_{name}": value for name, value in {"RANK": "3", "SIZE": "8", "LOCAL_RANK": "1"}.items()}
MASTER = {"MASTER_ADDR": "head", "MASTER_PORT": "1234"}


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, None),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "16", "SLURM_JOB_ID": "77"}, None),
        (SRUN | {"SLURM_STEP_ID": "4294967290"}, None),
        (SRUN, ("srun", 9, 16, 1, "gpu03")),
        (SRUN | {"PMI_RANK": "9", "PMI_SIZE": "16"}, ("srun", 9, 16, 1, "gpu03")),
        (SRUN | MASTER | {"RANK": "5", "WORLD_SIZE": "6", "LOCAL_RANK": "2"}, ("environment", 5, 6, 2, "head")),
        (SRUN | MASTER | OMPI, ("mpirun", 3, 8, 1, "head")),
        (MASTER | OMPI | {"RANK": "0", "WORLD_SIZE": "2"}, ("mpirun", 3, 8, 1, "head")),
        (MASTER | {"FLUX_TASK_RANK": "1", "FLUX_JOB_SIZE": "2"}, ("flux", 1, 2, None, "head")),
        (MASTER | {"PMI_RANK": "1", "PMI_SIZE": "2", "MPI_LOCALRANKID": "0"}, ("mpiexec", 1, 2, 0, "head")),
    ],
)
def test_launchers(environ, expected):
    seat = detect(environ)
    assert (seat and (seat.launcher, seat.rank, seat.size, seat.local_rank, seat.host)) == expected


@pytest.mark.parametrize(
    "environ", [{"RANK": "1"}, {"PALS_RANKID": "1"}, {"PMIX_RANK": "1"}, {"RANK": "2", "WORLD_SIZE": "2"}]
)
def test_half_a_launcher_is_never_a_job_of_one_rank(environ):
    with pytest.raises(UsageError):
        detect(environ | MASTER)


def test_slurm_host_lists_and_ports():
    assert [first_host(text) for text in ("a,b", "r[1-2]n[07,09],x", "gpu-[8-11].lab")] == ["a", "r1n07", "gpu-8.lab"]
    assert detect(SRUN).port == detect(SRUN | {"SLURM_PROCID": "0"}).port != detect(SRUN | {"SLURM_STEP_ID": "1"}).port


def files(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("vendor", "kind", "found"),
    [("0x10de", "0x030200", ["NVIDIA"]), ("0x1da3", "0x120000", ["Gaudi"]), ("0x8086", "0x030000", [])],
)
def test_accelerators_on_the_bus(tmp_path, vendor, kind, found):
    files(tmp_path / "sys/bus/pci/devices/0000:01:00.0", {"vendor": vendor + "\n", "class": kind + "\n"})
    assert [accelerator.vendor for accelerator in accelerators.installed(tmp_path)] == found


def test_a_dead_driver_gives_no_cpu_run(monkeypatch):
    monkeypatch.setattr(accelerators, "installed", lambda: [accelerators.ACCELERATORS[0]])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(DeviceError, match="can use no NVIDIA device"):
        device.find("auto", "auto")
    assert device.find("gloo", "auto") == device.find("auto", "cpu") == (accelerators.CPU, 0)


def test_hccl_is_chosen_by_device(monkeypatch):
    monkeypatch.setattr(torch, "npu", SimpleNamespace(is_available=lambda: True, device_count=lambda: 8), raising=False)
    assert device.find("hccl", "auto")[0].vendor == "Ascend"


@pytest.mark.parametrize(("visible", "local_rank", "opened"), [(8, 5, [5]), (1, 1, [0]), (2, 2, [])])
def test_a_rank_opens_its_own_gpu_and_no_other(monkeypatch, visible, local_rank, opened):
    chosen = []
    monkeypatch.setattr(device, "find", lambda *_: (accelerators.ACCELERATORS[0], visible))
    monkeypatch.setattr(device, "open_device", lambda accelerator, visible, index, backend: chosen.append(index))
    task = SimpleNamespace(settings=JobSettings(), host="gpu7", stages=[Stage(print)], needs_backend=True)
    try:
        worker._own_device(task, local_rank, 4)
    except DeviceError as error:
        assert "gpu7 has 4 ranks and 2 devices" in str(error)
    assert chosen == opened


def inventory(uuids, devices=1):
    ranks = [RankInfo(rank=rank, host="gpu7", device="cuda:0", uuid=uuid) for rank, uuid in enumerate(uuids)]
    return take_inventory("nccl", ranks, [HostInfo(name="gpu7", devices=devices)] * len(ranks), share_device=False)


def test_ranks_are_told_apart_by_uuid():
    assert inventory("ab").hosts[0].devices == 2
    assert inventory("ab", devices=8).notes == ("6 devices are idle, and not tested, on gpu7",)
    with pytest.raises(DeviceError, match=r"gpu7 has 2 ranks and 1 device .* --share-device"):
        inventory("aa")


def test_the_limit_of_a_cgroup_above_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(sysfs, "ROOT", tmp_path)
    files(tmp_path, {"proc/self/cgroup": "0::/job/step\n"})
    for group, limit in (("job", "1000"), ("job/step", "max")):
        texts = {"memory.max": limit, "memory.current": "700", "memory.stat": "anon 500\ninactive_file 200\n"}
        files(tmp_path / "sys/fs/cgroup" / group, texts)
    assert cgroup_headrooms() == [500]


def test_buffers_rotate_through_up_to_33_sets_that_do_not_overlap():
    pool, memory = torch.zeros(2**20, dtype=torch.uint8), TorchMemory(accelerators.CPU, torch.device("cpu"))
    assert Buffers.cut(memory, pool, Layout(2**15, 2**15, ()), DTYPES["float"], in_place=False).sets == 4
    pairs = Buffers.cut(memory, pool, Layout(100, 300, ()), DTYPES["uint8"], in_place=False).pairs()
    for side in (side for pair in pairs for side in pair):
        side += 1
    assert len(pairs) == 33 and pool.max() == 1 and pool.sum() == 33 * 400


def append_rows(folder, run_id, count):
    run, out = Run(run_id=run_id, command="run"), ResultFiles(SweepRow, f"{folder}/r.csv", f"{folder}/r.jsonl")
    for record in [run, *[SweepRow(test="all_reduce", hosts="h" * 9000, time_us=1.23456789e-5)] * count]:
        assert out.write(run, record) is None


@pytest.mark.slow
def test_two_jobs_append_to_one_file(tmp_path):
    context = multiprocessing.get_context("forkserver")
    jobs = [context.Process(target=append_rows, args=(tmp_path, name, 300)) for name in "ab"]
    for action in ("start", "join"):
        for job in jobs:
            getattr(job, action)()
    assert sorted(Counter((tmp_path / "r.csv").read_text().splitlines()).values()) == [1, 300, 300]
    assert Counter(json.loads(line)["run_id"] for line in (tmp_path / "r.jsonl").open()) == {"a": 301, "b": 301}


def test_rows_are_appended_in_the_files_own_columns_after_a_torn_line(tmp_path):
    before = "\ufeffstatus;Test;run_id;backend;device;nranks;mine;time_us\r\nok;all_re"
    (tmp_path / "r.csv").write_bytes(before.encode())
    append_rows(tmp_path, "new", 1)
    assert (tmp_path / "r.csv").read_bytes().decode() == before + "\nok;all_reduce;new;;;;;0.00001234568\n"


def test_an_agreement_costs_each_rank_one_message_each_way(monkeypatch):
    sent, real = [], control_module._Peer.write
    monkeypatch.setattr(control_module._Peer, "write", lambda peer, line: (sent.append(line), real(peer, line)))
    server, totals = listen("127.0.0.1", 0, 24), []
    go = Go("127.0.0.1", server.getsockname()[1], "token", 0, 24)

    def be(rank):
        control = Control(SocketStar(rank, 24, go, None if rank else server), rank, 24, Progress())
        totals.extend(control.decide(rank, sum) for _ in range(10))

    with socket.create_connection((go.host, go.port)), ThreadPoolExecutor(24) as pool:  # a stranger waits there too
        list(pool.map(be, range(24)))
    assert totals == [sum(range(24))] * 240 and len(sent) == 23 * (1 + 2 * 10)


def test_only_the_workers_import_torch(command):
    offline = ("settings", "results", "views", "accept", "compare", "report", "compat", "cli")
    modules = [path.relative_to(ROOT).with_suffix("") for path in (ROOT / "ccbench").rglob("*.py")]
    names = [".".join(module.parts) for module in modules if module.parts[1] in offline]
    script = f"import sys; sys.modules['torch'] = None; import ccbench.job.launch, {', '.join(names)}"
    assert command([sys.executable, "-c", script]).code == 0


def test_info(ccbench):
    result = ccbench("info", "--device", "cpu")
    assert result.code == 0 and "a run would use: gloo on cpu, 2 ranks" in result.out
    assert "hccl        missing" in result.out and "mpi         ready" in result.out
