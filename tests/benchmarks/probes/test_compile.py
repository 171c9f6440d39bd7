"""Every kernel compiles, with the NVRTC and headers of the probe-dev extra and no GPU."""

import ctypes
import importlib
import os
import shutil
import subprocess
from importlib.metadata import distribution
from importlib.resources import files

import pytest

from ccbench.benchmarks.probes.gpu import HOLD, PRELUDE, Source
from ccbench.benchmarks.probes.settings import PROBES
from tests.support.probe_faults import FAULTS

MODULES = [importlib.import_module(f"ccbench.benchmarks.probes.{name}") for name in PROBES]
SOURCES = [HOLD, *(module.SOURCE for module in MODULES if hasattr(module, "SOURCE"))]


def located(package, folder):
    return str(distribution(f"nvidia-cuda-{package}-cu12").locate_file(f"nvidia/cuda_{package}/{folder}"))


def compile_to_cubin(text, kernels, arch):
    """The machine code, and the name that each kernel has in it."""
    nvrtc, program = ctypes.CDLL(located("nvrtc", "lib/libnvrtc.so.12")), ctypes.c_void_p()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"probe.cu", 0, None, None) == 0
    for kernel in kernels:
        assert nvrtc.nvrtcAddNameExpression(program, kernel.encode()) == 0
    options = [f"-arch=sm_{arch}", "-std=c++17", "-default-device"]
    options += [f"-I{located(package, 'include')}" for package in ("runtime", "cccl")]
    failed = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options))
    )

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    if failed:
        raise ValueError(fetch("ProgramLog").decode())
    names = [ctypes.c_char_p() for _ in kernels]
    for kernel, name in zip(kernels, names, strict=True):
        assert nvrtc.nvrtcGetLoweredName(program, kernel.encode(), ctypes.byref(name)) == 0
    return fetch("CUBIN"), [name.value for name in names]


@pytest.mark.parametrize("arch", [90, *(pytest.param(arch, marks=pytest.mark.lab) for arch in (70, 80, 100))])
@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.file)
@pytest.mark.slow
def test_every_kernel_compiles(source, arch):
    cubin, names = compile_to_cubin(source.text, source.kernels, arch)
    assert len(set(names)) == len(source.kernels)
    assert all(b".text." + name in cubin for name in names)


@pytest.mark.lab
@pytest.mark.skipif(not shutil.which("hipcc"), reason="needs hipcc and no GPU: apt-get install hipcc")
@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.file)
@pytest.mark.slow
def test_every_kernel_compiles_for_rocm(source, tmp_path):
    kernels = ", ".join(f"(void*){kernel}" for kernel in source.kernels)
    (tmp_path / "probe.hip").write_text(f"#include <hip/hip_runtime.h>\n{source.text}\nvoid* used[] = {{{kernels}}};")
    command = ["hipcc", "-std=c++17", "--offload-arch=gfx90a", "--offload-arch=gfx1030", "-c", "probe.hip"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"HIP_PLATFORM": "amd"}, check=True)
    assert b"gfx90a" in (tmp_path / "probe.o").read_bytes()


def test_no_kernel_file_is_left_out():
    shipped = {path.name for path in (files("ccbench.benchmarks.probes") / "kernels").iterdir()}
    assert shipped == {*PRELUDE, *(source.file for source in SOURCES)}


def test_a_broken_kernel_fails_with_its_file_and_line():
    source = Source("hold.cu", ("hold_stream",))
    with pytest.raises(ValueError, match=r"hold\.cu\(2\).*undeclared"):
        compile_to_cubin(source.text.replace("{ idle(cycles); }", "{ undeclared(); }"), source.kernels, 90)


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_each_fault_has_one_place_in_the_source(fault):
    assert importlib.import_module(f"ccbench.benchmarks.probes.{fault.probe}").SOURCE.text.count(fault.healthy) == 1
