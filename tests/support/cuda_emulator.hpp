// Stands in for platform.cuh, so that the logic of the kernels runs on a CPU. It says nothing of speed or of memory
// ordering. Each GPU thread is a fiber. A block runs until it ends or polls, so blocks that never poll can share
// their __shared__ variables.
#include <ucontext.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define __CUDA_ARCH__ 900
typedef unsigned u32, LaneMask;
typedef unsigned long long u64;
typedef _Float16 __half, __half2;
#define __half2half2
#define __low2half
static u32 max(u32 a, u32 b) { return a > b ? a : b; }
constexpr int WARP = 32;
struct uint4 { u32 x, y, z, w; };
static struct { u32 x; } threadIdx, blockIdx, blockDim, gridDim;

struct Meeting { u32 arrived, round; };
struct Fiber { ucontext_t context; bool done; u32 exchanges; char stack[1 << 15]; };
struct Block { Fiber* fibers; Meeting all, warps[32]; u64 lanes[2][1024]; };
static ucontext_t scheduler;
static Block* block;
static bool polled;
static long long ticks;
static Meeting whole_grid;
static const u64* arguments;

static void yield() { swapcontext(&block->fibers[threadIdx.x].context, &scheduler); }
static void poll() { polled = true, yield(); }
static void meet(Meeting& meeting, u32 count, void wait()) {
  const u32 round = meeting.round;
  if (++meeting.arrived == count) meeting = {0, round + 1};
  while (meeting.round == round) wait();
}

static Fiber* start_fibers(void body()) {
  Fiber* fibers = (Fiber*)malloc(blockDim.x * sizeof(Fiber));
  for (Fiber* fiber = fibers; fiber < fibers + blockDim.x; ++fiber) {
    fiber->done = fiber->exchanges = 0;
    getcontext(&fiber->context);
    fiber->context.uc_stack = {fiber->stack, 0, sizeof fiber->stack};
    fiber->context.uc_link = &scheduler;
    makecontext(&fiber->context, body, 0);
  }
  return fibers;
}

static bool advance_block() {  // true once it has ended
  for (polled = false; !polled;) {
    bool ended = true;
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) {
      Fiber& fiber = block->fibers[threadIdx.x];
      if (!fiber.done) ended = false, swapcontext(&scheduler, &fiber.context);
    }
    if (ended) return true;
  }
  return false;
}

static void run_grid(void body()) {
  Block* blocks = (Block*)calloc(gridDim.x, sizeof(Block));
  for (u32 round = 0, live = gridDim.x; live; ++round)
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
      block = blocks + blockIdx.x;
      if (round == 0) block->fibers = start_fibers(body);
      if (block->fibers && advance_block()) free(std::exchange(block->fibers, nullptr)), --live;
    }
  free(blocks);
}

template <class... Parameters, size_t... I>
void call(void kernel(Parameters...), std::index_sequence<I...>) { kernel((Parameters)arguments[I]...); }
template <class... Parameters>
void launch(void kernel(Parameters...), u32 blocks, u32 threads, const u64* values) {
  static void (*chosen)(Parameters...);
  chosen = kernel, gridDim.x = blocks, blockDim.x = threads, arguments = values;
  run_grid([] { call(chosen, std::index_sequence_for<Parameters...>()), block->fibers[threadIdx.x].done = true; });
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
  for (const u64 *lane = offer(value), *end = lane + WARP; lane < end; ++lane) sum += *lane;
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
