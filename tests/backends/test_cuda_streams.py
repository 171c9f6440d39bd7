"""The order of CUDA's calls around an operation beside the queue, on a driver that only notes them."""

import ctypes
import itertools

from ccbench.backends import cuda


class NotingDriver:
    def __init__(self):
        self.calls, self._handles, self._flag = [], itertools.count(100), ctypes.c_uint32()

    def call(self, name, *arguments):
        self.calls.append((name, *arguments))

    def result(self, name, *arguments):
        return ctypes.addressof(self._flag) if name == "cuMemAllocHost_v2" else next(self._handles)

    def bound(self, name, *arguments, kept=None):
        return lambda: self.call(name, *arguments)


def test_the_queue_waits_for_one_message_and_not_for_the_next(monkeypatch):
    driver = NotingDriver()
    monkeypatch.setattr(cuda, "driver", lambda: driver)
    monkeypatch.setattr(cuda, "_release", lambda function, handle: None)
    memory = cuda.CudaMemory(0, nccl=None)
    queue, launches = memory.stream, [memory.beside_queue(lambda: driver.bound("send", memory.stream)) for _ in "12"]
    driver.calls.clear()
    first, _ = (launch() for launch in launches)
    (_, ready, _), _, (_, side), (_, done, _) = driver.calls[:4]
    assert side != queue == memory.stream
    assert driver.calls[:4] == [
        ("cuEventRecord", ready, queue),
        ("cuStreamWaitEvent", side, ready, 0),
        ("send", side),
        ("cuEventRecord", done, side),
    ]
    assert ("cuEventRecord", done, side) not in driver.calls[4:]
    driver.calls.clear()
    first.wait()
    assert driver.calls == [("cuStreamWaitEvent", queue, done, 0)]
