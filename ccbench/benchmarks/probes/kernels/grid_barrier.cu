// Barriers across a whole grid, whose blocks must all be resident.

#ifndef __HIP__
#include <cooperative_groups.h>
#endif

enum Barrier { none, atomic, library };

template <Barrier KIND>
__device__ void meet(u32* arrivals, u32 step, Timeout& timeout) {
  if (KIND == atomic) counter_barrier(arrivals, step, timeout);
#ifndef __HIP__
  if (KIND == library) cooperative_groups::this_grid().sync();
#endif
}

// passed[block] counts the barriers that held. With `lag` they are put to the test: at each step another block comes
// that many cycles late, and every block must find its mark on leaving.
template <Barrier KIND>
__global__ void barriers(u32* arrivals, u32* marks, u32* passed, u32 steps, int lag, u32* stalled, long long cycles) {
  Timeout timeout{stalled, cycles};
  u32 held = 0;
  for (u32 step = 1; step <= steps; ++step) {
    if (lag && blockIdx.x == step % gridDim.x && threadIdx.x == blockDim.x - 1) {
      idle(lag);
      store_relaxed(marks + step, step);
    }
    meet<KIND>(arrivals, step, timeout);
    held += !lag || load_relaxed(marks + step) == step;
  }
  if (threadIdx.x == 0) passed[blockIdx.x] = held;
}
