name: two ranks
min_ranks: 2
device: cpu
checks:
  - name: hosts
    doctor: {}
  - name: met
    size: 1K
    iters: 4
    env: {NCCL_ALGO: Ring}
    max_time_us: 1000000
  - name: missed
    test: all_gather
    size: 1K
    iters: 4
    min_busbw: 300
  - name: unknown path
    size: 2K
    iters: 4
    require: {network: IB}
