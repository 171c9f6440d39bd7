test: [all_reduce, broadcast]
dtype: [float, uint32]
min_size: 1K
max_size: 1M
factor: 1024
iters: 4
host_name: node0
