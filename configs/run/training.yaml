# The collectives of sharded data-parallel training, at the sizes of its gradient buckets.
#   torchrun --nproc-per-node 8 -m ccbench --config configs/run/training.yaml --csv training.csv
test: [all_reduce, all_gather, reduce_scatter]
dtype: bfloat16
op: sum
min_size: 4M # the larger of a rank's input and output
max_size: 1G
factor: 4
