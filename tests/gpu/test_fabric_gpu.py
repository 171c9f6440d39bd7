"""The streams of `ccbench fabric` on real NCCL ranks that share one GPU."""

import ctypes
import threading

import numpy as np
import pytest

from ccbench.backends import cuda
from ccbench.backends.device import direct_nccl
from tests.support.harness import FILES

pytestmark = pytest.mark.gpu
HOSTS = ["a1", "b1", "a2", "b2"]
QUICK = ["fabric", "--share-device", "--size", "1M", "--round-time", 0.2, "--tolerance", 99.99, *FILES]


@pytest.mark.parametrize("backend", ["nccl", "nccl-direct"])
def test_every_flow_arrives_whole(job, backend):
    result = job([*QUICK, "--backend", backend], 4, hosts=HOSTS, timeout=300)
    rows = result.records("fabric")
    assert {row["test"] for row in rows} >= {"bisection", "nic_out", "nic_in", "pairs"}, result
    assert all(row["wrong"] == 0 and row["ratio"] > 0 for row in rows), result


def test_an_operation_beside_the_queue_holds_it_up_only_once_it_is_waited_for():
    cuda.count_devices()
    memory = cuda.CudaMemory(0, direct_nccl())
    token = memory.upload(np.ones(4, np.uint8))
    # In the host's memory, so that it can be opened while this thread is stuck inside the driver.
    gate = ctypes.c_uint32.from_address(cuda.driver().result("cuMemAllocHost_v2", ..., 4))
    gate.value = 0

    def open_the_gate():
        gate.value = 1

    def until_the_gate_opens():
        return cuda.driver().bound("cuStreamWaitValue32_v2", memory.stream, ctypes.addressof(gate), 1, 0)

    (rescue := threading.Timer(10, open_the_gate)).start()
    try:
        work = memory.beside_queue(until_the_gate_opens)()
        assert memory.download(token, 0, 4).all() and memory.is_idle() and not gate.value
        work.wait()
        assert not memory.is_idle()
    finally:  # or every later wait for the whole device would hang
        rescue.cancel()
        open_the_gate()
    memory.drain()
