// Block 0 raises a flag to the step's number, and goes on once every other block has seen it and answered.
// Multiprocessors share no fine clock, so the way out cannot be timed without the way back.

template <bool REAL>
__global__ void flag_round_trips(u32* words, u32* seen, u32 steps, u32* stalled, long long cycles) {
  u32 *flag = words, *answers = words + LINE_WORDS;
  Timeout timeout{stalled, cycles};
  u32 in_step = 0;
  for (u32 step = 1; step <= steps; ++step) {
    u32 found = 0, wanted = 0;
    if (REAL && blockIdx.x == 0) {
      wanted = step * (gridDim.x - 1);
      store_release(flag, step);
      timeout.spin_until([&] { return (found = load_relaxed(answers)) >= wanted; });
    } else if (REAL) {
      wanted = step;
      timeout.spin_until([&] { return (found = load_acquire(flag)) >= wanted; });
      atomicAdd(answers, 1);
    }
    in_step += found == wanted;
  }
  seen[blockIdx.x] = in_step;
}
