# One training step of an 8B model under FSDP, with parameters and gradients in bfloat16 (2 bytes).
# The model: 32 layers, hidden size 4096, 1024 for keys and values, feed-forward 14336, vocabulary 128256.
#   a layer:  2 x 4096 x 4096 + 2 x 4096 x 1024 + 3 x 4096 x 14336 + 2 x 4096 =   218,112,000 parameters
#   the rest: 2 x 128256 x 4096 + 4096                                        = 1,050,677,248 parameters
# Each layer is gathered for the forward pass and again for the backward pass, and its gradient is scattered.
# The rest (embedding, last norm, output) is gathered once and kept. Sizes do not depend on the number of ranks.
nranks: 8
step:
  - {test: all_gather, dtype: bfloat16, size: 2101354496}
  - {test: all_gather, dtype: bfloat16, size: 436224000, repeat: 32}
  - repeat: 32
    calls:
      - {test: all_gather, dtype: bfloat16, size: 436224000}
      - {test: reduce_scatter, dtype: bfloat16, size: 436224000}
  - {test: reduce_scatter, dtype: bfloat16, size: 2101354496}
