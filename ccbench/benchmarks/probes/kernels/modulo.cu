// A chain of remainders. Squaring keeps the compiler from merging steps, also in the chain that takes no remainder.

enum Divisor { none, compile_time, run_time };

template <Divisor KIND, class T, T DIVISOR>
__global__ void remainders(T* value, T divisor, u32 steps) {
  T x = value[threadIdx.x];
#pragma unroll 16
  for (u32 step = 0; step < steps; ++step) {
    x = x * x + step;
    if (KIND == compile_time) x %= DIVISOR;
    if (KIND == run_time) x %= divisor;
  }
  value[threadIdx.x] = x;
}
