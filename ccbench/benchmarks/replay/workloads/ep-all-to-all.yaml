# The expert layers of one training step under expert parallelism, with tokens spread evenly, in bfloat16 (2 bytes).
# The model: 32 layers, hidden size 4096, two experts for each token, 4096 tokens on each rank.
#   a rank sends 4096 x 2 x 4096 x 2 = 64M to the experts, and gets as much back
# Each layer dispatches and combines in the forward pass, and again in the backward pass: 32 x 4 = 128 calls.
nranks: 8
step:
  - {test: all_to_all, dtype: bfloat16, size: 64M, repeat: 128}
