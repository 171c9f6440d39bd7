"""The load on a GPU: a CUDA graph of checked GEMMs, replayed on a stream of its own.

The host makes a few calls for each batch and sleeps in between, so that it seldom takes the GIL from the timed loop.
Nothing here waits for the whole device or touches the default stream: either would break a graph that the benchmark is
capturing.
"""

import time
from collections.abc import Iterator
from functools import cache
from itertools import count

import torch
from torch import Tensor

from ccbench.backends import cuda
from ccbench.backends.native import Library
from ccbench.measure.load.operands import MOST_DEPTH, FirstProduct, GemmShape, operands

# Batches are short, because cudaFree waits for the two that are queued. A collective waits only for the running GEMM.
_BATCH_S = 0.025
_MOST_IN_BATCH = 128
_NON_BLOCKING = 1


def multiply(a: Tensor, b: Tensor, product: Tensor) -> None:
    torch.matmul(a, b, out=product)


@cache
def _own_stream(index: int) -> torch.cuda.Stream:
    """torch hands out 32 streams in turn, so one of those would in time be a communicator's too."""
    torch.cuda.current_stream().synchronize()  # this gives the thread the device's context
    if torch.version.hip:
        hip = Library(torch._C.__file__, lambda function, code: f"HIP error {code} in {function}")
        handle = hip.result("hipStreamCreateWithFlags", ..., _NON_BLOCKING)
    else:
        handle = cuda.driver().result("cuStreamCreate", ..., _NON_BLOCKING)
    return torch.cuda.ExternalStream(handle, index)


class GpuGemms:
    shape = GemmShape(side=4096, depth=MOST_DEPTH)
    description = f"bfloat16 GEMMs of {shape}, back to back"

    def __init__(self, index: int) -> None:
        torch.cuda.set_device(index)
        self._index, self._stream = index, _own_stream(index)
        matmul = torch.backends.cuda.matmul
        allowed = matmul.allow_bf16_reduced_precision_reduction
        matmul.allow_bf16_reduced_precision_reduction = False  # it would round partial sums
        try:
            with torch.cuda.stream(self._stream):
                self._prepare(torch.device("cuda", index))
        finally:
            matmul.allow_bf16_reduced_precision_reduction = allowed

    def _prepare(self, where: torch.device) -> None:
        left, right, exact = operands(self.shape)
        self._a, self._b = (torch.from_numpy(own).to(where).to(torch.bfloat16) for own in (left, right))
        self._first = torch.full(exact.shape, torch.nan, dtype=torch.bfloat16, device=where)
        multiply(self._a.T, self._b, self._first)
        self.first = FirstProduct.of(self._first.cpu().float().numpy(), exact)
        self._product = torch.empty_like(self._first)
        self._changed = torch.zeros(1, dtype=torch.int64, device=where)
        self._changed_on_host = [torch.zeros(1, dtype=torch.int64, pin_memory=True) for _ in range(2)]
        self._timed_gemm_s()  # it loads the kernels, which a capture cannot
        self._in_batch = max(1, min(_MOST_IN_BATCH, round(_BATCH_S / self._timed_gemm_s())))
        self._graph = self._captured_batch()

    def _captured_batch(self) -> torch.cuda.CUDAGraph:
        # A graph is tied to the random generator's state, and older releases of torch refuse to replay it while
        # another graph of that state is being captured. So this one gets a state of its own.
        generator = torch.cuda.default_generators[self._index]
        shared_state, graph = generator.graphsafe_get_state(), torch.cuda.CUDAGraph()
        generator.graphsafe_set_state(generator.clone_state())
        try:
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                for _ in range(self._in_batch):
                    self._checked_gemm()
            finally:
                graph.capture_end()
        finally:  # also if the capture fails, since under ccbench.preflight() the state is the job's
            generator.graphsafe_set_state(shared_state)
        return graph

    def _checked_gemm(self) -> None:
        self._product.fill_(torch.nan)  # or a GEMM that wrote nothing would leave the right product
        multiply(self._a.T, self._b, self._product)
        self._changed.add_((self._product.view(torch.int64) != self._first.view(torch.int64)).any())

    def _timed_gemm_s(self) -> float:
        began_s = time.perf_counter()
        self._checked_gemm()
        self._stream.synchronize()
        return time.perf_counter() - began_s

    def batches(self) -> Iterator[tuple[int, int]]:
        """One batch is queued behind the one that runs, so that the GPU never waits for this thread."""
        torch.cuda.set_device(self._index)  # torch keeps the device and the stream for each thread
        torch.cuda.set_stream(self._stream)
        ends = [torch.cuda.Event(blocking=True) for _ in range(2)]  # a wait for such an event sleeps
        for queued in count():
            self._graph.replay()
            self._changed_on_host[queued % 2].copy_(self._changed, non_blocking=True)
            ends[queued % 2].record(self._stream)
            if queued:
                ends[earlier := (queued - 1) % 2].synchronize()
                yield 3 + queued * self._in_batch, int(self._changed_on_host[earlier])  # `_prepare` ran 3 GEMMs

    def finish(self) -> None:
        self._stream.synchronize()
