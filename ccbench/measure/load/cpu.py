"""The load on a CPU: a small GEMM through numpy, for a tenth of the time. The same cores must move the data."""

import time
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ccbench.measure.load.operands import FirstProduct, GemmShape, operands

_BUSY_SHARE = 0.1
_LEAST_REST_S = 0.01  # each waking takes the GIL from the timed loop


def multiply(a: NDArray[np.float32], b: NDArray[np.float32], product: NDArray[np.float32]) -> None:
    np.matmul(a, b, out=product)


class CpuGemms:
    shape = GemmShape(side=192, depth=512)
    description = f"float GEMMs of {shape}, for at most {_BUSY_SHARE:.0%} of the time on one core"

    def __init__(self) -> None:
        left, right, exact = operands(self.shape)
        self._a, self._b = left.T.astype(np.float32), right.astype(np.float32)
        self._first = np.full(exact.shape, np.nan, np.float32)
        multiply(self._a, self._b, self._first)
        self.first = FirstProduct.of(self._first, exact)

    def batches(self) -> Iterator[tuple[int, int]]:
        product, first_bits = np.empty_like(self._first), self._first.tobytes()
        gemms, changed = 1, 0
        while True:
            began_s = time.thread_time()
            product.fill(np.nan)
            multiply(self._a, self._b, product)
            gemms += 1
            if product.tobytes() != first_bits:
                changed += 1
            time.sleep(max(_LEAST_REST_S, (time.thread_time() - began_s) * (1 / _BUSY_SHARE - 1)))
            yield gemms, changed

    def finish(self) -> None:
        """Nothing is ever queued."""
