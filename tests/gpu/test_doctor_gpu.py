"""The doctor and NVML's counters on a real GPU."""

import subprocess
import sys
from subprocess import PIPE

import pytest

from ccbench.hardware import device_counters, gpu_health
from ccbench.hardware.counters import Meter
from tests.support.harness import FILES, environment

pytestmark = pytest.mark.gpu
HOLD = """import ctypes
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
print(cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), flush=True)
input()
"""


def values(result):
    return {row["check"]: (row["value"], row["status"]) for row in result.rows}


@pytest.mark.without_mps
def test_the_doctor_passes_a_free_gpu_and_names_another_process_on_it(ccbench, tmp_path):
    free = ccbench("doctor", *FILES)
    assert free.code == 0, free
    for check in ("gpu", "driver", "firmware", "pcie_width", "pcie_speed", "ecc_errors", "remapped_rows"):
        assert values(free)[check][1] == "ok", free
    (tmp_path / "rows.csv").unlink()
    with subprocess.Popen([sys.executable, "-c", HOLD], stdin=PIPE, stdout=PIPE) as other:
        assert other.stdout.readline() == b"0\n"
        busy = ccbench("doctor", *FILES)
        other.communicate(b"\n")
    assert busy.code == 1 and values(busy)["gpu_processes"] == ("1", "failed"), busy


@pytest.mark.without_mps
def test_a_suite_s_own_ranks_are_not_other_processes(ccbench, tmp_path):
    (tmp_path / "suite.yaml").write_text("checks: [{doctor: {}}, {test: all_reduce, size: 4K, iters: 2}]")
    result = ccbench("accept", "suite.yaml", "--backend", "nccl-direct", "--nranks", 2, "--share-device", *FILES)
    assert result.code == 0, result
    assert [row["value"] for row in result.records("doctor") if row["check"] == "gpu_processes"] == ["0"]


def test_under_mps_a_client_is_another_process_and_the_idle_server_is_not(ccbench, tmp_path, real_times):
    with subprocess.Popen([sys.executable, "-c", HOLD], env=environment(), stdin=PIPE, stdout=PIPE) as client:
        assert client.stdout.readline() == b"0\n"
        assert values(ccbench("doctor", *FILES))["gpu_processes"] == ("1", "failed")
        client.communicate(b"\n")
    (tmp_path / "rows.csv").unlink()
    assert values(ccbench("doctor", *FILES))["gpu_processes"] == ("0", "ok")


def test_nvml_gives_its_counters_and_none_is_fatal_on_a_healthy_gpu():
    assert not gpu_health.driver_error()
    gpu = gpu_health.gpus()[0]
    meter = Meter([device_counters.device_reader("NVIDIA", gpu.uuid.removeprefix("GPU-"), gpu.pci)])
    assert {"ecc_corrected", "ecc_uncorrected", "pcie_replays", "thermal_throttling"} <= {k.name for k in meter.known}
    assert meter.rises(totals=False) == {}
