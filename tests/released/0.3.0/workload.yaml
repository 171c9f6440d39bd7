nranks: 2
groups: {tp: 'div:2'}
step:
  - repeat: 2
    calls:
      - {test: all_gather, group: tp, dtype: bfloat16, size: 8K}
  - {test: send_recv, pairs: '0>1', size: 1K}
  - {test: all_to_allv, splits: '1K,3K;2K,2K'}
