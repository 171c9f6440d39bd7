# ep-all-to-all with uneven routing, in groups of 8 ranks that hold one expert each.
# The experts are assumed to draw 8, 6, 4, 4, 3, 3, 2 and 2 of every 32 tokens, so of a rank's 64M the first gets 16M.
# Combining sends the same bytes back: the first rank returns 16M to each of the eight.
nranks: 8
step:
  - repeat: 64  # 32 layers, forward and backward
    calls:
      - {test: all_to_allv, group: 'div:8', dtype: bfloat16, splits: '16M,12M,8M,8M,6M,6M,4M,4M'}
      - test: all_to_allv
        group: div:8
        dtype: bfloat16
        splits:
          - 16M,16M,16M,16M,16M,16M,16M,16M
          - 12M,12M,12M,12M,12M,12M,12M,12M
          - 8M,8M,8M,8M,8M,8M,8M,8M
          - 8M,8M,8M,8M,8M,8M,8M,8M
          - 6M,6M,6M,6M,6M,6M,6M,6M
          - 6M,6M,6M,6M,6M,6M,6M,6M
          - 4M,4M,4M,4M,4M,4M,4M,4M
          - 4M,4M,4M,4M,4M,4M,4M,4M
