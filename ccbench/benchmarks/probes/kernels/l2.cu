__device__ void add_one(uint4* words, u32 count) {
  for (u32 at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {
    const uint4 old = load_past_l1(words + at);
    words[at] = {old.x + 1, old.y + 1, old.z + 1, old.w + 1};
  }
}

// Passes over a working set, with a pass over other data between them. Without barriers, blocks that run ahead would
// make all their passes over a part that fits L2. spent[0] gets the cycles of the working set's, and spent[1] all.
__global__ void passes(uint4* set, u32 set_count, uint4* other, u32 other_count, u32* arrivals, u64* spent, u32 steps,
                       u32* stalled, long long cycles) {
  Timeout timeout{stalled, cycles};
  const long long began = clock64();
  long long on_set = 0;
  for (u32 step = 1; step <= steps; ++step) {
    add_one(other, other_count);
    counter_barrier(arrivals, 2 * step - 1, timeout);
    const long long start = clock64();
    add_one(set, set_count);
    counter_barrier(arrivals, 2 * step, timeout);
    on_set += clock64() - start;
  }
  if (blockIdx.x == 0 && threadIdx.x == 0) spent[0] = on_set, spent[1] = clock64() - began;
}
