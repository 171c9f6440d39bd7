// The producers' side of a GPU-to-host queue; fifo_consumer.py is the other.
//
// A trigger is two 64-bit words: (producer << 32 | its own count from 1), then (position in the queue + 1). The second
// tells a fresh trigger from the last lap's, so the consumer never clears a slot.

struct Producer {
  u64* ring;             // on the host
  const u32* host_tail;  // on the host: how many triggers were consumed
  u32* head;             // how many positions were taken
  u32* known_tail;       // the newest host_tail that any producer has read
  u32 slots;
  Timeout timeout;
  u32 tail = 0;  // the newest that this producer has read

  // Reads of one host address queue up behind each other, so hundreds of pollers starve the triggers themselves.
  // Only the producer next in line reads the host; the rest watch its copy in device memory.
  __device__ bool wait_until_consumed(u32 count) {
    return tail >= count || timeout.spin_until([&] {
      if (count == tail + 1) {
        tail = load_from_host(host_tail);
        if (tail >= count) atomicMax(known_tail, tail);
      } else {
        tail = max(tail, load_acquire(known_tail));
      }
      return tail >= count;
    });
  }

  __device__ bool push(u64 payload, bool wait) {
    const u32 position = atomicAdd(head, 1);
    if (position >= slots && !wait_until_consumed(position - slots + 1)) return false;
    store_to_host(ring + 2 * (position % slots), payload, position + 1);
    return !wait || wait_until_consumed(position + 1);
  }
};

template <bool WAIT>
__global__ void produce(u64* ring, const u32* host_tail, u32* counters, u32 slots, u32 each, u32* stalled,
                        long long cycles) {
  Producer producer{ring, host_tail, counters, counters + LINE_WORDS, slots, {stalled, cycles}};
  for (u32 count = 1; count <= each; ++count)
    if (!producer.push(u64(blockIdx.x) << 32 | count, WAIT)) return;
}
