// One thread in each block runs a chain of atomics, each addressed by what the last returned.

enum Atomic { none, add, inc, exchange, maximum };

// The chain walks over `last_word + 1` words, `stride` apart. `zero` is 0, which the compiler cannot know.
template <Atomic OP>
__global__ void chain(u32* words, u32 last_word, u32 stride, u32 wrap, u32 zero, u32 steps, u64* returned) {
  u32 old = 0;
  u64 total = 0;
#pragma unroll 8
  for (u32 step = 0; step < steps; ++step) {
    const u32 index = (step & last_word) * stride + (old & zero);
    const u32 unique = step * gridDim.x + blockIdx.x + 1;
    if (OP == none) old = index + unique;
    if (OP == add) old = atomicAdd(words + index, 1);
    if (OP == inc) old = atomicInc(words + index, wrap);
    if (OP == exchange) old = atomicExch(words + index, unique);
    if (OP == maximum) old = atomicMax(words + index, unique);
    total += old;
  }
  returned[blockIdx.x] = total;
}
