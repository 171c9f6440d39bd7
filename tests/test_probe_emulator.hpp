// Stands in for platform.cuh, so that the logic of the kernels runs on a CPU. It says nothing of speed or of memory
// ordering. Each GPU thread is a fiber. A block runs until it ends or polls, so blocks that never poll can share
// their __shared__ variables.
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define __CUDA_ARCH__ 900
typedef unsigned u32, LaneMask;
typedef unsigned long long u64;
typedef _Float16 __half;
using std::max;
constexpr int WARP = 32;
struct uint4 { u32 x, y, z, w; };
static struct { u32 x; } threadIdx, blockIdx, blockDim, gridDim;

struct Meeting { u32 arrived = 0, round = 0; };
struct Fiber { ucontext_t context; std::unique_ptr<char[]> stack; bool done = false; u32 exchanges = 0; };
struct Block { u32 index; std::vector<Fiber> fibers; Meeting all, warps[32]; u64 lanes[2][1024]; };
static ucontext_t scheduler;
static Block* block;
static bool polled;
static long long ticks;
static Meeting whole_grid;
static std::function<void()> body;

static void yield() { swapcontext(&block->fibers[threadIdx.x].context, &scheduler); }
static void poll() { polled = true, yield(); }
static void meet(Meeting& meeting, u32 count, void wait()) {
  const u32 round = meeting.round;
  if (++meeting.arrived == count) meeting = {0, round + 1};
  while (meeting.round == round) wait();
}

static void run_grid(u32 blocks, u32 threads) {
  gridDim.x = blocks, blockDim.x = threads;
  std::list<Block> live;
  auto advance = [&](Block& next) {  // true once it has ended
    block = &next, blockIdx.x = next.index, polled = false;
    for (bool ended = false; !polled;) {
      ended = true;
      for (u32 thread = 0; thread < threads; ++thread) {
        if (next.fibers[thread].done) continue;
        threadIdx.x = thread, ended = false;
        swapcontext(&scheduler, &next.fibers[thread].context);
      }
      if (ended) return true;
    }
    return false;
  };
  for (u32 index = 0; index < blocks; ++index) {
    Block& fresh = live.emplace_back();
    fresh.index = index, fresh.fibers.resize(threads);
    for (Fiber& fiber : fresh.fibers) {
      fiber.stack.reset(new char[1 << 15]);
      getcontext(&fiber.context);
      fiber.context.uc_stack = {fiber.stack.get(), 0, 1 << 15};
      fiber.context.uc_link = &scheduler;
      makecontext(&fiber.context, [] { body(), block->fibers[threadIdx.x].done = true; }, 0);
    }
    if (advance(fresh)) live.pop_back();
  }
  while (!live.empty()) live.remove_if(advance);
}

template <class... Parameters>
void launch(void kernel(Parameters...), u32 blocks, u32 threads, const u64* arguments) {
  body = [&] {
    [&]<size_t... I>(std::index_sequence<I...>) {
      kernel((Parameters)arguments[I]...);
    }(std::index_sequence_for<Parameters...>());
  };
  run_grid(blocks, threads);
}
template <class... Parameters>
int count_parameters(void(Parameters...)) { return sizeof...(Parameters); }

// Every lane of the warp offers a value, and gets to see them all.
template <class T>
const u64* offer(T value) {
  u64* lanes = block->lanes[block->fibers[threadIdx.x].exchanges++ % 2];
  memcpy(&(lanes[threadIdx.x] = 0), &value, sizeof value);
  meet(block->warps[threadIdx.x / WARP], WARP, yield);
  return lanes + threadIdx.x / WARP * WARP;
}
template <class T>
T from_lane(T value, u32 lane) { return memcpy(&value, offer(value) + lane, sizeof value), value; }
template <class T>
T shuffle_xor(T value, int mask, int) { return from_lane(value, threadIdx.x % WARP ^ mask); }
template <class T>
T shuffle_down(T value, u32 by, u32 width) {
  return from_lane(value, threadIdx.x % WARP + (threadIdx.x % width + by < width ? by : 0));
}
static int __reduce_add_sync(u32, u32 value) {
  u32 sum = 0;
  std::for_each_n(offer(value), WARP, [&](u64 offered) { sum += offered; });
  return sum;
}
#define SHUFFLE(kind, ...) shuffle_##kind(__VA_ARGS__)
#define BALLOT(vote) u32(__reduce_add_sync(0, u32(vote) << threadIdx.x % WARP))

static void __syncthreads() { meet(block->all, blockDim.x, yield); }
namespace cooperative_groups {
struct this_grid { void sync() { meet(whole_grid, gridDim.x * blockDim.x, poll); } };
}
static long long clock64() { return poll(), ticks += 1000; }
static u32 load_relaxed(const u32* from) { return poll(), __atomic_load_n(from, __ATOMIC_ACQUIRE); }
static void store_relaxed(u32* to, u32 value) { *to = value; }
constexpr auto load_acquire = load_relaxed, load_from_host = load_relaxed;
constexpr auto store_release = store_relaxed;
static uint4 load_past_l1(const uint4* from) { return *from; }
static void store_to_host(u64* to, u64 first, u64 second) {
  poll();
  to[0] = first;
  __atomic_store_n(to + 1, second, __ATOMIC_RELEASE);
}
static u32 atomicExch(u32* word, u32 value) { return std::exchange(*word, value); }
static u32 atomicAdd(u32* word, u32 value) { return atomicExch(word, *word + value); }
static u32 atomicInc(u32* word, u32 wrap) { return atomicExch(word, *word >= wrap ? 0 : *word + 1); }
static u32 atomicMax(u32* word, u32 value) { return atomicExch(word, max(*word, value)); }
constexpr auto add_release = atomicAdd;
