// One thread takes tasks off a ready queue and rings each one's doorbell with its place in the queue, from 1.

enum Doorbell { none, relaxed, release };

template <Doorbell RING>
__global__ void dispatch(const u32* ready, u32* doorbells, u32 tasks) {
  // Not unrolled: a scheduler takes a task only when it has handed on the last.
#pragma unroll 1
  for (u32 place = 0; place < tasks; ++place) {
    if (RING == relaxed) store_relaxed(doorbells + load_acquire(ready + place), place + 1);
    if (RING == release) store_release(doorbells + load_acquire(ready + place), place + 1);
  }
}
