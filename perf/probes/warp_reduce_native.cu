// The warp_reduce probe's chain of sums through CUB's WarpReduce, in billion items a second.
// usage: warp_reduce_native TRIALS
// WarpReduce ends at 32 lanes and has no all-reduce; that one is its sum and a broadcast.
#include <cuda_fp16.h>

#include <cub/warp/warp_reduce.cuh>
#include <random>

#include "native.cuh"

constexpr int BLOCK = 64, ROUNDS = 100, SIZE = 1 << 25;
enum Kind { reduce, all_reduce, segmented };
const char* const KINDS[] = {"reduce", "all_reduce", "segmented"};

template <Kind KIND, class T, int WIDTH>
__global__ void __launch_bounds__(BLOCK) sums(const T* in, const bool* heads, T* out, unsigned items, int rounds) {
  constexpr int SPAN = WIDTH <= 16 ? 16 : 32;
  using Reduce = cub::WarpReduce<T, WIDTH>;
  __shared__ typename Reduce::TempStorage storage[BLOCK / SPAN];
  const int lane = threadIdx.x % SPAN, warp = threadIdx.x / SPAN;
  const unsigned item = (blockIdx.x * (BLOCK / SPAN) + warp) * WIDTH + lane;
  if (lane >= WIDTH || item >= items) return;
  const bool head = lane == 0 || (KIND == segmented && heads[item]);
  T value = in[item], sum = value;
#pragma unroll 4
  for (int round = 0; round < rounds; ++round) {
    sum = KIND == segmented ? Reduce(storage[warp]).HeadSegmentedSum(value, head) : Reduce(storage[warp]).Sum(value);
    if (KIND == all_reduce) sum = cub::ShuffleIndex<SPAN>(sum, 0, WIDTH == SPAN ? ~0u : ~0u >> (32 - WIDTH));
    if (head) value = sum;
    if (WIDTH != SPAN) __syncwarp(~0u >> (32 - WIDTH));  // CUB asks for it before its storage is used again
  }
  if (head || KIND == all_reduce) out[item] = sum;
}

template <class T>
__global__ void convert(const signed char* from, T* to) {
  const unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
  to[item] = T(int(from[item]));
}

struct Bench {
  int trials;
  std::vector<signed char> values = std::vector<signed char>(SIZE), heads = values;
  signed char *device_values, *device_heads;
  void *in, *out;
  cudaEvent_t start, end;

  explicit Bench(int trials) : trials(trials) {
    std::minstd_rand random;
    for (int item = 0, last = 0; item < SIZE; ++item) {
      const int bits = random() >> 8;
      values[item] = bits % 16 - last;
      last = bits % 16;
      heads[item] = bits / 16 % 8 == 0;
    }
    for (auto buffer : {&in, &out}) check(cudaMalloc(buffer, 8 * SIZE));
    for (auto buffer : {&device_values, &device_heads}) check(cudaMalloc(buffer, SIZE));
    for (auto event : {&start, &end}) check(cudaEventCreate(event));
    check(cudaMemcpy(device_values, values.data(), SIZE, cudaMemcpyHostToDevice));
    check(cudaMemcpy(device_heads, heads.data(), SIZE, cudaMemcpyHostToDevice));
  }

  template <Kind KIND, class T, int WIDTH>
  void run(const char* dtype) {
    const unsigned warps = SIZE / WIDTH, items = warps * WIDTH, warps_a_block = WIDTH <= 16 ? 4 : 2;
    convert<<<SIZE / 256, 256>>>(device_values, (T*)in);
    check(cudaMemset(out, 0x55, 8 * SIZE));
    auto rate = [&] {
      float elapsed_ms;
      check(cudaEventRecord(start));
      sums<KIND, T, WIDTH><<<(warps + warps_a_block - 1) / warps_a_block, BLOCK>>>((T*)in, (bool*)device_heads, (T*)out,
                                                                                  items, ROUNDS);
      check(cudaGetLastError());
      check(cudaEventRecord(end));
      check(cudaEventSynchronize(end));
      check(cudaEventElapsedTime(&elapsed_ms, start, end));
      return double(items) * ROUNDS / elapsed_ms / 1e6;
    };
    rate();
    printf("%s/warp=%d/%s/size=32M %g\n", KINDS[KIND], WIDTH, dtype, median_of(trials, rate));

    std::vector<T> found(1024 * WIDTH);
    check(cudaMemcpy(found.data(), out, found.size() * sizeof(T), cudaMemcpyDeviceToHost));
    for (int item = found.size() - 1, rest = 0; item >= 0; --item) {
      const bool head = item % WIDTH == 0 || (KIND == segmented && heads[item]);
      if (head) require(double(found[item]) == double(T(values[item] + ROUNDS * rest)), "wrong sum");
      rest = head ? 0 : rest + values[item];
    }
  }

  template <Kind KIND, int WIDTH>
  void run_types() {
    run<KIND, int, WIDTH>("int32");
    run<KIND, float, WIDTH>("float");
    run<KIND, double, WIDTH>("double");
    run<KIND, signed char, WIDTH>("int8");
    run<KIND, unsigned char, WIDTH>("uint8");
    run<KIND, __half, WIDTH>("half");
  }

  template <Kind KIND>
  void run_widths() {
    run_types<KIND, 16>();
    run_types<KIND, 29>();
    run_types<KIND, 32>();
  }
};

int main(int argc, char** argv) {
  require(argc == 2, "usage: warp_reduce_native TRIALS");
  Bench bench(atoi(argv[1]));
  bench.run_widths<reduce>();
  bench.run_widths<all_reduce>();
  bench.run_widths<segmented>();
}
