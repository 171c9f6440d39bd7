// Sums over logical warps of WIDTH lanes. Each stands at the start of a span of lanes, the next power of two, and the
// lanes left over carry zero. A span wider than the hardware's warp joins its two warps through shared memory.

#ifndef __HIP__
#include <cuda_fp16.h>
#elif !defined(__HIPCC_RTC__)
#include <hip/hip_fp16.h>
#endif

constexpr int BLOCK = 64;
enum Kind { reduce, all_reduce, segmented };

// Narrow types fill a register from the load to the store, which saves packing them around every shuffle.
template <class T> __device__ auto widen(T value) { return +value; }
template <class T> __device__ T narrow(T value) { return value; }
__device__ inline __half2 widen(__half value) { return __half2half2(value); }
__device__ inline __half narrow(__half2 value) { return __low2half(value); }

template <Kind KIND, int LANES, class T>
__device__ T sum_by_shuffles(T value) {
#pragma unroll
  for (int offset = LANES / 2; offset; offset /= 2)
    value = value + (KIND == all_reduce ? SHUFFLE(xor, value, offset, LANES) : SHUFFLE(down, value, offset, LANES));
  return value;
}

template <Kind KIND, int LANES, class T>
__device__ T sum_lanes(T value) {
  return sum_by_shuffles<KIND, LANES>(value);
}

#if __CUDA_ARCH__ >= 800
template <Kind KIND, int LANES>
__device__ int sum_lanes(int value) {
  return LANES == WARP ? __reduce_add_sync(~0u, value) : sum_by_shuffles<KIND, LANES>(value);
}
#endif

// The sum from this lane to the end of its segment. Bit i of `ends` is set where the lane i places on is a last one.
template <int LANES, class T>
__device__ T sum_to_end(T value, LaneMask ends) {
#pragma unroll
  for (int offset = 1; offset < LANES; offset *= 2) {
    const T other = SHUFFLE(down, value, offset, LANES);
    if (!(ends & ((LaneMask(1) << offset) - 1))) value = value + other;
  }
  return value;
}

// `parts` is a pair in shared memory, which the reduction before this one did not use.
template <Kind KIND, int SPAN, class T>
__device__ T sum_span(T value, bool head, T* parts) {
  constexpr int LANES = SPAN < WARP ? SPAN : WARP;
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  LaneMask later_heads = 0;
  if (KIND == segmented) {
    later_heads = BALLOT(head) >> 1 >> lane;
    value = sum_to_end<LANES>(value, later_heads | LaneMask(1) << (WARP - 1 - lane));
  } else {
    value = sum_lanes<KIND, LANES>(value);
  }
  if (SPAN <= WARP) return value;
  if (lane == 0) parts[warp] = KIND == segmented && head ? T() : value;
  __syncthreads();
  if (KIND == all_reduce) return value + parts[1 - warp];
  return warp == 0 && !later_heads ? value + parts[1] : value;
}

// Each sum replaces its head's value for the next round, so that no round can start early or be left out.
template <Kind KIND, class T, int WIDTH>
__global__ void __launch_bounds__(BLOCK) warp_reduce(const T* in, const bool* heads, T* out, u32 items, int rounds) {
  typedef decltype(widen(T())) R;
  constexpr int SPAN = WIDTH <= 16 ? 16 : WIDTH <= 32 ? 32 : 64;
  __shared__ R parts[2][2];
  const int lane = threadIdx.x % SPAN;
  const u32 item = (blockIdx.x * (BLOCK / SPAN) + threadIdx.x / SPAN) * WIDTH + lane;
  const bool live = lane < WIDTH && item < items;
  const bool head = lane == 0 || (KIND == segmented && live && heads[item]);
  R value = live ? widen(in[item]) : R(), sum = value;
#pragma unroll 4
  for (int round = 0; round < rounds; ++round) {
    sum = sum_span<KIND, SPAN>(value, head, parts[round % 2]);
    if (head) value = sum;
  }
  if (live && (head || KIND == all_reduce)) out[item] = T(narrow(sum));
}
