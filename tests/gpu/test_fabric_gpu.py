"""The streams of `ccbench fabric` on real NCCL ranks that share one GPU."""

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
    assert all(row["wrong"] == 0 and row["ratio"] > 0 for row in rows)


def test_an_operation_beside_the_queue_holds_it_up_only_once_it_is_waited_for():
    cuda.count_devices()
    memory = cuda.CudaMemory(0, direct_nccl())
    gate, token = memory.zeros(4), memory.upload(np.ones(4, np.uint8))

    def until_the_gate_opens():
        return cuda.driver().bound("cuStreamWaitValue32_v2", memory.stream, gate.address, 1, 0)

    work = memory.beside_queue(until_the_gate_opens)()
    assert memory.download(token, 0, 4).all() and memory.is_idle()
    work.wait()
    assert not memory.is_idle()
    other_stream = cuda.driver().result("cuStreamCreate", ..., 1)
    cuda.driver().call("cuMemsetD8Async", gate.address, 1, 4, other_stream)
    memory.drain()
