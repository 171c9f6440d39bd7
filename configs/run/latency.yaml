# Small messages one at a time, as in inference: a barrier stands before each operation.
#   ccbench --config configs/run/latency.yaml
test: [all_reduce, send_recv, barrier]
measure: latency
min_size: 8
max_size: 32K
factor: 8
