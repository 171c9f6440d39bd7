# Does it run here, and is the data right? It sets no speed limit, so it passes on a laptop and on a single GPU.
#   ccbench accept smoke
name: smoke
checks:
  - name: every collective gives the right data
    test: all
    size: [4K, 256K]
    iters: 3
    warmup: 1
  - name: all_reduce in other types
    test: all_reduce
    dtype: [bfloat16, int32]
    op: [sum, max]
    allow_unsupported: true # MPI reduces no bfloat16, and Gaudi no int32
    size: 64K
    iters: 3
    warmup: 1
