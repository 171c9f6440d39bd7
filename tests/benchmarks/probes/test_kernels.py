"""The real kernels and the real host code of the probes, with an emulator in CuPy's place.

This proves their logic and that each check catches its fault. tests/gpu does the same on a GPU, with the figures.
"""

import ctypes
import dataclasses
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch

from ccbench.backends.accelerators import ACCELERATORS
from ccbench.backends.device import Device
from ccbench.backends.host_memory import HostMemory
from ccbench.benchmarks.probes import (
    atomics,
    copy,
    experiment,
    fifo_consumer,
    gemm,
    gpu,
    grid_barrier,
    l2,
    shared_memory,
    signal,
)
from ccbench.benchmarks.probes.experiment import ProbeFigure
from ccbench.benchmarks.probes.gpu import ProbeContext
from ccbench.benchmarks.probes.settings import ProbeCase, ProbeSettings, planned_cases
from ccbench.hardware.nvml import SensorReading
from tests.support.harness import ROOT
from tests.support.probe_faults import FAULTS, case_named, inject, measure_case

EMULATOR = ROOT / "tests/support/cuda_emulator.hpp"
COMPILER = ["g++", "-std=c++17", "-fPIC", "-fwrapv", "-w"]
RESIDENT_BLOCKS = 600


@cache
def build(text, kernels, folder):
    lines = [
        f'#include "{EMULATOR}"',
        re.sub(r"#include <.*>", "", text[text.index('#line 1 "common.cuh"') :]),
    ]
    for index, name in enumerate(kernels):
        lines.append(f'extern "C" void run{index}(u32 b, u32 t, u64* values) {{ launch({name}, b, t, values); }}')
        lines.append(f'extern "C" int count{index}() {{ return count_parameters({name}); }}')
    library = folder / f"{abs(hash((text, kernels)))}.so"
    subprocess.run([*COMPILER, "-shared", "-xc++", "-", "-o", library], input="\n".join(lines), text=True, check=True)
    return ctypes.CDLL(str(library))


class EmulatedGpu(gpu.Gpu):
    """Every kernel takes a second here."""

    folder = None
    is_rocm, warp_size, l2_bytes, _persisting_bytes = False, 32, 2**12, 0

    def __init__(self, device):
        self.device, self.stream, self.running = device, ThreadPoolExecutor(1), []

    def kernel(self, source, name):
        library, index = build(source.text, source.kernels, self.folder), source.kernels.index(name)
        return library[f"run{index}"], library[f"count{index}"]()

    def resident_blocks(self, kernel, threads):
        return min(RESIDENT_BLOCKS, 1024 // threads)

    def launch(self, kernel, blocks, threads, *arguments):
        run, parameters = kernel
        values = [argument if isinstance(argument, int) else argument.data_ptr() for argument in arguments]
        assert len(values) == parameters
        self.running.append(self.stream.submit(run, blocks, threads, (ctypes.c_uint64 * parameters)(*values)))

    def synchronize(self):
        while self.running:
            self.running.pop().result()

    def time_s(self, *launch):
        self.launch(*launch)
        self.finish()
        return 1.0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture
def emulated(monkeypatch, folder):
    monkeypatch.setattr(EmulatedGpu, "folder", folder)
    monkeypatch.setattr(ProbeContext, "gpu", EmulatedGpu(torch.device("cpu")))
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    for module in (grid_barrier, l2, shared_memory, signal):
        monkeypatch.setattr(module, "STEPS", 5)
    monkeypatch.setattr(atomics, "STEPS", 256)
    monkeypatch.setattr(gemm, "BURST_S", 0)
    monkeypatch.setattr(copy, "CHAIN_S", 1e-9)
    monkeypatch.setattr(gemm, "_read_sensors", lambda device: [])
    device = Device(ACCELERATORS[0], HostMemory(), visible=1)
    vars(device)["where"] = torch.device("cpu")
    return ProbeContext(device, ProbeSettings(trials=1, duration=1e-9), lambda: None)


@pytest.fixture
def untimed(emulated, monkeypatch):
    monkeypatch.setattr(experiment, "step_cost", lambda trials, steps: ProbeFigure([1.0]))
    monkeypatch.setattr(experiment, "LEAST_GROWTH", 0)
    return emulated


def small_cases():
    def of(probe, **settings):
        return planned_cases(ProbeSettings(probe=(probe,), **settings))

    # Few cases: on a loaded machine each hand-over between the two spinning threads costs a time slice.
    yield from of("fifo", ring_size=(50,), producers=(1, 5), case=("push", "producers=5"))
    yield from of("warp_reduce", size=(150,), case=("half", "uint8", "warp=37"))
    yield from of("atomics", case=("plain",))
    yield from of("grid_barrier", case=("blocks=2", "blocks=8"))
    yield from of("l2", size=(40_000,), case=("plain",))
    yield from of("copy", size=(1, 1000), case=("*host*", "on_device"))
    for probe in ("signal", "scheduler", "shared_memory", "modulo"):
        yield from of(probe)
    yield ProbeCase("gemm", {"dtype": "bfloat16", "n": 64})


@pytest.mark.slow
@pytest.mark.parametrize("case", list(small_cases()), ids=lambda case: f"{case.probe} {case.name}")
def test_a_healthy_probe_passes_its_check(untimed, case):
    row = measure_case(untimed, case)
    assert (row.status, row.reason) == ("ok", "")
    assert row.value > 0


@pytest.mark.lab  # a build for each
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_faulty_kernel_is_caught(untimed, monkeypatch, fault):
    inject(monkeypatch, fault)
    monkeypatch.setattr(gpu, "TIMEOUT_CYCLES", 10**4 if fault.status == "failed" else 10**10)
    monkeypatch.setattr(fifo_consumer, "TIMEOUT_S", 0.2 if fault.status == "failed" else 5)
    row = measure_case(untimed, case_named(fault))
    assert (row.status, row.value) == (fault.status, None)
    assert re.search(fault.reason, row.reason)


@pytest.mark.slow
def test_time_that_does_not_grow_with_the_count_gives_no_figure(emulated):
    row = measure_case(emulated, ProbeCase("modulo", {"dtype": "uint32", "divisor": "run_time"}))
    assert (row.status, row.value) == ("inconclusive", None)
    assert "1.00 times as long" in row.reason


@pytest.mark.slow
def test_warp_reduce_counts_live_lanes_and_labels_wide_warps(emulated):
    narrow, wide = (
        measure_case(
            emulated, ProbeCase("warp_reduce", {"kind": "reduce", "warp": warp, "dtype": "double", "size": 150})
        )
        for warp in (29, 37)
    )
    assert (narrow.value, narrow.bw_GBps, narrow.note) == (pytest.approx(145e-7), pytest.approx(8 * 145e-7), "")
    assert (wide.value, wide.note) == (pytest.approx(148e-7), "across two warps of 32")


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (
            ProbeCase("grid_barrier", {"kind": "atomic", "blocks": 9}),
            "needs 9 blocks running at once, and this GPU holds 8",
        ),
        (ProbeCase("signal", {"pollers": RESIDENT_BLOCKS}), "needs 601 blocks"),
        (ProbeCase("atomics", {"op": "add", "blocks": 1, "window": "persisting"}), "cannot set L2 aside"),
        (ProbeCase("copy", {"route": "between_devices", "size": 8}), "no second device"),
    ],
)
def test_what_the_gpu_lacks_is_unsupported(untimed, case, reason):
    row = measure_case(untimed, case)
    assert (row.status, row.value) == ("unsupported", None)
    assert reason in row.reason


