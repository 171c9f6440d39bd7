"""The kinds of memory that need no GPU, and the native loop."""

import ctypes
import shutil
import subprocess
from dataclasses import replace

import pytest
import torch

from ccbench.backends.accelerators import CPU
from ccbench.backends.cuda import kernels_ptx
from ccbench.backends.host_memory import HostMemory
from ccbench.backends.native import Library, Native
from ccbench.backends.torch_device import TorchMemory
from ccbench.measure.clock import HostClock, in_turn
from tests.support.memories import assert_fills_exactly_and_sees_any_byte, assert_holds_each_element_to_its_bounds


@pytest.fixture(params=["host", "torch", "torch with 4-byte words"])
def memory(request):
    accelerator = replace(CPU, word_bytes=4 if "4" in request.param else 8)
    return HostMemory() if request.param == "host" else TorchMemory(accelerator, torch.device("cpu"))


@pytest.mark.parametrize("seed", range(12))
def test_a_tile_fills_exactly_its_region_and_any_wrong_byte_is_seen(memory, seed):
    assert_fills_exactly_and_sees_any_byte(memory, seed)


@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_each_element_is_held_to_its_bounds(memory, width):
    assert_holds_each_element_to_its_bounds(memory, width)


@pytest.mark.slow
def test_the_gpu_s_kernels_assemble(tmp_path):
    if not shutil.which("ptxas"):
        pytest.skip("needs CUDA's ptxas")
    (tmp_path / "k.ptx").write_text(kernels_ptx())
    subprocess.run(["ptxas", "-arch=sm_90", "k.ptx"], cwd=tmp_path, check=True)
    assert (tmp_path / "elf.o").stat().st_size


def test_the_native_loop_makes_each_call_and_an_error_code_ends_it():
    libc, semaphore = Library(None, lambda name, code: f"{name} gave {code}"), ctypes.create_string_buffer(64)
    libc.call("sem_init", semaphore, 0, 0)
    up, down = (libc.bound(name, ctypes.addressof(semaphore)) for name in ("sem_post", "sem_trywait"))
    clock = HostClock(lambda: None, Native())
    assert clock.time(in_turn([up, up, down], 3001)) > 0 and libc.result("sem_getvalue", semaphore, ...) == 1001
    with pytest.raises(RuntimeError, match="sem_trywait gave -1"):
        clock.time([down.times(2000), up])
    assert libc.result("sem_getvalue", semaphore, ...) == 0
