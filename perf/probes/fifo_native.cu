// The fifo probe as a C++ program, in million triggers a second. usage: fifo_native same|plain TRIALS
//   same:  the probe's own producers
//   plain: the usual design, in which every producer that waits reads the host's tail itself
#include <chrono>
#include <cstring>
#include <map>

#include "native.cuh"
#include "platform.cuh"
#include "common.cuh"
#include "fifo.cu"

template <bool WAIT>
__global__ void produce_plainly(u64* ring, const u32* host_tail, u32* counters, u32 slots, u32 each, u32* stalled,
                                long long cycles) {
  Timeout timeout{stalled, cycles};
  u32* known_tail = counters + LINE_WORDS;
  auto consumed = [&](u32 count) {
    u32 tail = 0;
    const bool came = timeout.spin_until([&] { return (tail = load_from_host(host_tail)) >= count; });
    *known_tail = tail;
    return came;
  };
  for (u32 count = 1; count <= each; ++count) {
    const u32 position = atomicAdd(counters, 1);
    if (position >= *known_tail + slots && !consumed(position - slots + 1)) return;
    store_to_host(ring + 2 * (position % slots), u64(blockIdx.x) << 32 | count, position + 1);
    if (WAIT && !consumed(position + 1)) return;
  }
}

using Clock = std::chrono::steady_clock;
using Kernel = decltype(&produce<false>);

void consume(const u64* ring, u64* tail, u32 slots, std::vector<u32>& counts, u64 total) {
  for (u64 popped = 0, slot = 0; popped < total; slot = slot + 1 < slots ? slot + 1 : 0) {
    for (u64 polls = 0; __atomic_load_n(ring + 2 * slot + 1, __ATOMIC_ACQUIRE) != popped + 1; ++polls)
      require(polls < 10'000'000'000, "stalled");
    const u64 payload = ring[2 * slot];
    require(u32(payload) == ++counts.at(payload >> 32), "out of order");
    __atomic_store_n(tail, ++popped, __ATOMIC_RELEASE);
  }
}

int main(int argc, char** argv) {
  require(argc == 3, "usage: fifo_native same|plain TRIALS");
  const bool plain = !strcmp(argv[1], "plain");
  const std::map<u32, std::vector<u32>> cases{{1, {1}}, {128, {1, 8, 64, 128}}, {512, {1, 8, 64, 256, 512}}};
  u64 *ring, *tail;
  u32* places;  // as in the probe, each trial has its counters at another one
  check(cudaMallocHost(&ring, 16 * 512));
  check(cudaMallocHost(&tail, 256));
  check(cudaMalloc(&places, 256 * 1056 * sizeof(u32)));

  auto rate = [&](Kernel kernel, u32 slots, u32 producers, u32 each, int trial) {
    u32* counters = places + trial % 256 * 1056;  // the head, the known tail and the stall flag, a line each
    std::vector<u32> counts(producers);
    memset(ring, 0, 16 * slots);
    *tail = 0;
    check(cudaMemset(counters, 0, 12 * LINE_WORDS));
    check(cudaDeviceSynchronize());
    const auto start = Clock::now();
    kernel<<<producers, 1>>>(ring, (u32*)tail, counters, slots, each, counters + 2 * LINE_WORDS, 10'000'000'000);
    check(cudaGetLastError());
    consume(ring, tail, slots, counts, u64(each) * producers);
    const std::chrono::duration<double, std::micro> elapsed = Clock::now() - start;
    check(cudaDeviceSynchronize());
    require(std::count(counts.begin(), counts.end(), each) == producers, "wrong count");
    return each * producers / elapsed.count();
  };

  for (const bool wait : {false, true}) {
    const Kernel same = wait ? produce<true> : produce<false>;
    const Kernel kernel = !plain ? same : wait ? produce_plainly<true> : produce_plainly<false>;
    for (const auto& ring_case : cases)
      for (const u32 producers : ring_case.second) {
        const u32 slots = ring_case.first, each = std::max(1000u, 10 * slots);
        rate(kernel, slots, producers, std::max(100u, 2 * slots), 0);
        int trial = 0;
        const double figure = median_of(atoi(argv[2]), [&] { return rate(kernel, slots, producers, each, trial++); });
        printf("%s/ring=%u/producers=%u %g\n", wait ? "push_wait" : "push", slots, producers, figure);
      }
  }
}
