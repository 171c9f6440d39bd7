// All that differs between CUDA and ROCm. This file and common.cuh are put in front of every kernel's source.

typedef unsigned int u32;
typedef unsigned long long u64;

#ifndef __HIP__

constexpr int WARP = 32;
#define SHUFFLE(kind, ...) __shfl_##kind##_sync(~0u, __VA_ARGS__)
#define BALLOT(vote) __ballot_sync(~0u, vote)
typedef u32 LaneMask;

#define DEFINE_LOAD(name, ptx)                                          \
  __device__ inline u32 name(const u32* from) {                         \
    u32 value;                                                          \
    asm volatile(ptx " %0, [%1];" : "=r"(value) : "l"(from) : "memory"); \
    return value;                                                       \
  }
#define DEFINE_STORE(name, ptx)                                     \
  __device__ inline void name(u32* to, u32 value) {                 \
    asm volatile(ptx " [%0], %1;" ::"l"(to), "r"(value) : "memory"); \
  }
DEFINE_LOAD(load_relaxed, "ld.relaxed.gpu.global.u32")
DEFINE_LOAD(load_acquire, "ld.acquire.gpu.global.u32")
DEFINE_LOAD(load_from_host, "ld.acquire.sys.global.u32")
DEFINE_STORE(store_relaxed, "st.relaxed.gpu.global.u32")
DEFINE_STORE(store_release, "st.release.gpu.global.u32")
DEFINE_STORE(add_release, "red.release.gpu.global.add.u32")

// Sixteen bytes in one write. A host that sees `second` sees `first`, and all that this thread wrote before.
__device__ inline void store_to_host(u64* to, u64 first, u64 second) {
  asm volatile("st.release.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(first), "l"(second) : "memory");
}

__device__ inline uint4 load_past_l1(const uint4* from) { return __ldcg(from); }

#else

#if defined(__GFX8__) || defined(__GFX9__)
constexpr int WARP = 64;
#else
constexpr int WARP = 32;
#endif
// HIP has no shuffle for every type.
template <class T, class Move>
__device__ T word_by_word(T value, Move move) {
  int words[sizeof(T) / sizeof(int)];
  __builtin_memcpy(words, &value, sizeof value);
  for (int& word : words) word = move(word);
  __builtin_memcpy(&value, words, sizeof value);
  return value;
}
#define SHUFFLE(kind, value, ...) word_by_word(value, [&](int word) { return __shfl_##kind(word, __VA_ARGS__); })
#define BALLOT(vote) __ballot(vote)
typedef u64 LaneMask;

constexpr int AGENT = __HIP_MEMORY_SCOPE_AGENT, SYSTEM = __HIP_MEMORY_SCOPE_SYSTEM;
__device__ inline u32 load_relaxed(const u32* from) { return __hip_atomic_load(from, __ATOMIC_RELAXED, AGENT); }
__device__ inline u32 load_acquire(const u32* from) { return __hip_atomic_load(from, __ATOMIC_ACQUIRE, AGENT); }
__device__ inline u32 load_from_host(const u32* from) { return __hip_atomic_load(from, __ATOMIC_ACQUIRE, SYSTEM); }
__device__ inline void store_relaxed(u32* to, u32 value) { __hip_atomic_store(to, value, __ATOMIC_RELAXED, AGENT); }
__device__ inline void store_release(u32* to, u32 value) { __hip_atomic_store(to, value, __ATOMIC_RELEASE, AGENT); }
__device__ inline void add_release(u32* to, u32 value) { __hip_atomic_fetch_add(to, value, __ATOMIC_RELEASE, AGENT); }

__device__ inline void store_to_host(u64* to, u64 first, u64 second) {
  __hip_atomic_store(to, first, __ATOMIC_RELAXED, SYSTEM);
  __hip_atomic_store(to + 1, second, __ATOMIC_RELEASE, SYSTEM);
}

__device__ inline uint4 load_past_l1(const uint4* from) {
  const u32* words = &from->x;
  return {load_relaxed(words), load_relaxed(words + 1), load_relaxed(words + 2), load_relaxed(words + 3)};
}

#endif
