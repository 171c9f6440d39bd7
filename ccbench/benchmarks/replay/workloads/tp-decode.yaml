# One decoded token for each of 32 sequences, in a 70B model under tensor parallelism, in bfloat16 (2 bytes).
# The model: 80 layers, hidden size 8192, vocabulary 128256.
#   after each layer's attention, and after its feed-forward: 32 x 8192 x 2   = 512K
#   the logits, of which each rank computes a share:          32 x 128256 x 2 = 8016K
# All ranks serve one copy of the model. For several copies of 8 ranks each, add group: 'div:8' to both lines.
nranks: 8
step:
  - {test: all_reduce, dtype: bfloat16, size: 512K, repeat: 160}
  - {test: all_gather, dtype: bfloat16, size: 8016K}
