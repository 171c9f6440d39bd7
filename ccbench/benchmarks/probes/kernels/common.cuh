constexpr int LINE_WORDS = 32;  // words that different threads fight over stand a cache line apart

// Spins with a timeout. The first thread to give up sets *stalled, which ends every other wait too.
struct Timeout {
  u32* stalled;
  long long cycles;
  bool expired = false;

  template <class Condition>
  __device__ bool spin_until(Condition holds) {
    long long start = 0;
    for (u32 spins = 1; !expired; ++spins) {
      if (holds()) return true;
      if (spins % 1024) continue;  // a healthy wait never reads the clock
      if (spins == 1024) start = clock64();
      expired = load_relaxed(stalled) || clock64() - start > cycles;
      if (expired) store_relaxed(stalled, 1);
    }
    return false;
  }
};

// The grid's barrier number `step`, from 1. All blocks must be resident.
__device__ inline void counter_barrier(u32* arrivals, u32 step, Timeout& timeout) {
  __syncthreads();
  if (threadIdx.x == 0) {
    add_release(arrivals, 1);
    timeout.spin_until([&] { return load_acquire(arrivals) >= step * gridDim.x; });
  }
  __syncthreads();
}

__device__ inline void idle(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}
