// Each lane of one warp follows its own chain of byte offsets through a table in shared memory.
template <bool REAL>
__global__ void chase(const u32* links, u32 words, u32* at, u32 steps) {
  __shared__ u32 table[8192];
  for (u32 word = threadIdx.x; word < words; word += blockDim.x) table[word] = links[word];
  __syncthreads();
  u32 offset = at[threadIdx.x];
#pragma unroll 16
  for (u32 step = 0; step < steps; ++step)
    if (REAL) offset = *reinterpret_cast<const u32*>(reinterpret_cast<const char*>(table) + offset);
  at[threadIdx.x] = offset;
}

// The loop of a persistent kernel: the block meets, and every thread looks whether thread 0 has called a stop.
// The flag holds the number of the last turn, so a thread that reads it a turn early does not leave early.
template <bool REAL>
__global__ void poll_stop_flag(u32* turns_taken, u32 steps) {
  __shared__ volatile u32 last_turn;
  if (threadIdx.x == 0) last_turn = 0;
  u32 turn = 1;
  for (; turn <= 2 * steps; ++turn) {  // the bound is the timeout
    if (REAL && threadIdx.x == 0 && turn == steps) last_turn = turn;
    if (REAL) __syncthreads();
    if (turn == (REAL ? last_turn : steps)) break;
  }
  turns_taken[threadIdx.x] = turn;
}