def test_a_copy_that_stops_short_is_caught(untimed, monkeypatch):
    whole = torch.Tensor.copy_
    monkeypatch.setattr(torch.Tensor, "copy_", lambda to, source, **_: whole(to[:-1], source[:-1]))
    row = measure_case(untimed, ProbeCase("copy", {"route": "on_device", "size": 1000}))
    assert row.status == "wrong"
    assert "1 of 1000 wrong, first at 999" in row.reason


@pytest.mark.parametrize("error", [8.0, float("nan")])
def test_one_wrong_element_of_a_product_is_caught(emulated, monkeypatch, error):
    matmul = torch.matmul
    monkeypatch.setattr(torch, "matmul", lambda a, b, out: matmul(a, b, out=out)[3, 5].add_(error))
    row = measure_case(emulated, ProbeCase("gemm", {"dtype": "bfloat16", "n": 64}))
    assert row.status == "wrong"
    assert "1 of 4096 wrong, first at (3, 5)" in row.reason


def test_gemm_reports_every_throttle_seen_after_the_warm_up(emulated, monkeypatch):
    readings = iter([*2 * [(1980, 0x80, 100, 30)], (1700, 0x05, 700, 60), (1500, 0x04, 690, 88), (900, 0x40, 400, 91)])
    monkeypatch.setattr(gemm, "_read_sensors", lambda device: SensorReading(*next(readings)))
    three = dataclasses.replace(emulated, settings=ProbeSettings(trials=3, duration=1e-9))
    row = measure_case(three, ProbeCase("gemm", {"dtype": "bfloat16", "n": 64}))
    assert (row.clock_MHz, row.throttle, row.note) == (1500, "power_cap+hw_thermal", "690 W, up to 91 C")


def test_kernels_are_unsupported_on_other_accelerators():
    gaudi = Device(ACCELERATORS[2], HostMemory(), visible=1)
    row = measure_case(ProbeContext(gaudi, ProbeSettings(), lambda: None), ProbeCase("signal", {"pollers": 1}))
    assert (row.status, row.reason) == ("unsupported", "its kernels need CUDA or ROCm, and the device is hpu")


def test_a_missing_library_names_the_extra():
    with pytest.raises(gpu.UnsupportedError, match=r"needs not_installed .*\[probe(-cuda12)?\] extra"):
        gpu.optional("not_installed")
